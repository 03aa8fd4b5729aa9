//! Taken leases and allowances count on every host.

use rustix::process::Signal;

use super::*;
use crate::support::*;

#[test]
fn each_delete_after_a_grant_sees_it_and_a_release_counts_too() {
    let hosts = Hosts::guarded(3, NO_RULES);
    for round in 0..12 {
        let ([taker, deleter, releaser], name) =
            ([0, 1, 2].map(|it| &hosts[(round + it) % 3]), round.to_string());
        taker.write(&name, "needed");
        let id = taker.lease(&name);
        std::fs::remove_file(deleter.path(&name)).unwrap();
        assert_eq!(releaser.saved("unsafe", &name), ["needed"]);
        releaser.wg("lease release", &[&id]).ok();
        taker.write(&name, "done with");
        std::fs::remove_file(taker.path(&name)).unwrap();
        assert_eq!(deleter.saved("routine", &name), ["done with"]);
    }
}

#[test]
fn a_lease_follows_a_directory_that_another_host_renames_and_is_renewed_anywhere() {
    let hosts = Hosts::guarded(3, NO_RULES);
    hosts[0].write("wal/1", "needed");
    let id = hosts[0].lease("wal/*");
    hosts[1].sh("mv wal old").ok();
    hosts[2].wg("lease renew", &[&id, "--ttl", "2h"]).ok();
    hosts[0].sh("rm old/1").ok();
    assert_eq!(hosts[1].paths("unsafe"), ["old/1"]);
    hosts[1].wg("lease list", &[]).says("root on h0").says("in 1h 59m");
}

#[test]
fn an_allowance_rests_the_rules_everywhere_unless_it_is_for_one_process() {
    let hosts = Hosts::guarded(2, "profile = 'none'\n[[lease]]\nname = 'all'\ncovers = '*'");
    hosts[0].sh("touch a b c").ok();
    let there = hosts[1].dir.display();
    hosts[0].sh(&format!("walguard allow . --reason meant -- rm {there}/a")).ok();
    // On another host, the same pid would be a stranger's.
    hosts[0].sh(&format!("walguard allow . --reason meant --only -- rm {there}/b c")).ok();
    assert_eq!([hosts[1].paths("routine"), hosts[1].paths("unsafe")], [vec!["a", "c"], vec!["b"]]);
}

#[test]
fn a_lease_run_outlasts_a_partition_and_ends_with_its_host() {
    let hosts = Hosts::guarded(2, &format!("{HASTY}{SOON_LOST}"));
    let leases = || hosts[0].wg("lease list", &["--json"]).json().as_array().unwrap().len();
    hosts[0].write("log", "needed");
    let run = format!(
        "cd /; exec walguard lease run $DIR log --kind archive --quiet -- tail -f /dev/null --pid {}",
        std::process::id()
    );
    let backup = hosts[1].start(&run);
    wait_for("the lease", || leases() == 1);
    hosts[0].sh("rm log").ok();

    hosts.set_cut(1, true);
    hosts.await_state(0, 1, "cut_off");
    wait_for("the other host to sweep", || hosts.view(0)["sweeper"] == "h0");
    assert_eq!((leases(), hosts[0].paths("routine").len()), (1, 1));
    hosts.set_cut(1, false);
    hosts.await_agreement();

    let worker = hosts[1].worker_pid();
    signal(worker, Signal::STOP);
    wait_for("the lease to end", || leases() == 0 && hosts[0].list().is_empty());
    hosts[0].wg("status", &[]).says("the host h1 is lost");
    signal(worker, Signal::CONT);
    wait_for("the lease to come back", || leases() == 1);
    backup.stop(Signal::TERM);
    assert_eq!(leases(), 0);
}
