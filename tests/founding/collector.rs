//! Failure B (ACCUMULO-4157): Accumulo's collector takes a log that recovery needs.

use rustix::process::Signal;

use super::{alone_and_across_hosts, step};
use crate::support::*;
use Event::*;

const ACCUMULO: &str = "profile = 'accumulo'";
const LOG: &str = "wal/host+9997/6b71515d-3d0e-418c-ad75-d6f56f3f6392";
const SORTED: &str = "recovery/6b71515d-3d0e-418c-ad75-d6f56f3f6392";

#[derive(Clone, Copy)]
enum Event {
    /// Before its first recovery, an instance has no `recovery/`.
    MakeRecoveryDirectory,
    ServerAppends,
    ServerDies,
    ServerCloses,
    ManagerLooks,
    CollectorUnlinks,
}

/// Returns all that the server wrote.
fn replay(mnt: &TestMount, events: &[Event]) -> String {
    step(mnt, "mkdir -p wal/host+9997").ok();
    let mut server = Some(Holder::open(&mnt.path(LOG)));
    let mut written = String::new();
    for (number, event) in [ServerAppends].iter().chain(events).enumerate() {
        match event {
            MakeRecoveryDirectory => drop(step(mnt, "mkdir recovery").ok()),
            ServerAppends => {
                let line = format!("mutation {number}");
                server.as_mut().unwrap().append(&line);
                written += &(line + "\n");
            }
            ServerDies => server.take().unwrap().kill(Signal::KILL),
            ServerCloses => server.take().unwrap().close(),
            ManagerLooks => assert_eq!(step(mnt, &format!("stat {SORTED}/finished")).code, 1),
            CollectorUnlinks => drop(step(mnt, &format!("rm {LOG}")).ok()),
        }
    }
    written
}

/// One attempt of the sorter, and what it read.
fn sort(mnt: &TestMount) -> Option<String> {
    step(mnt, &format!("stat {SORTED}/finished")).exits(1);
    step(mnt, &format!("rm -rf {SORTED}")).ok();
    let found = step(mnt, &format!("stat {LOG}")).code == 0;
    let read = found.then(|| step(mnt, &format!("cat {LOG}")).stdout);
    step(mnt, &format!("mkdir -p {SORTED}")).ok();
    step(mnt, &format!("touch {SORTED}/{}", if found { "finished" } else { "failed" })).ok();
    read
}

/// Unguarded, no attempt finds the log. Guarded, the one after `failures` reads every byte, and
/// the log can then be collected for good.
fn assert_only_the_guard_saves_the_log(events: &[Event], failures: usize) {
    let bare = TestMount::new();
    replay(&bare, events);
    assert_eq!([sort(&bare), sort(&bare), sort(&bare)], [None, None, None]);

    alone_and_across_hosts(ACCUMULO, |mnt| {
        let written = replay(mnt, events);
        for _ in 0..failures {
            assert_eq!(sort(mnt), None);
        }
        assert_eq!(sort(mnt), Some(written));

        step(mnt, &format!("rm {LOG}")).ok();
        step(mnt, &format!("stat {LOG}")).exits(1);
        // The collector takes the sorted copy last, and with it the marker.
        step(mnt, &format!("rm -r {SORTED}")).ok();
        step(mnt, &format!("stat {SORTED}/finished")).exits(1);
        step(mnt, &format!("stat {LOG}")).exits(1);
        assert!(mnt.paths("routine").contains(&LOG.to_owned()));
        mnt.wg("check", &[]).ok();
    });
}

#[test]
fn the_sorter_reads_what_a_server_presumed_dead_wrote_after_the_delete() {
    let events = [MakeRecoveryDirectory, ManagerLooks, CollectorUnlinks, ServerAppends, ServerDies];
    assert_only_the_guard_saves_the_log(&events, 0);
}

#[test]
fn the_sorter_reads_a_log_whose_server_died_before_the_delete() {
    let events = [MakeRecoveryDirectory, ManagerLooks, ServerDies, CollectorUnlinks];
    assert_only_the_guard_saves_the_log(&events, 0);
}

#[test]
fn the_sorter_reads_a_closed_log_that_was_deleted_before_the_manager_looked() {
    let events = [MakeRecoveryDirectory, ServerCloses, CollectorUnlinks, ManagerLooks];
    assert_only_the_guard_saves_the_log(&events, 0);
}

#[test]
fn without_a_recovery_directory_the_sorters_first_retry_reads_the_late_writes() {
    let events = [ManagerLooks, CollectorUnlinks, ServerAppends, ServerDies];
    assert_only_the_guard_saves_the_log(&events, 1);
}

#[test]
fn without_a_recovery_directory_the_sorters_first_retry_reads_a_closed_log() {
    assert_only_the_guard_saves_the_log(&[ServerCloses, CollectorUnlinks, ManagerLooks], 1);
}

#[test]
fn taking_an_open_or_a_wanted_log_raises_an_alarm() {
    for events in [
        &[CollectorUnlinks, ServerDies][..],
        &[MakeRecoveryDirectory, ServerDies, ManagerLooks, CollectorUnlinks],
    ] {
        let mnt = TestMount::guarded(ACCUMULO);
        replay(&mnt, events);
        assert_eq!(mnt.paths("unsafe"), [LOG]);
    }
}

#[test]
fn a_log_that_no_recovery_wants_stays_deleted() {
    let mnt = TestMount::guarded(ACCUMULO);
    replay(&mnt, &[MakeRecoveryDirectory, ServerDies, CollectorUnlinks]);
    step(&mnt, &format!("stat {LOG}")).exits(1);
    mnt.assert_no_alarm();
}

#[test]
fn whichever_of_a_log_and_its_sorted_copy_goes_last_is_kept() {
    let sorted = |mnt: &TestMount| {
        let written = replay(mnt, &[MakeRecoveryDirectory, ServerDies, ManagerLooks]);
        sort(mnt).filter(|read| *read == written).unwrap()
    };
    let collect_in_the_wrong_order =
        |mnt: &TestMount| step(mnt, &format!("rm -r {SORTED} {LOG}")).ok();
    let bare = TestMount::new();
    sorted(&bare);
    collect_in_the_wrong_order(&bare);
    assert_eq!(sort(&bare), None);

    let mnt = TestMount::guarded(ACCUMULO);
    let written = sorted(&mnt);
    collect_in_the_wrong_order(&mnt);
    assert_eq!(mnt.paths("unsafe"), [LOG]);
    assert_eq!(sort(&mnt), Some(written));

    mnt.sh(&format!("rm -r {LOG} {SORTED}")).ok();
    assert_eq!(mnt.paths("unsafe"), [format!("{SORTED}/finished")]);
}
