//! What is on disk opens whole: from each format version, and after damage.

use serde_json::{Value, json};

use crate::support::*;

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");

fn from_fixture(version: u32) -> Bed {
    let bed = Bed::new();
    bed.sh(&format!("tar xf '{FIXTURES}/format-{version}.tar'")).ok();
    bed
}

/// Keeps the fixture's entries, however old they are by now.
const KEEP: &str = "[quarantine]\nkeep_routine = '36000d'\nkeep_unsafe = '36000d'";

fn fields(entries: &[Value], names: &[&str]) -> Vec<String> {
    let row = |entry: &Value| {
        json!(names.iter().map(|name| &entry[name]).collect::<Vec<_>>()).to_string()
    };
    let mut rows: Vec<String> = entries.iter().map(row).collect();
    rows.sort();
    rows
}

#[test]
fn a_quarantine_of_format_1_opens_whole() {
    let bed = from_fixture(1);
    let expected: Vec<Value> =
        serde_json::from_slice(&std::fs::read(format!("{FIXTURES}/format-1.json")).unwrap())
            .unwrap();
    let names = [
        "id", "path", "stored", "verdict", "op", "size", "time", "incident", "pid", "uid",
        "command", "leases",
    ];
    assert_eq!(fields(&bed.list(), &names), fields(&expected, &names));
    assert_eq!(bed.wg("status", &["--json"]).json()["rules"], 3);

    bed.mount(KEEP);
    assert_eq!(fields(&bed.list(), &names), fields(&expected, &names));
    bed.restore_as_check_says();
    assert_eq!(
        bed.sh("cat wal/1 wal/cut; rm moved/held; walguard list . --unsafe | grep -c moved/held$")
            .ok(),
        "one\nwhole\n1"
    );
}

#[test]
fn a_torn_or_missing_journal_loses_no_file_and_downgrades_no_verdict() {
    let layout = ["id", "path", "stored", "verdict", "size", "incident", "pid"];
    for damage in [
        "truncate -s -20 journal/*; printf '{\"put\":{\"id' >> leases.jsonl",
        "rm -r journal staging reserve history.json",
    ] {
        let bed = from_fixture(1);
        let before = fields(&bed.list(), &layout);
        bed.sh(&format!("cd .quarantine; {damage}")).ok();
        assert_eq!(fields(&bed.list(), &layout), before);
        bed.mount(KEEP);
        assert_eq!(fields(&bed.list(), &layout), before);

        let lease = bed.lease("new");
        bed.sh("touch new; rm new").ok();
        bed.kill_worker();
        assert_eq!(
            fields(&bed.list()[before.len()..], &["command", "leases"]),
            [json!(["rm new", [lease]]).to_string()]
        );
    }
}

#[test]
fn a_newer_format_is_refused_untouched() {
    let bed = from_fixture(1);
    let snapshot = || bed.sh("find . -printf '%p %s %m %C@\n' | sort").ok();
    bed.sh("echo 99 > .quarantine/format").ok();
    let before = snapshot();
    bed.try_mount("", &[]).exits(1).says("has format 99").says("newer walguard");
    bed.wg("purge", &["--all", "--force"]).exits(1).says("has format 99");
    bed.wg("check", &[]).exits(1);
    assert_eq!(snapshot(), before);
}
