//! walguard is never the outage: crashes, upgrades, faults, power cuts and races.

mod faults;
mod formats;
mod locks;
mod own_files;
mod power;
mod races;
mod releases;
mod supervisors;
mod workers;

use crate::support::TestMount;

/// Asserts that the folders hold exactly the listed entries, and nothing half made.
#[track_caller]
fn assert_tidy(mnt: &TestMount, context: &str) {
    let stored = |entry: &serde_json::Value| entry["stored"].as_str().unwrap().to_owned();
    let mut listed: Vec<String> = mnt.list().iter().map(stored).collect();
    listed.sort();
    let found = mnt
        .sh("find .quarantine/{unsafe,routine} -mindepth 1 '(' ! -type d -o -empty ')' | sort")
        .ok();
    assert_eq!(found.lines().collect::<Vec<_>>(), listed, "{context}");
    mnt.assert_nothing_staged();
}
