//! Replacing the supervisor under a running daemon.

use std::fs::{self, File};
use std::io::Write;

use super::workers::{as_on_an_old_kernel, kill_supervisor};
use crate::support::*;

#[test]
fn a_new_supervisor_adopts_the_live_mount_with_all_that_is_open() {
    for is_old_kernel in [false, true] {
        let (mnt, policy) = (TestMount::new(), "quarantine.ignore = 'gone'");
        let arguments = if is_old_kernel { as_on_an_old_kernel(&mnt) } else { &[] };
        mnt.try_mount(policy, arguments).ok();
        let mut daemon = Holder::open(&mnt.path("log"));
        let mut unlinked = File::create(mnt.path("gone")).unwrap();
        fs::remove_file(mnt.path("gone")).unwrap();
        for round in 1..=2 {
            kill_supervisor(&mnt);
            mnt.wg("doctor", &[]).exits(1).says("the daemon can keep running");
            mnt.try_mount(&format!("{policy}\nquarantine.max_entries = {round}00"), arguments).ok();
            mnt.kill_worker();
            daemon.append("still here");
            unlinked.write_all(b"bytes").and_then(|()| unlinked.sync_all()).unwrap();
        }
        mnt.try_mount(policy, arguments).exits(1).says("already mounted");
        mnt.sh("rm log; walguard upgrade .").ok();
        assert_eq!(
            (mnt.paths("unsafe"), &mnt.status()["restarts"]),
            (vec!["log".into()], &2.into())
        );
        drop((daemon, unlinked));
        mnt.unmount();
        mnt.mount("");
    }
}

#[test]
fn an_adoption_takes_the_new_policy_and_goes_ahead_with_the_old_one_if_that_is_bad() {
    let mnt = TestMount::guarded("");
    kill_supervisor(&mnt);
    mnt.try_mount("mode = 'observe'", &[]).exits(0).says("in observe mode");
    kill_supervisor(&mnt);
    mnt.try_mount("mode = 'enforce", &[])
        .exits(0)
        .says("in observe mode")
        .says("the old policy stays");
}

#[test]
fn an_upgrade_replaces_the_supervisor_too() {
    let mnt = TestMount::new();
    let binary = mnt.install_binary();
    mnt.set_policy("");
    run(&mut mnt.mount_command(&binary)).ok();
    let (mut daemon, supervisor) =
        (Holder::open(&mnt.path("log")), mnt.status()["supervisor_pid"].clone());
    let running = || fs::read_link(format!("/proc/{supervisor}/exe")).unwrap();
    let descriptors = || fs::read_dir(format!("/proc/{supervisor}/fd")).unwrap().count();
    let counts = [(); 3].map(|()| {
        mnt.install_binary();
        assert_ne!(running(), binary);
        assert_eq!(mnt.sh("$BASE/walguard upgrade . --json").exits(0).json()["supervisor"], true);
        assert_eq!(running(), binary);
        mnt.kill_worker();
        daemon.append("still here");
        descriptors()
    });
    // One may be the last client's, or the last worker's.
    assert!(
        counts[2] <= counts[0] + 1 && mnt.status()["supervisor_pid"] == supervisor,
        "{counts:?}"
    );
    drop(daemon);
    mnt.unmount();
    assert!(mnt.log().contains("unmounted"));
}
