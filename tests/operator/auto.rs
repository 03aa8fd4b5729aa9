//! Picking a profile by the files.

use crate::support::*;

const AUTO: &str = "profile = 'auto'";
const ETCD: &str = "mkdir -p member/{wal,snap}; touch member/snap/db member/wal/0000000000000000-0000000000000000.wal";
const KAFKA: &str = "touch meta.properties";

#[test]
fn auto_says_what_it_has_picked_and_doctor_agrees() {
    for (files, profile) in [
        (ETCD, "etcd"),
        (KAFKA, "kafka"),
        ("touch ibdata1 ib_logfile0; sqlite3 own.db 'create table t(a)'", "mysql"),
        ("touch mysql-bin.000001 mysql-bin.index", "mysql"),
        ("sqlite3 app.db 'create table t(a)'", "sqlite"),
    ] {
        let mnt = TestMount::new();
        mnt.sh(files).ok();
        mnt.wg("doctor", &[]).says(&format!("calls for the {profile} profile"));
        mnt.try_mount(AUTO, &[]).exits(0).says(&format!("with profile {profile}"));
        mnt.kill_worker();
        mnt.wg("doctor", &[]).says(&format!("{profile} suits these files"));
    }
}

#[test]
fn auto_refuses_when_it_is_unsure_and_changes_nothing() {
    for (files, why) in [
        ("echo text >notes.db".into(), "name a profile, such as any-daemon"),
        (format!("{ETCD}; {KAFKA}"), "guard each daemon's own directory"),
        (format!("mkdir logs; cd logs; {KAFKA}"), "data/logs with it instead"),
    ] {
        let mnt = TestMount::new();
        mnt.sh(&files).ok();
        mnt.try_mount(AUTO, &[]).exits(2).says(why);
        assert!(!mnt.path(".quarantine").exists());
    }
}

#[test]
fn auto_keeps_its_pick_when_an_accident_has_taken_the_signs() {
    let mnt = TestMount::new();
    mnt.sh(KAFKA).ok();
    mnt.mount(&format!("{AUTO}\n{REFUSE}"));
    mnt.sh("rm meta.properties; walguard reload . | grep 'profile kafka'").ok();
    mnt.unmount();
    mnt.mount(AUTO);
    assert_eq!(mnt.status()["profile"], "kafka");
}

#[test]
fn a_profile_whose_rules_match_nothing_is_not_called_suitable() {
    let mnt = TestMount::new();
    mnt.sh(&format!("mkdir logs; cd logs; {KAFKA}")).ok();
    mnt.try_mount("profile = 'kafka'", &[]).exits(0).says("whose rules match nothing");
    mnt.wg("doctor", &[]).exits(1).says("whose rules match nothing");
}

#[test]
fn the_advice_for_an_unmounted_directory_brings_its_profile_back() {
    let mnt = TestMount::new();
    mnt.sh(KAFKA).ok();
    mnt.mount(AUTO);
    mnt.unmount();
    let advice = mnt
        .wg("check", &["--require-mounted"])
        .exits(1)
        .stdout
        .split('`')
        .nth(1)
        .unwrap()
        .to_owned();
    mnt.sh(&format!("cd /; {advice} --log $BASE/guard.log")).ok();
    assert_eq!(mnt.status()["profile"], "kafka");
}
