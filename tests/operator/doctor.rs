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
fn complaints(bed: &Bed, check: &str) -> String {
    let findings = findings(&bed.wg("doctor", &["--json"]));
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
fn assert_finds(bed: &Bed, check: &str, level: &str, text: &str) {
    let found = complaints(bed, check);
    assert!(
        found.starts_with(level) && found.contains(text),
        "no {level} with {text:?} in {found:?}"
    );
}

#[test]
fn doctor_passes_a_healthy_directory_and_changes_nothing() {
    let bed = Bed::new();
    bed.wg("doctor", &[]).exits(0).says("no problems");
    assert_eq!(bed.sh("ls -A").ok(), "");
    bed.mount("");
    let _daemon = Holder::open(&bed.path("log"));
    bed.wg("doctor", &[])
        .exits(0)
        .says("serving, in enforce mode")
        .says("none holds the real files");
}

#[test]
fn doctor_names_a_process_that_goes_round_the_mount() {
    let bed = Bed::new();
    let daemon = Holder::open(&bed.path("log"));
    let named = format!("pid {} (perl)", daemon.pid());
    assert_finds(&bed, "processes", "note", &named);
    bed.try_mount("", &["--force"]).ok();
    assert_finds(&bed, "processes", "problem", &named);
    daemon.close();
    assert_eq!(complaints(&bed, "processes"), "");
}

#[test]
fn doctor_names_only_the_symlinks_that_leave() {
    let bed = Bed::guarded("");
    bed.sh("mkdir a; ln -s ../b a/up; ln -s $DIR/a full; ln -s ../data/a round").ok();
    assert_eq!(complaints(&bed, "symlinks"), "");
    bed.sh("ln -s ../../elsewhere a/out").ok();
    assert_finds(&bed, "symlinks", "problem", ":\n  a/out -> ../../elsewhere;");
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
        let bed = Bed::guarded("");
        bed.write(file, "");
        assert_finds(&bed, "profile", "problem", &format!("profile = \"{profile}\""));
    }
    let bed = Bed::guarded("profile = 'rocksdb'");
    bed.write("OPTIONS-000007", "");
    assert_eq!(complaints(&bed, "profile"), "");
}

#[test]
fn doctor_finds_syncfs_where_postgres_would() {
    let bed = Bed::guarded("");
    bed.sh(r#"mkdir -p archive_status $BASE/etc/conf.d; cd $BASE
        echo "postgres \"-c\" \"config_file=$BASE/etc/main.conf\"" >postmaster.opts
        printf " #recovery_init_sync_method = syncfs\ninclude_dir 'conf.d'\n" >etc/main.conf"#)
        .ok();
    assert_eq!(complaints(&bed, "syncfs"), "");
    bed.sh("echo 'recovery_init_sync_method=syncfs # fast' >$BASE/etc/conf.d/tuning.conf").ok();
    assert_finds(&bed, "syncfs", "problem", "conf.d/tuning.conf");
    bed.sh("echo \"recovery_init_sync_method = 'fsync'\" >$BASE/postgresql.auto.conf").ok();
    assert_eq!(complaints(&bed, "syncfs"), "");
}

#[test]
fn doctor_puts_no_file_back_by_looking_for_it() {
    let bed = Bed::guarded(
        "[[lease]]\nname = 'all'\nkind = 'recovery'\ncovers = '*'\nrestore_on_lookup = true",
    );
    bed.sh(
        "mkdir pg_wal; touch postgresql.conf target; ln -s target link; rm postgresql.conf target",
    )
    .ok();
    assert_finds(&bed, "guard", "problem", "walguard check");
    assert_eq!(bed.paths("unsafe"), ["postgresql.conf", "target"]);
}

#[test]
fn doctor_stops_early_in_a_huge_tree_and_says_so() {
    let bed = Bed::new();
    bed.sh("mount -t tmpfs tmpfs $DIR; cd $DIR; seq 20001 | xargs touch").ok();
    assert_finds(&bed, "symlinks", "note", "names were examined");
}

#[test]
fn doctor_reports_a_nearly_full_disk_and_a_mount_below() {
    let bed = Bed::new();
    bed.sh("mount -t tmpfs -o size=1M tmpfs $DIR; cd $DIR; head -c 1000K /dev/zero >filler
            mkdir below; mount -t tmpfs tmpfs below")
        .ok();
    assert_finds(&bed, "space", "problem", "24.0 KiB free");
    assert_finds(&bed, "filesystem", "problem", "data/below");
}

#[test]
fn doctor_reports_missing_privileges() {
    let bed = Bed::new();
    bed.sh("cd /; setpriv --bounding-set -sys_admin walguard doctor $DIR")
        .exits(1)
        .says("lacks CAP_SYS_ADMIN");
    run(as_user("nobody", bed.install_binary()).arg("doctor").arg(&bed.dir))
        .says("fix: mount as root");
}

#[test]
fn doctor_reports_a_lost_supervisor_and_then_a_dead_guard() {
    let bed = Bed::guarded("");
    signal(bed.status()["supervisor_pid"].as_u64().unwrap() as u32, Signal::KILL);
    wait_for("the worker to notice", || bed.status()["supervisor_pid"].is_null());
    assert!(complaints(&bed, "kernel").contains("problem: a crash of the worker"));
    signal(bed.worker_pid(), Signal::KILL);
    wait_for("a dead mount", || bed.wg("status", &[]).stderr.contains("is dead"));
    assert_finds(&bed, "guard", "problem", "walguard mount");
    bed.wg("unmount", &["--if-dead"]).ok();
}
