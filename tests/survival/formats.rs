//! What is on disk opens whole: from each format version, and after damage.

use serde_json::{Value, json};

use crate::support::*;

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");

fn from_fixture(version: u32) -> TestMount {
    let mnt = TestMount::new();
    mnt.sh(&format!("tar xf '{FIXTURES}/format-{version}.tar'")).ok();
    mnt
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
    opens_whole(1, KEEP);
}

/// Two hosts have made it. A third joins, with an etcd that knows nothing of it.
#[test]
fn a_quarantine_of_format_2_opens_whole() {
    let etcd = EtcdServer::start(1);
    opens_whole(2, &format!("{KEEP}\n[cluster]\nhost = 'third'\netcd = {:?}", etcd.urls()));
}

fn opens_whole(version: u32, policy: &str) {
    let mnt = from_fixture(version);
    let listed = std::fs::read(format!("{FIXTURES}/format-{version}.json")).unwrap();
    let expected: Vec<Value> = serde_json::from_slice(&listed).unwrap();
    let names = [
        "id", "path", "stored", "verdict", "op", "size", "time", "incident", "pid", "uid",
        "command", "leases", "host",
    ];
    assert_eq!(fields(&mnt.list(), &names), fields(&expected, &names));
    assert_eq!(mnt.wg("status", &["--json"]).json()["rules"], 3);

    mnt.mount(policy);
    assert_eq!(fields(&mnt.list(), &names), fields(&expected, &names));
    mnt.restore_as_check_says();
    assert_eq!(
        mnt.sh("cat wal/1 wal/cut; rm moved/held; walguard list . --unsafe | grep -c moved/held$")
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
        let mnt = from_fixture(1);
        let before = fields(&mnt.list(), &layout);
        mnt.sh(&format!("cd .quarantine; {damage}")).ok();
        assert_eq!(fields(&mnt.list(), &layout), before);
        mnt.mount(KEEP);
        assert_eq!(fields(&mnt.list(), &layout), before);

        let lease = mnt.lease("new");
        mnt.sh("touch new; rm new").ok();
        mnt.kill_worker();
        assert_eq!(
            fields(&mnt.list()[before.len()..], &["command", "leases"]),
            [json!(["rm new", [lease]]).to_string()]
        );
    }
}

#[test]
fn a_newer_format_is_refused_untouched() {
    let mnt = from_fixture(1);
    let snapshot = || mnt.sh("find . -printf '%p %s %m %C@\n' | sort").ok();
    mnt.sh("echo 99 > .quarantine/format").ok();
    let before = snapshot();
    mnt.try_mount("", &[]).exits(1).says("has format 99").says("newer walguard");
    mnt.wg("purge", &["--all", "--force"]).exits(1).says("has format 99");
    mnt.wg("check", &[]).exits(1);
    assert_eq!(snapshot(), before);
}
