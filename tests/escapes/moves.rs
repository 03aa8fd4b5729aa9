//! Moving a directory aside sheds no lease.

use super::{UNSHIPPED, rule};
use crate::support::*;

const SEGMENTS: &str = "mkdir -p wal outbox; echo 1 > wal/1; echo 2 > wal/2; touch outbox/1.todo";

#[test]
fn what_was_leased_stays_leased_through_renames_a_kill_and_a_remount() {
    let mnt = TestMount::guarded(&rule(UNSHIPPED));
    mnt.sh(&format!("{SEGMENTS}; mv wal wal.old; mkdir attic; mv wal.old attic/older")).ok();
    mnt.kill_worker();
    mnt.unmount();
    mnt.wg("check", &[]).exits(1).says("wal was moved to attic/older");
    mnt.mount(&rule(UNSHIPPED));
    mnt.sh("walguard why attic/older/1").exits(0).says("would be unsafe").says("leased as wal/1");
    mnt.sh("rm -r attic").ok();
    assert_eq!(mnt.paths("unsafe"), ["attic/older/1"]);
}

#[test]
fn a_deny_rule_still_denies() {
    let mnt = TestMount::guarded(&rule(&format!("{UNSHIPPED}\non_delete = 'deny'")));
    mnt.sh(&format!("{SEGMENTS}; mv wal wal.old")).ok();
    mnt.sh("rm -rf wal.old").exits(1).says("not permitted");
    mnt.sh("> wal.old/1").exits(1);
    assert_eq!(mnt.sh("cat wal.old/*").ok(), "1");
}

#[test]
fn a_marker_that_moves_along_goes_on_counting_and_one_that_stays_can_end_the_lease() {
    let mnt = TestMount::guarded(&rule("covers = 'wal/<s>.log'\nwhile_exists = 'wal/<s>.todo'"));
    mnt.sh("mkdir wal; touch wal/{1,2}.log wal/1.todo; mv wal old; rm old/*.todo; rm old/*").ok();
    assert_eq!(mnt.paths("unsafe"), ["old/1.log"]);

    let mnt = TestMount::guarded(&rule(UNSHIPPED));
    mnt.sh(&format!("{SEGMENTS}; mv wal old; rm outbox/1.todo; walguard check .; rm -r old")).ok();
    mnt.assert_no_alarm();
}

#[test]
fn check_says_that_the_daemon_would_start_without_it_and_both_ways_out_work() {
    for way_out in ["mv -T", "walguard dismiss"] {
        for is_mounted in [true, false] {
            let mnt = TestMount::guarded(&rule(UNSHIPPED));
            mnt.sh(&format!("{SEGMENTS}; mv wal 'wal $old'; mkdir wal")).ok();
            assert!(mnt.log().contains("wal was moved to wal $old with 1 leased file"));
            if !is_mounted {
                mnt.unmount();
            }
            let moved = mnt.wg("check", &["--json"]).exits(1).json()["moved_aside"][0].clone();
            assert_eq!((&moved["was"], &moved["files"]), (&"wal".into(), &1.into()));
            mnt.do_as_check_says(way_out);
            if !is_mounted {
                mnt.mount(&rule(UNSHIPPED));
            }
            mnt.sh("walguard check .; rm -r wal*").ok();
            let expected: &[&str] = if way_out == "mv -T" { &["wal/1"] } else { &[] };
            assert_eq!(mnt.paths("unsafe"), expected);
        }
    }
}

#[test]
fn nothing_is_carried_to_a_rules_own_end_by_its_own_daemon_or_under_allow() {
    let body = format!("{UNSHIPPED}\nmoves_to = 'shipped/*/<s>'\nexcept_by = ['perl']");
    let mnt = TestMount::guarded(&rule(&body));
    let ways = [
        "mkdir -p shipped; mv wal shipped/old",
        "perl -e 'rename qw(wal old) or die'",
        "walguard allow . --reason rebuild -- mv wal old",
        "mv wal old; mkdir wal; mv old/1 wal; rm outbox/1.todo",
    ];
    for way in ways {
        mnt.sh(&format!("{SEGMENTS}; {way}; walguard check .; rm -rf old shipped wal")).ok();
    }
    mnt.assert_no_alarm();
}

#[test]
fn a_daemon_that_moves_with_its_directory_is_judged_where_it_is() {
    let mnt = TestMount::guarded(&rule("covers = '<db>/<s>.log'\nwhile_exists = '<db>/<s>.todo'"));
    mnt.sh("mkdir a; touch a/{1,2}.{log,todo}; mv a b; not walguard check .").ok();
    mnt.sh("echo commit >> b/2.log; walguard check .; rm b/1.todo; rm b/*.log").ok();
    assert_eq!(mnt.paths("unsafe"), ["b/2.log"]);
}

#[test]
fn the_way_back_overwrites_nothing_that_has_the_old_name() {
    let mnt = TestMount::guarded(&rule(UNSHIPPED));
    mnt.sh(&format!("{SEGMENTS}; mv wal old; mkdir -p wal/status")).ok();
    mnt.do_as_check_says("mv -T");
    assert_eq!(mnt.sh("cat wal/1; ls wal.new").ok(), "1\nstatus");
}

#[test]
fn an_exchange_that_is_sent_again_after_a_kill_sheds_no_lease() {
    let mnt = TestMount::guarded(&rule(UNSHIPPED));
    mnt.sh(&format!("{SEGMENTS}; mkdir other")).ok();
    mnt.arm("rename.reply", "kill");
    let (cwd, exchange) = (rustix::fs::CWD, rustix::fs::RenameFlags::EXCHANGE);
    rustix::fs::renameat_with(cwd, mnt.path("wal"), cwd, mnt.path("other"), exchange).unwrap();
    mnt.sh("rm other/1").ok();
    assert_eq!(mnt.paths("unsafe"), ["other/1"]);
}

#[test]
fn a_lease_through_a_symlink_covers_a_new_directory_at_its_target() {
    let mnt = TestMount::guarded("");
    mnt.sh("mkdir real; ln -s real wal").ok();
    mnt.lease("wal/*");
    mnt.sh("mv real old; mkdir real; echo 2 > wal/2; rm wal/2").ok();
    assert_eq!(mnt.paths("unsafe"), ["real/2"]);
}
