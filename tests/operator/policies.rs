//! Mistakes in a policy, and the policy that a mount gets when none is named.

use std::fs;
use std::process::Command;

use crate::support::*;

const RULE: &str = "[[lease]]\nname = 'mine'\n";

fn check(mnt: &TestMount, policy: &str) -> Run {
    mnt.set_policy(policy);
    run(Command::new(WALGUARD).args(["policy", "check"]).arg(mnt.base.join("policy.toml")))
}

fn mount_plainly(mnt: &TestMount) -> Run {
    mnt.sh("cd /; walguard mount $DIR --log $BASE/guard.log")
}

#[test]
fn a_mistake_is_named_by_policy_check_mount_and_reload() {
    let (idle, live) = (TestMount::new(), TestMount::guarded(""));
    for (policy, why) in [
        (format!("{RULE}covers = 'wal/'"), "write `wal/**`"),
        (format!("{RULE}covers = '*'\nmoves_to = ['a/*', 'done/']"), "write `done/**`"),
        (format!("{RULE}covers = '*.log, *.{{a,b}}'"), r#"["*.log", "*.{a,b}"]"#),
        (format!("{RULE}covers = '*'\nexcept_by = 'rm,mv'"), r#"["rm", "mv"]"#),
        (format!("{RULE}covers = '*.log '"), "the space round"),
        ("quarantine.ignore = '*.tmp;*.pid'".into(), r#"["*.tmp", "*.pid"]"#),
        ("quarantine.keep_routine = '1,500s'".into(), "the comma"),
        ("quarantine.keep_routine = '8d'".into(), "above keep_unsafe"),
        ("profile = 'barman'\nquarantine.keep_unsafe = '2d'".into(), "3d unless you set it"),
        ("on_alarm = ['/no/such/pager']".into(), "`/no/such/pager` is absent"),
        ("on_alarm = ['logger --tag x']".into(), "a string of its own"),
    ] {
        check(&idle, &policy).exits(2).says("policy.toml").says(why);
        idle.try_mount(&policy, &[]).exits(2).says(why);
        live.set_policy(&policy);
        live.wg("reload", &[]).exits(2).says(why);
    }
    for meant in [r"covers = ['a\,b', '[,;]', '{a,b}']", "covers = 'wal/'\ntype = 'dir'"] {
        check(&idle, &format!("{RULE}{meant}")).ok();
    }
}

#[test]
fn a_saved_policy_opens_whatever_its_mistakes() {
    let mnt = TestMount::guarded("");
    mnt.unmount();
    let saved =
        format!("on_alarm = ['gone']\nquarantine.keep_routine = '9d'\n{RULE}covers = 'a,b/'");
    fs::write(mnt.path(".quarantine/policy.toml"), saved).unwrap();
    mnt.wg("check", &[]).ok();
    mount_plainly(&mnt).ok();
    mnt.kill_worker();
    mnt.wg("upgrade", &[]).ok();
    assert_eq!(mnt.status()["on_alarm"], "gone");
}

#[test]
fn a_profile_goes_by_the_names_that_people_use() {
    let mnt = TestMount::new();
    for (name, real) in [("pg", "postgres"), ("PostgreSQL", "postgres"), ("mariadb", "mysql")] {
        check(&mnt, &format!("profile = '{name}'")).exits(0).says(&format!("profile {real},"));
    }
    mnt.sh("diff <(walguard policy show valkey) <(walguard policy show redis)").ok();
    mnt.try_mount("", &["--profile", "valkey"]).ok();
    mnt.kill_worker();
    assert_eq!(mnt.status()["profile"], "redis");
}

#[test]
fn with_no_profile_named_the_files_decide_and_generic_is_the_last_resort() {
    for (files, profile, why) in [
        ("touch meta.properties", "kafka", "auto is kafka"),
        ("touch notes", "generic", "since none is named and no file"),
        ("touch meta.properties ibdata1 ib_logfile0", "generic", "each daemon's own directory"),
    ] {
        let mnt = TestMount::new();
        mnt.sh(files).ok();
        mount_plainly(&mnt).exits(0).says(why).says(&format!("with profile {profile}"));
    }
}

#[test]
fn a_plain_mount_takes_the_last_policy_and_can_reload_its_file() {
    let mnt = TestMount::guarded("profile = 'redis'\nmode = 'observe'");
    mnt.unmount();
    mount_plainly(&mnt).exits(0).says("last had").says("profile redis in observe mode");
    mnt.set_policy("[start]\notherwise = 'refuse'");
    mnt.wg("reload", &[]).exits(0).says("profile redis").says("enforce mode");
    mnt.unmount();
    mnt.try_mount("", &[]).exits(0).says("profile redis");
}

#[test]
fn root_takes_no_saved_policy_that_another_user_could_have_written() {
    let mnt = TestMount::guarded("mode = 'observe'");
    mnt.unmount();
    mnt.sh("chown -R nobody .").ok();
    mount_plainly(&mnt).exits(0).says("was another user's").says("enforce mode");
}

#[test]
fn commands_work_through_a_symlink_to_dir() {
    let mnt = TestMount::guarded("");
    mnt.sh("ln -s data $BASE/link; mkdir wal; echo 1 >wal/1; rm wal/1").ok();
    let look = "cd $BASE; walguard check link; walguard why link/wal/1
        for dir in link link/ $BASE/link data; do
            for path in wal $BASE/link/wal/1 $BASE/data/wal/1; do
                test $(walguard list $dir $path --json | jq length) = 1
            done
        done";
    mnt.sh(look).ok();
    mnt.sh("cd $BASE; walguard status link; walguard log link; walguard unmount link").ok();
    mnt.sh(look).ok();
    assert_eq!(mnt.sh("walguard restore . $BASE/link/wal >&2; cat wal/1").ok(), "1");
}
