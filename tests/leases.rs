//! Taken leases, and the two that the default policy infers.

use std::fs;

use rustix::process::Signal;

use crate::support::*;

const NO_ROUTINE: &str = "[quarantine]\nkeep_routine = '0s'";

#[test]
fn a_file_that_another_process_has_open_is_saved_with_its_later_writes() {
    let accident = |bed: &Bed| {
        let mut daemon = Holder::open(&bed.path("log"));
        daemon.append("before");
        let deleter = bed.sh("exec rm log");
        daemon.append("after");
        daemon.close();
        assert!(!bed.path("log").exists());
        deleter.exits(0).pid
    };
    let bare = Bed::new();
    accident(&bare);
    assert_eq!(bare.sh("find . -type f").ok(), "");

    let bed = Bed::guarded("");
    let pid = accident(&bed);
    let entry = &bed.list()[0];
    let expected =
        serde_json::json!(["log", "unsafe", "unlink", 13, pid, 0, "rm log", ["while_open"]]);
    let fields = ["path", "verdict", "op", "size", "pid", "uid", "command", "leases"];
    assert_eq!(serde_json::json!(fields.map(|field| &entry[field])), expected);
    let log = bed.log();
    let [warning] = log.lines().filter(|line| line.contains("WARN")).collect::<Vec<_>>()[..] else {
        panic!("{log}")
    };
    assert!(
        warning.contains(&format!("of log by `rm log` (pid {pid}, uid 0) under lease while_open")),
        "{warning}"
    );
    bed.restore_as_check_says();
    assert_eq!(bed.read("log"), "before\nafter\n");
}

#[test]
fn a_daemon_may_delete_its_own_open_files_and_anyone_may_delete_closed_ones() {
    let bed = Bed::guarded("");
    bed.sh(r#"perl -e 'open my $f, ">", "own" or die; fork or do { unlink "own" or die; exit }; wait; exit $?'
              for i in $(seq 200); do echo x > closed; rm closed; done"#)
        .ok();
    bed.assert_no_alarm();
    assert_eq!(bed.paths("routine").len(), 201);
}

#[test]
fn an_inherited_descriptor_counts_as_open() {
    let bed = Bed::guarded("");
    bed.sh("exec 3> log; sleep 60 & exec 3>&-; trap 'kill $!' EXIT
            until [ $(cat /proc/$!/comm) = sleep ]; do sleep 0.01; done; rm log")
        .ok();
    assert_eq!(bed.paths("unsafe"), ["log"]);
}

#[test]
fn a_log_is_leased_after_its_writer_crashes_even_across_a_remount() {
    let bed = Bed::guarded("");
    for (name, how) in [
        ("killed", Signal::KILL),
        ("replayed", Signal::KILL),
        ("emptied", Signal::KILL),
        ("stopped", Signal::TERM),
    ] {
        let mut daemon = Holder::open(&bed.path(name));
        daemon.append("commit");
        daemon.kill(how);
    }
    let exit = |name: &str, code| {
        format!(r#"perl -MPOSIX -e 'open my $f, ">", "{name}"; _exit {code}' || true"#)
    };
    bed.sh(&[exit("failed", 3), exit("done", 0), exit("interrupted", 130)].join("\n")).ok();
    bed.unmount();
    bed.mount("");
    bed.read("replayed");
    fs::remove_file(bed.path("replayed")).unwrap();
    bed.sh("> emptied; rm killed stopped failed done interrupted").ok();
    assert_eq!(bed.paths("unsafe"), ["emptied", "failed", "killed"]);
}

#[test]
fn leases_are_independent_and_survive_a_remount() {
    let bed = Bed::guarded(NO_ROUTINE);
    bed.sh("mkdir wal; touch wal/{1,2,3}.log wal/other").ok();
    let (first, second) = (bed.lease("wal/*.log"), bed.lease("**/[12].*"));
    bed.unmount();
    bed.mount(NO_ROUTINE);
    bed.sh("rm wal/1.log wal/other").ok();
    bed.wg("lease release", &[&first]).ok();
    bed.sh("rm wal/2.log wal/3.log").ok();
    assert_eq!(bed.paths("unsafe"), ["wal/1.log", "wal/2.log"]);
    assert_eq!(bed.list()[1]["leases"], serde_json::json!([second]));
    bed.wg("lease release", &[&first]).exits(1).says("no lease");
    bed.wg("lease renew", &[&second, "--ttl", "1ms"]).ok();
    wait_for("the lease to expire", || bed.wg("lease list", &["--json"]).ok() == "[]");
    bed.wg("lease renew", &[&second, "--ttl", "1h"]).exits(1);
    bed.wg("lease take", &["../x", "--kind", "archive", "--ttl", "1h"]).exits(2);
}

#[test]
fn a_lease_follows_its_directory_through_renames() {
    let bed = Bed::guarded("");
    bed.sh("mkdir -p a/b x; touch a/b/{1,2}.log a/b/other").ok();
    bed.lease("a/*/*.log");
    bed.sh("mv a x/c; rm x/c/b/1.log; mv x/c/b d; mv d e; rm e/*").ok();
    assert_eq!(bed.paths("unsafe"), ["e/2.log", "x/c/b/1.log"]);
}

#[test]
fn a_quiet_lease_keeps_files_without_an_alarm_for_the_life_of_its_command() {
    let bed = Bed::guarded(NO_ROUTINE);
    bed.write("wal/1", "needed by the backup\n");
    let backup =
        "rm wal/1; sleep 0.5; walguard purge . --all || cat .quarantine/routine/*/wal/1; exit 7";
    bed.sh(&format!("walguard lease run . wal --kind archive --quiet -- sh -c '{backup}'"))
        .exits(7)
        .says("needed by the backup");
    bed.assert_no_alarm();
    wait_for("the entry to expire", || bed.list().is_empty());
}

#[test]
fn a_lease_outlives_its_killed_wrapper_while_the_command_runs() {
    let bed = Bed::guarded("");
    let wrapper = Background::start(
        &mut bed.shell("exec walguard lease run . '**' --kind archive -- sleep 60"),
    );
    let pids = || bed.wg("lease list", &["--json"]).json()[0]["pids"].clone();
    wait_for("the command to start", || pids()[1].is_u64());
    let command = pids()[1].as_u64().unwrap() as u32;
    wrapper.stop(Signal::KILL);
    bed.sh("touch f; rm f").ok();
    signal(command, Signal::KILL);
    assert_eq!(bed.paths("unsafe"), ["f"]);
    wait_for("the lease to end", || pids().is_null());
}

#[test]
fn a_meant_wipe_rests_the_rules_and_not_the_taken_leases() {
    let bed = Bed::guarded("[[lease]]\nname = 'all'\ncovers = '*'\non_delete = 'deny'");
    bed.lease("taken");
    bed.sh("touch a b c taken; walguard allow . --reason rebuild -- rm a taken; rm b")
        .exits(1)
        .says("not permitted");
    let id = bed.wg("allow", &["--reason", "rebuild", "--ttl", "1h"]).ok();
    bed.sh(&format!("rm b; walguard lease release . {id}; rm c")).exits(1);
    assert_eq!(
        (bed.paths("routine"), bed.paths("unsafe")),
        (vec!["a".into(), "b".into()], vec!["taken".to_owned()])
    );
}

#[test]
fn dismissing_makes_an_entry_routine_and_only_force_purges_an_unsafe_one() {
    let bed = Bed::guarded("");
    let lease = bed.lease("**");
    bed.sh("mkdir d; echo 1 > d/meant; echo 2 > d/lost; rm d/*").ok();
    bed.wg("purge", &["--all"]).exits(1).says("--force");
    bed.wg("dismiss", &["d/meant"]).ok();
    let entries = bed.list();
    bed.kill_worker();
    assert_eq!((bed.list(), bed.paths("routine")), (entries, vec!["d/meant".to_owned()]));
    bed.wg("purge", &["d/meant"]).exits(1).says("a lease covers it");
    bed.wg("lease release", &[&lease]).ok();
    bed.wg("purge", &["d/meant"]).ok();
    bed.wg("purge", &["--unsafe", "--force", "--dry-run"]).ok();
    bed.wg("check", &[]).exits(1);
    bed.wg("purge", &["--unsafe", "--force"]).ok();
    assert_eq!(
        bed.sh("walguard check . && find .quarantine/{unsafe,routine} -mindepth 1").ok(),
        "no unsafe entries"
    );
}
