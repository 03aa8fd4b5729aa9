//! An entry's state, and how long it stays, outlast the journal and the clock.

use std::process::Command;

use super::*;

/// A guard whose clock is off by what `$BASE/clock` says.
fn with_clock(offset: &str) -> TestMount {
    let mnt = TestMount::new();
    set_clock(&mnt, offset);
    mnt.set_policy(LOGS);
    let mut mount: Command = mnt.mount_command(WALGUARD);
    mount.env("LD_PRELOAD", mnt.sh("ls /usr/lib/*/faketime/libfaketimeMT.so.1").ok());
    mount.env("FAKETIME_TIMESTAMP_FILE", mnt.base.join("clock"));
    for flag in ["FAKETIME_NO_CACHE", "FAKETIME_DONT_FAKE_MONOTONIC", "NO_FAKE_STAT"] {
        mount.env(flag, "1");
    }
    run(&mut mount).ok();
    mnt
}

fn set_clock(mnt: &TestMount, offset: &str) {
    mnt.sh(&format!("echo {offset} > $BASE/next; mv $BASE/next $BASE/clock")).ok();
}

fn states(mnt: &TestMount) -> Vec<String> {
    let line = |it: &serde_json::Value| format!("{} {}", it["path"], it["state"]).replace('"', "");
    let mut states: Vec<_> = mnt.list().iter().map(line).collect();
    states.sort();
    states
}

#[test]
fn each_state_outlasts_the_journal() {
    let policy = LOGS.replace(" }", ", expected_by = 'unlink' }");
    let mnt = TestMount::guarded(&policy);
    mnt.sh("touch {again,alarmed,dismissed,expected,meant}.log routine
            rm again.log; walguard check . --heal; rm again.log; rm alarmed.log; rm routine
            rm dismissed.log; walguard dismiss . dismissed.log; unlink expected.log
            walguard allow . --reason test -- rm meant.log")
        .ok();
    let expected = [
        "again.log deleted_again",
        "alarmed.log alarmed",
        "dismissed.log dismissed",
        "expected.log expected",
        "meant.log meant",
        "routine routine",
    ];
    assert_eq!(states(&mnt), expected);
    mnt.unmount();
    mnt.sh("rm .quarantine/journal/* .quarantine/history.json").ok();
    mnt.mount(&policy);
    assert_eq!(states(&mnt), expected);
}

#[test]
fn a_clock_that_goes_back_hides_no_later_write() {
    let mnt = with_clock("+1h");
    mnt.sh("echo old | tee db > 1.log; rm 1.log").ok();
    set_clock(&mnt, "+0");
    mnt.sh("echo new >> db").ok();
    assert_eq!(mnt.safety(), "overtaken");
    mnt.wg("check", &["--heal"]).exits(1).says("the clock has gone back");
}

#[test]
fn a_damaged_receipt_is_named_and_blocks_no_other_undo() {
    for (damaged, whole) in [("head", "tail"), ("tail", "head")] {
        let mnt = TestMount::guarded("");
        mnt.sh("for name in a b; do echo x > $name; rm $name; walguard restore . $name; done").ok();
        mnt.unmount();
        let receipt = |end: &str| mnt.sh(&format!("ls .quarantine/restores/* | {end} -1")).ok();
        let (damaged, id) = (receipt(damaged), mnt.sh(&format!("jq .id {}", receipt(whole))).ok());
        mnt.write(&damaged, "");
        mnt.wg("undo", &["--id", "0"]).exits(1).says(&damaged);
        mnt.wg("undo", &["--id", &id]).exits(0);
        assert_eq!(mnt.sh("ls | wc -l").ok(), "1");
    }
}

#[test]
fn what_was_held_only_against_strangers_gives_way_to_a_backup_that_needs_its_room() {
    let mnt = TestMount::on_disk(96, "mkfs.ext4 -m 0", "rw");
    mnt.sh("for n in {1..12}; do head -c 4M /dev/urandom > $n.table; done; touch 1.log").ok();
    mnt.sh("cp -a . $BASE/backup").ok();
    let tables = "{ name = 'tables', covers = '*.table', except_by_daemon = true }, {";
    mnt.mount(&format!("{}quarantine.min_free = '20%'", LOGS.replacen('{', tables, 1)));
    mnt.sh("rm *").ok();
    assert_eq!(mnt.paths("unsafe").len(), 13);
    for number in 1..=12 {
        let has_room = || mnt.status()["quarantine"]["free"].as_u64().unwrap() > 5 << 20;
        wait_for("room for a table", has_room);
        mnt.sh(&format!("cp $BASE/backup/{number}.table .")).ok();
    }
    assert!(mnt.paths("unsafe").contains(&"1.log".into()) && mnt.log().contains("to make room"));
}
