//! `[start]` and `check --heal`, with a shell for a daemon.

use super::*;

/// It takes its lock, and then lists its logs.
const START: &str = "bash -ec 'exec 3>> db/LOCK; ls db | xargs'";

fn guarded(settings: &str) -> TestMount {
    let mnt = TestMount::new();
    let alarm = format!("on_alarm = ['sh', '-c', 'cat >> {}/alarms']", mnt.base.display());
    mnt.mount(&format!("{alarm}\n{LOGS}[start]\nwhen = '**/LOCK'\n{settings}"));
    mnt.sh("mkdir db; touch other db/{LOCK,meta}; echo 1 > db/1.log; echo 2 > db/2.log").ok();
    mnt
}

#[test]
fn a_start_heals_whole_incidents_and_looking_does_not() {
    let mnt = guarded("");
    mnt.sh(
        "rm db/{1.log,meta}; rm db/2.log; ls -lR; du; tar cf - . > $BASE/tar; not walguard check .",
    )
    .ok();
    mnt.kill_worker();
    assert_eq!(mnt.sh(START).ok(), "1.log 2.log LOCK meta");
    mnt.wg("check", &[]).ok();
    assert_eq!(mnt.status()["healed"], 2);
}

#[test]
fn a_start_gets_the_whole_of_a_log_that_was_cut_even_if_it_opens_that_first() {
    let mnt = guarded("");
    mnt.set_policy(&format!("{LOGS}[start]\nwhen = 'db/1.log'"));
    mnt.wg("reload", &[]).ok();
    assert_eq!(mnt.sh("truncate -s 0 db/1.log; cat db/1.log").ok(), "1");
}

#[test]
fn nothing_is_healed_for_a_running_daemon_when_observing_or_when_it_is_turned_off() {
    let mnt = guarded("");
    assert_eq!(
        mnt.sh("exec 4< db/meta; rm db/1.log; : < db/LOCK; ls db | xargs").ok(),
        "2.log LOCK meta"
    );
    for (top, start) in [("mode = 'observe'", ""), ("", "heal = false"), ("", "by = 'etcd'")] {
        mnt.set_policy(&format!("{top}\n{LOGS}[start]\nwhen = '**/LOCK'\n{start}"));
        assert_eq!(
            mnt.sh("walguard reload . >&2; cat db/LOCK; ls db | xargs").ok(),
            "2.log LOCK meta"
        );
    }
}

#[test]
fn a_wipe_is_not_healed_in_one_step_or_in_two() {
    for wipe in ["rm -r *", "rm -r db", "rm db/*.log; rm db/*"] {
        let mnt = guarded("");
        assert_eq!(
            mnt.sh(&format!("{wipe}; not walguard check . --heal >&2; mkdir -p db; {START}")).ok(),
            "LOCK"
        );
        assert!(mnt.log().contains("was wiped whole"));
    }
}

#[test]
fn a_log_that_is_deleted_again_stays_deleted_with_its_alarm() {
    let mnt = guarded("");
    assert_eq!(mnt.sh(&format!("rm db/1.log; {START}")).ok(), "1.log 2.log LOCK meta");
    mnt.unmount();
    mnt.try_mount(&std::fs::read_to_string(mnt.base.join("policy.toml")).unwrap(), &[]).ok();
    assert_eq!(mnt.sh(&format!("rm db/*.log; {START}")).ok(), "LOCK meta");
    assert!(mnt.log().contains("db/1.log stays deleted, because it was deleted again"));
    assert_eq!(mnt.paths("unsafe"), ["db/1.log", "db/2.log"], "an incident heals whole, or not");
    wait_for("the start's alarm", || mnt.sh("jq -r .event $BASE/alarms").stdout.contains("start"));
}

#[test]
fn a_heal_that_is_undone_stays_undone() {
    let mnt = guarded("");
    let script = format!("rm db/1.log; walguard check . --heal >&2; walguard undo . >&2; {START}");
    assert_eq!(mnt.sh(&script).ok(), "2.log LOCK meta");
}

#[test]
fn a_refused_daemon_writes_nothing_even_if_it_goes_on_until_an_operator_has_decided() {
    let mnt = guarded("otherwise = 'refuse'");
    mnt.sh(&format!("rm db/1.log; {START}; rm db/2.log; echo since > db/meta")).ok();
    let tree = || mnt.sh("find . -printf '%p %s %C@\\n'").ok();
    let before = tree();
    let stubborn = r#"perl -e 'open L, "<db/LOCK" or print "$!"; open F, ">db/new"; open M, ">db/meta";
        mkdir "x"; unlink "other"; rename "db", "old"; truncate "db/1.log", 0'"#;
    mnt.sh(stubborn).says("not permitted");
    assert_eq!(tree(), before);
    assert!(mnt.log().contains("is refused its start"));
    mnt.do_as_check_says("walguard dismiss");
    assert_eq!(mnt.sh(START).ok(), "1.log LOCK meta");
}

#[test]
fn check_heals_what_is_safe_with_nothing_mounted_and_says_why_not_the_rest() {
    let mnt = TestMount::guarded(LOGS);
    mnt.sh("touch 1.log 2.log; rm 1.log; echo since > db; rm 2.log").ok();
    mnt.unmount();
    mnt.wg("check", &["--heal"])
        .exits(1)
        .says("put back 1 entry")
        .says("not healed: a restore would be overtaken");
    assert_eq!(mnt.sh("ls | xargs").ok(), "2.log db");
}

#[test]
fn a_start_setting_with_no_start_to_act_on_is_an_error() {
    let mnt = TestMount::new();
    mnt.try_mount("[start]\notherwise = 'refuse'", &[]).exits(2).says("needs `when`");
    mnt.try_mount("[start]\nwhen = 'L'\notherwise = 'refus'", &[]).exits(2).says("refuse");
}

#[test]
fn an_accident_of_several_steps_is_healed_whole() {
    for accident in ["truncate -s 0 1.log; truncate -s 0 2.log", "truncate -s 0 1.log; rm *.log"] {
        let mnt = guarded("");
        assert_eq!(
            mnt.sh(&format!("cd db; {accident}; cat LOCK 1.log 2.log")).ok(),
            "1\n2",
            "{accident}"
        );
    }
}

#[test]
fn a_heal_keeps_new_settings_and_is_not_undone_once_the_daemon_has_gone_on() {
    let mnt = guarded("[restore]\ndisregard = '**/meta'");
    mnt.sh(&format!(
        "rm db/{{1.log,meta}}; echo new > db/meta; {START}; sleep 0.02; echo 3 >> db/1.log"
    ))
    .ok();
    mnt.wg("undo", &[]).exits(1).says("that was a heal");
    assert_eq!(mnt.sh("cat db/meta db/1.log").ok(), "new\n1\n3");
}
