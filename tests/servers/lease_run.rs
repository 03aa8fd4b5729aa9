//! What `lease run` says and returns when something happens to its guard or its lease.

use std::fs;

use rustix::process::Signal;

use crate::support::*;

/// Does `meanwhile` while the command runs. If that loses the lease, it is said before the end.
fn hold(how: &str, code: i32, lost: Option<&str>, meanwhile: impl FnOnce(&TestMount)) -> Run {
    let mnt = TestMount::guarded("");
    let wrapper = mnt.start(&format!(
        "cd $BASE; exec walguard {how} -- \
         sh -c 'touch started; until [ -e go ]; do sleep 0.05; done; exit {code}' 2>said"
    ));
    let said = || fs::read_to_string(mnt.base.join("said")).unwrap();
    wait_for("the command", || mnt.base.join("started").exists());
    meanwhile(&mnt);
    lost.inspect(|why| wait_for("the loss to be told", || said().contains(why)));
    fs::write(mnt.base.join("go"), "").unwrap();
    let run = wrapper.wait();
    assert_eq!(said().matches("is lost").count(), lost.iter().count(), "{}", said());
    run
}

const RUN: &str = "lease run $DIR '**' --kind archive";

fn kill_guard(mnt: &TestMount) {
    let status = mnt.status();
    let pid = |field: &str| status[field].as_u64().unwrap() as u32;
    signal(pid("supervisor_pid"), Signal::STOP);
    signal(pid("worker_pid"), Signal::KILL);
    signal(pid("supervisor_pid"), Signal::KILL);
}

#[test]
fn a_lost_lease_is_told_at_once_and_turns_success_into_failure() {
    hold(RUN, 0, Some("the guard has died"), kill_guard).exits(1);
    hold(RUN, 7, Some("has been unmounted"), TestMount::unmount).exits(7);
    let release = "walguard lease release . $(walguard lease list . --json | jq -r '.[0].id')";
    hold(RUN, 0, Some("has been released"), |mnt| drop(mnt.sh(release).ok())).exits(1);
}

#[test]
fn a_new_worker_loses_no_lease_and_an_allowance_needs_no_guard() {
    let replace = |mnt: &TestMount| {
        mnt.kill_worker();
        mnt.wg("upgrade", &[]).ok();
    };
    hold(RUN, 0, None, replace).exits(0);
    hold("allow $DIR --reason rebuild", 0, None, TestMount::unmount).exits(0);
}
