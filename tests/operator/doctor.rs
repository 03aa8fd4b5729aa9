use rustix::process::Signal;
use serde_json::Value;

use crate::support::*;

fn findings(doctor: &Run) -> Vec<Value> {
    let findings = doctor.json()["findings"].as_array().unwrap().clone();
    assert!(findings.iter().all(|each| each["level"] == "ok" || each["fix"].is_string()));
    doctor.exits(findings.iter().any(|each| each["level"] == "problem").into());
    findings
}

/// What a check has to complain of, as lines of "level: found; fix".
fn complaints(mnt: &TestMount, check: &str) -> String {
    let findings = findings(&mnt.wg("doctor", &["--json"]));
    let line = |each: &Value| {
        let [level, found, fix] = ["level", "found", "fix"].map(|key| each[key].as_str().unwrap());
        format!("{level}: {found}; {fix}\n")
    };
    findings
        .iter()
        .filter(|each| each["check"] == check && each["level"] != "ok")
        .map(line)
        .collect()
}

#[track_caller]
fn assert_finds(mnt: &TestMount, check: &str, level: &str, text: &str) {
    let found = complaints(mnt, check);
    assert!(
        found.starts_with(level) && found.contains(text),
        "no {level} with {text:?} in {found:?}"
    );
}

#[test]
fn doctor_passes_a_healthy_directory_and_changes_nothing() {
    let mnt = TestMount::new();
    mnt.wg("doctor", &[]).exits(0).says("no problems");
    assert_eq!(mnt.sh("ls -A").ok(), "");
    mnt.mount("");
    let _daemon = Holder::open(&mnt.path("log"));
    mnt.wg("doctor", &[])
        .exits(0)
        .says("serving, in enforce mode")
        .says("none holds the real files");
}

#[test]
fn doctor_names_a_process_that_goes_round_the_mount() {
    let mnt = TestMount::new();
    let daemon = Holder::open(&mnt.path("log"));
    let named = format!("pid {} (perl)", daemon.pid());
    assert_finds(&mnt, "processes", "note", &named);
    mnt.try_mount("", &["--force"]).ok();
    assert_finds(&mnt, "processes", "problem", &named);
    daemon.close();
    assert_eq!(complaints(&mnt, "processes"), "");
}

#[test]
fn doctor_names_only_the_symlinks_that_leave() {
    let mnt = TestMount::guarded("");
    mnt.sh("mkdir a; ln -s ../b a/up; ln -s $DIR/a full; ln -s ../data/a round").ok();
    assert_eq!(complaints(&mnt, "symlinks"), "");
    mnt.sh("ln -s ../../elsewhere a/out").ok();
    assert_finds(&mnt, "symlinks", "problem", ":\n  a/out -> ../../elsewhere;");
}

#[test]
fn doctor_knows_each_daemon_by_its_files() {
    for (profile, file) in [
        ("postgres", "archive_status/000000010000000000000001.done"),
        ("postgres-archive", "000000010000000000000001.gz"),
        ("etcd", "member/wal/0000000000000000-0000000000000000.wal"),
        ("zookeeper", "version-2/log.1"),
        ("redis", "appendonlydir/appendonly.aof.manifest"),
        ("rocksdb", "OPTIONS-000007"),
        ("hbase", "hbase.version"),
        ("accumulo", "instance_id/0a1b"),
    ] {
        let mnt = TestMount::guarded("");
        mnt.write(file, "");
        assert_finds(&mnt, "profile", "problem", &format!("profile = \"{profile}\""));
    }
    let mnt = TestMount::guarded("profile = 'rocksdb'");
    mnt.write("OPTIONS-000007", "");
    assert_eq!(complaints(&mnt, "profile"), "");
}

#[test]
fn doctor_finds_syncfs_where_postgres_would() {
    let mnt = TestMount::new();
    mnt.arm("mount.block", "EIO");
    mnt.mount("");
    assert!(complaints(&mnt, "kernel").contains("`sync -f` report success and flush nothing"));
    mnt.sh(r#"mkdir -p archive_status $BASE/etc/conf.d; cd $BASE
        echo "postgres \"-c\" \"config_file=$BASE/etc/main.conf\"" >postmaster.opts
        printf " #recovery_init_sync_method = syncfs\ninclude_dir 'conf.d'\n" >etc/main.conf"#)
        .ok();
    assert_eq!(complaints(&mnt, "syncfs"), "");
    mnt.sh("echo 'recovery_init_sync_method=syncfs # fast' >$BASE/etc/conf.d/tuning.conf").ok();
    assert_finds(&mnt, "syncfs", "problem", "conf.d/tuning.conf");
    mnt.sh("echo \"recovery_init_sync_method = 'fsync'\" >$BASE/postgresql.auto.conf").ok();
    assert_eq!(complaints(&mnt, "syncfs"), "");
}

#[test]
fn doctor_suggests_open_datasync_only_with_passthrough_and_until_a_method_is_chosen() {
    let mnt = TestMount::guarded("");
    mnt.sh("mkdir archive_status; touch $BASE/postgresql.conf").ok();
    assert_finds(&mnt, "commits", "note", "wal_sync_method = open_datasync");
    for setting in ["wal_sync_method = fdatasync", "fsync = off"] {
        mnt.sh(&format!("echo '{setting}' >$BASE/postgresql.conf")).ok();
        assert_eq!(complaints(&mnt, "commits"), "");
    }
    mnt.unmount();
    mnt.sh(": >$BASE/postgresql.conf").ok();
    mnt.try_mount("", &["--no-passthrough"]).ok();
    assert_eq!(complaints(&mnt, "commits"), "");
}

#[test]
fn doctor_puts_no_file_back_by_looking_for_it() {
    let mnt = TestMount::guarded(
        "[[lease]]\nname = 'all'\nkind = 'recovery'\ncovers = '*'\nrestore_on_lookup = true",
    );
    mnt.sh(
        "mkdir pg_wal; touch postgresql.conf target; ln -s target link; rm postgresql.conf target",
    )
    .ok();
    assert_finds(&mnt, "guard", "problem", "walguard check");
    assert_eq!(mnt.paths("unsafe"), ["postgresql.conf", "target"]);
}

#[test]
fn doctor_stops_early_in_a_huge_tree_and_says_so() {
    let mnt = TestMount::new();
    mnt.sh("mount -t tmpfs tmpfs $DIR; cd $DIR; seq 20001 | xargs touch").ok();
    assert_finds(&mnt, "symlinks", "note", "names were examined");
}

#[test]
fn doctor_reports_a_nearly_full_disk_and_a_mount_below() {
    let mnt = TestMount::new();
    mnt.sh("mount -t tmpfs -o size=1M tmpfs $DIR; cd $DIR; head -c 1000K /dev/zero >filler
            mkdir below; mount -t tmpfs tmpfs below")
        .ok();
    assert_finds(&mnt, "space", "problem", "24.0 KiB free");
    assert_finds(&mnt, "filesystem", "problem", "data/below");
}

#[test]
fn doctor_reports_missing_privileges() {
    let mnt = TestMount::new();
    mnt.sh("cd /; setpriv --bounding-set -sys_admin walguard doctor $DIR")
        .exits(1)
        .says("lacks CAP_SYS_ADMIN");
    run(as_user("nobody", mnt.install_binary()).arg("doctor").arg(&mnt.dir))
        .says("fix: mount as root");
}

#[test]
fn doctor_reports_a_lost_supervisor_and_then_a_dead_guard() {
    let mnt = TestMount::guarded("");
    signal(mnt.status()["supervisor_pid"].as_u64().unwrap() as u32, Signal::KILL);
    wait_for("the worker to notice", || mnt.status()["supervisor_pid"].is_null());
    assert!(complaints(&mnt, "kernel").contains("problem: a crash of the worker"));
    signal(mnt.worker_pid(), Signal::KILL);
    wait_for("a dead mount", || mnt.wg("status", &[]).stderr.contains("is dead"));
    assert_finds(&mnt, "guard", "problem", "walguard mount");
    mnt.wg("unmount", &["--if-dead"]).ok();
}
