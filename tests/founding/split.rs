//! Failure A: HBase's master cleans a dead server's log directory before it has read every log.

use rustix::process::Signal;

use super::{HBASE, alone_and_across_hosts, step};
use crate::support::*;

const LIVE: &str = "WALs/host,16020,1700000000000";
const SPLITTING: &str = "WALs/host,16020,1700000000000-splitting";
const META_LOG: &str = "host%2C16020%2C1700000000000.meta.1700000000100.meta";
const USER_LOG: &str = "host%2C16020%2C1700000000000.1700000000200";

fn crash_and_split_the_meta_log(mnt: &TestMount) {
    step(mnt, &format!("mkdir -p {LIVE} oldWALs")).ok();
    for (log, edits) in [(META_LOG, "regions"), (USER_LOG, "unflushed rows")] {
        let mut server = Holder::open(&mnt.path(LIVE).join(log));
        server.append(edits);
        server.kill(Signal::KILL);
    }
    // Replication reads a live log; that is no replay.
    step(mnt, &format!("cat {LIVE}/{USER_LOG}")).ok();
    step(mnt, &format!("mv {LIVE} {SPLITTING}")).ok();
    assert_eq!(step(mnt, &format!("cat {SPLITTING}/{META_LOG}")).ok(), "regions");
    step(mnt, &format!("mv {SPLITTING}/{META_LOG} oldWALs")).ok();
}

/// Returns the logs that the master then finds to replay.
fn clean_too_early(mnt: &TestMount) -> String {
    crash_and_split_the_meta_log(mnt);
    step(mnt, &format!("rm -rf {SPLITTING}"));
    let exists = |dir: &&str| step(mnt, &format!("stat {dir}")).code == 0;
    let found = [LIVE, SPLITTING].into_iter().find(exists);
    found.map(|dir| step(mnt, &format!("ls {dir}")).ok()).unwrap_or_default()
}

#[test]
fn unguarded_the_master_finds_no_log_to_replay() {
    assert_eq!(clean_too_early(&TestMount::new()), "");
}

#[test]
fn the_master_finds_the_unread_log_and_can_clean_up_after_replaying_it() {
    alone_and_across_hosts(HBASE, |mnt| {
        assert_eq!(clean_too_early(mnt), USER_LOG);
        assert_eq!(step(mnt, &format!("cat {SPLITTING}/{USER_LOG}")).ok(), "unflushed rows");
        step(mnt, &format!("mv {SPLITTING}/{USER_LOG} oldWALs")).ok();
        step(mnt, &format!("rm -r {SPLITTING}")).ok();
        step(mnt, &format!("stat {SPLITTING}")).exits(1);
        mnt.assert_no_alarm();
    });
}

#[test]
fn a_log_that_was_read_may_be_unlinked_and_never_comes_back() {
    let mnt = TestMount::guarded(HBASE);
    crash_and_split_the_meta_log(&mnt);
    step(&mnt, &format!("cat {SPLITTING}/{USER_LOG}")).ok();
    step(&mnt, &format!("rm {SPLITTING}/{USER_LOG}")).ok();
    step(&mnt, &format!("stat {SPLITTING}/{USER_LOG}")).exits(1);
    mnt.assert_no_alarm();
}

#[test]
fn a_log_that_was_read_is_still_saved_from_an_outsider() {
    let mnt = TestMount::guarded(HBASE);
    crash_and_split_the_meta_log(&mnt);
    step(&mnt, &format!("cat {SPLITTING}/{USER_LOG}")).ok();
    mnt.sh(&format!("rm {SPLITTING}/{USER_LOG}")).ok();
    assert_eq!(mnt.paths("unsafe"), [format!("{SPLITTING}/{USER_LOG}")]);
}

#[test]
fn an_unread_log_is_still_held_after_a_new_mount() {
    let mnt = TestMount::guarded(HBASE);
    crash_and_split_the_meta_log(&mnt);
    mnt.unmount();
    mnt.mount(HBASE);
    step(&mnt, &format!("rm -rf {SPLITTING}")).exits(1).says("Operation not permitted");
    assert_eq!(step(&mnt, &format!("ls {SPLITTING}")).ok(), USER_LOG);
}
