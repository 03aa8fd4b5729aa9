//! What rules infer on one host counts on the others.

use rustix::process::Signal;

use super::*;
use crate::support::*;

#[track_caller]
fn await_why(mnt: &TestMount, path: &str, text: &str) {
    wait_for(text, || mnt.why(path).stdout.contains(text));
}

#[test]
fn a_file_that_is_open_elsewhere_is_kept_with_the_later_writes_and_pages_once() {
    let hosts = Hosts::guarded(3, "on_alarm = ['sh', '-c', 'cat >&2']");
    let mut writer = Holder::open(&hosts[0].path("log"));
    writer.append("before");
    std::fs::remove_file(hosts[1].path("log")).unwrap();
    writer.append("after");
    wait_for("the alarm", || hosts[1].log().contains(r#""host":"h1""#));
    assert_eq!(hosts[2].saved("unsafe", "log"), ["before\nafter\n"]);
    hosts[2].restore_as_check_says();
    writer.append("restored");
    assert_eq!(hosts[1].read("log"), "before\nafter\nrestored\n");
    hosts[2].why("log").says(&format!("perl (pid {} on h0) has it open", writer.pid()));
    assert!(!hosts[0].log().contains("unsafe") && !hosts[2].log().contains("unsafe"));
}

#[test]
fn an_open_that_is_learnt_of_late_still_raises_the_alarm() {
    let hosts = Hosts::guarded(2, "");
    hosts.set_cut(1, true);
    hosts.await_state(0, 1, "cut_off");
    let mut writer = Holder::open(&hosts[1].path("log"));
    writer.append("commit");
    hosts[0].sh("rm log").ok();
    assert_eq!(hosts[0].paths("routine"), ["log"]);
    hosts.set_cut(1, false);
    wait_for("the alarm", || hosts[1].paths("unsafe") == ["log"]);
    hosts[0].kill_worker();
    assert_eq!(hosts[0].list()[0]["leases"][0], "while_open");
}

#[test]
fn a_file_that_has_just_been_closed_elsewhere_raises_no_alarm() {
    let hosts = Hosts::guarded(2, "");
    for round in 0..60 {
        let file = std::fs::File::create(hosts[0].path("log")).unwrap();
        std::thread::sleep(std::time::Duration::from_millis(round));
        drop(file);
        std::fs::remove_file(hosts[1].path("log")).unwrap();
    }
    hosts[1].why("log").ok();
    hosts[0].assert_no_alarm();
}

#[test]
fn a_crash_counts_everywhere_and_the_daemon_may_recover_on_another_host() {
    let hosts = Hosts::guarded(3, "");
    for name in ["taken", "recovered"] {
        Holder::open(&hosts[0].path(name)).kill(Signal::KILL);
        await_why(&hosts[1], name, "its writer died");
    }
    hosts[1]
        .sh(r#"rm taken; perl -e 'open LOG, "recovered" or die; close LOG; unlink "recovered"'"#)
        .ok();
    assert_eq!([hosts[2].paths("unsafe"), hosts[2].paths("routine")], [["taken"], ["recovered"]]);
}

#[test]
fn what_a_lost_host_was_writing_counts_as_crashed_until_it_is_back() {
    let hosts = Hosts::guarded(2, SOON_LOST);
    let writers = ["taken", "kept"].map(|name| Holder::open(&hosts[1].path(name)));
    await_why(&hosts[0], "kept", "has it open");
    let worker = hosts[1].worker_pid();
    signal(worker, Signal::STOP);
    await_why(&hosts[0], "taken", "its writer died");
    hosts[0].sh("rm taken").ok();
    assert_eq!(hosts[0].list()[0]["leases"][0], "after_crash");
    signal(worker, Signal::CONT);
    hosts.await_agreement();
    writers.into_iter().for_each(Holder::close);
    hosts[0].sh("rm kept").ok();
    assert_eq!(hosts[1].paths("routine"), ["kept"]);
}

#[test]
fn an_alarm_settles_when_its_reader_on_another_host_closes() {
    let hosts = Hosts::guarded(3, "");
    hosts[0].write("log", "read");
    let reader = hosts[1].start("exec sleep 600 <log");
    await_why(&hosts[2], "log", "has it open");
    hosts[2].sh("rm log; not walguard check .").ok();
    reader.stop(Signal::TERM);
    wait_for("the alarm to settle", || {
        hosts.all.iter().all(|host| host.wg("check", &[]).code == 0)
    });
}

#[test]
fn a_directory_that_is_moved_aside_keeps_its_leases_on_every_host() {
    let hosts = Hosts::guarded(3, "profile = 'none'\n[[lease]]\nname = 'wal'\ncovers = 'wal/*'");
    hosts[0].sh("mkdir wal; touch wal/1 wal/2; mv wal old").ok();
    wait_for("the move to be known", || hosts[1].wg("check", &[]).code == 1);
    hosts[1].sh("rm old/1").ok();
    assert_eq!(hosts[2].paths("unsafe"), ["old/1"]);
    hosts[1].sh("walguard dismiss . --unsafe; walguard dismiss . --moved old").ok();
    wait_for("all to pass", || hosts.all.iter().all(|host| host.wg("check", &[]).code == 0));
}

#[test]
fn the_writers_program_is_known_on_a_host_where_it_never_wrote() {
    let hosts = Hosts::guarded(2, "profile = 'any-daemon'");
    ["own", "taken"].into_iter().for_each(|name| Holder::open(&hosts[0].path(name)).close());
    await_why(&hosts[1], "taken", "which is perl");
    hosts[1].sh(r#"perl -e 'unlink "own"'; rm taken"#).ok();
    assert_eq!(hosts[0].paths("unsafe"), ["taken"]);
}

#[test]
fn nothing_is_shared_that_no_rule_asks_for_and_a_restore_still_spares_a_writer() {
    let hosts = Hosts::guarded(2, NO_RULES);
    hosts[0].sh("echo old >log; cat log; rm log").ok();
    let writer = Holder::open(&hosts[1].path("log"));
    let keys = hosts.etcd.ask("get --prefix /walguard/ --keys-only").ok();
    assert!(!keys.contains("/open/") && !keys.contains("/fact/"), "{keys}");
    hosts[0].wg("restore", &["log", "--replace"]).exits(1).says("on h1) has log open for writing");
    writer.close();
    hosts[0].wg("restore", &["log", "--replace"]).ok();
    assert_eq!(hosts[1].read("log"), "old\n");
}
