//! A second link is no copy.

use super::rule;
use crate::support::*;

const OVERWRITE: &str = "echo REUSED 1<>";

#[test]
fn a_log_that_is_recycled_by_link_and_unlink_keeps_its_bytes() {
    let ways = ["ln 1 2; rm 1", "ln 1 2; touch new; mv new 1", "ln 1 x; ln x 2; rm x 1"];
    for way in ways {
        let script = format!("echo needed > 1; {way}; {OVERWRITE} 2");
        TestMount::new().sh(&format!("{script}; not grep -r needed .")).ok();
        // The second covers the new name too, as a lease on all segments does.
        for glob in ["1", "[12]"] {
            let mnt = TestMount::guarded("");
            mnt.lease(glob);
            mnt.sh(&script).ok();
            assert_eq!(mnt.saved("unsafe", "1"), ["needed\n"], "{way} under {glob}");
            assert_eq!(mnt.sh("cat 2; stat -c %h 2").ok(), "REUSED\n1");
        }
    }
}

#[test]
fn a_link_from_before_the_mount_or_outside_it_cannot_reach_the_entry() {
    let mnt = TestMount::new();
    mnt.sh("echo one > 1; echo two > 2; ln 1 spare; ln 2 $BASE/outside").ok();
    mnt.mount("");
    mnt.lease("*");
    mnt.sh("rm 1 2").ok();
    mnt.unmount();
    mnt.sh(&format!("{OVERWRITE} spare; {OVERWRITE} $BASE/outside")).ok();
    assert_eq!([mnt.saved("unsafe", "1"), mnt.saved("unsafe", "2")], [["one\n"], ["two\n"]]);
}

#[test]
fn removing_a_snapshot_of_links_is_routine_and_removing_the_original_is_not() {
    let policy = rule("covers = '**/*.log'\non_delete = 'deny'");
    for is_remounted in [false, true] {
        let mnt = TestMount::guarded(&policy);
        mnt.sh("mkdir wal; echo 1 > wal/1.log; sleep 0.05; cp -al wal daily; cp -al wal weekly")
            .ok();
        if is_remounted {
            mnt.unmount();
            mnt.mount(&policy);
        }
        mnt.sh("mv daily daily.1; walguard check .; rm -r daily.1").ok();
        mnt.sh("rm -r wal").exits(1).says("not permitted");
        mnt.sh("ln wal/1.log wal/again.log; rm wal/again.log").ok();
        mnt.assert_no_alarm();
        assert_eq!(mnt.status()["copies"], 0);
    }
}

#[test]
fn a_snapshot_that_has_a_lease_of_its_own_is_kept() {
    let mnt = TestMount::guarded(&rule("covers = '**/*.log'"));
    mnt.lease("snapshot");
    mnt.sh("mkdir wal; echo needed > wal/1.log; cp -al wal snapshot; rm -r snapshot").ok();
    mnt.sh(&format!("{OVERWRITE} wal/1.log")).ok();
    assert_eq!(mnt.saved("unsafe", "snapshot/1.log"), ["needed\n"]);
}

#[test]
fn a_daemon_goes_on_committing_into_a_linked_log_and_the_other_name_cannot_overwrite_it() {
    let mnt = TestMount::guarded("");
    let mut daemon = Holder::open(&mnt.path("log"));
    mnt.sh("ln log snapshot; rm log").ok();
    daemon.append("later commit");
    daemon.close();
    mnt.sh(&format!("{OVERWRITE} snapshot")).ok();
    assert_eq!(mnt.saved("unsafe", "log"), ["later commit\n"]);
}

#[test]
fn a_late_lease_parts_an_entry_from_the_live_name_that_shares_its_inode() {
    let mnt = TestMount::guarded("");
    mnt.sh("echo needed > 1; ln 1 2; rm 1").ok();
    mnt.lease("1");
    mnt.sh(&format!("{OVERWRITE} 2")).ok();
    assert_eq!(mnt.saved("routine", "1"), ["needed\n"]);
}

#[test]
fn a_truncate_finds_the_leased_name_wherever_that_has_gone() {
    let mnt = TestMount::new();
    mnt.sh("mkdir a b; for n in 1 2 3; do echo $n > a/$n; ln a/$n b/$n; done").ok();
    mnt.mount("profile = 'none'");
    mnt.lease("wal");
    mnt.sh("> b/1; mv a wal; > b/2; exec 3>> b/3; rm b/3; truncate -s 0 /proc/self/fd/3").ok();
    assert_eq!(mnt.paths("unsafe"), ["wal/2", "wal/3"]);
}

#[test]
fn a_removed_snapshot_costs_no_copy_and_its_end_does_not_forget_a_crash() {
    let mnt = TestMount::guarded("");
    mnt.sh("mkdir wal; not bash -c 'exec 3>> wal/log; echo commit >&3; kill -9 $$'").ok();
    let lease = mnt.lease("**");
    mnt.sh("cp -al wal snapshot; rm -r snapshot; : >> wal/log").ok();
    assert_eq!(mnt.status()["copies"], 0);
    mnt.wg("lease release", &[&lease]).ok();
    mnt.sh("walguard purge . --all; rm wal/log").ok();
    assert_eq!(mnt.paths("unsafe"), ["wal/log"]);
}

#[test]
fn an_entry_that_a_new_worker_has_yet_to_index_is_not_overwritten() {
    let mnt = TestMount::guarded("");
    mnt.lease("wal/*");
    mnt.sh("mkdir wal; touch wal/old{1..1000}; rm wal/old*; echo needed > wal/1; ln wal/1 next")
        .ok();
    let writer = Holder::open(&mnt.path("wal/1"));
    mnt.sh("rm wal/1").ok();
    writer.close();
    mnt.sh(&format!("kill -9 {}; {OVERWRITE} next", mnt.worker_pid())).ok();
    assert_eq!(mnt.saved("unsafe", "wal/1"), ["needed\n"]);
}
