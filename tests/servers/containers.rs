//! The page on containers, as it is written, under crun.

use crate::operator::manual::commands_under;
use crate::support::*;

/// With state of its own, and without the machine's cgroups, of which crun supports only some layouts.
const CRUN: &str = r#"#!/bin/sh
exec unshare --mount --propagation unchanged sh -ec '
    mount --make-rprivate /sys; mount -t tmpfs none /sys/fs/cgroup
    exec /usr/bin/crun --root $BASE/state --cgroup-manager disabled "$@"' crun "$@""#;

#[track_caller]
fn follow(mnt: &TestMount, heading: &str) -> Run {
    let commands = commands_under("containers.md", heading);
    sh(mnt, &commands)
}

#[track_caller]
fn sh(mnt: &TestMount, script: &str) -> Run {
    let variables =
        "cd $BASE; VOLUME=$BASE/volumes/db; BUNDLES=$BASE/bundles; PATH=$BASE/bin:$PATH";
    run_within(3 * PATIENCE, &mut mnt.shell(&format!("{variables}\n{script}")))
}

/// Ends the containers, also when the test fails.
struct Host(TestMount);

impl Host {
    fn new() -> Self {
        let mnt = TestMount::new();
        mnt.sh("mkdir -p $BASE/volumes/db").ok();
        mnt.sh(&format!("mkdir $BASE/bin; cat >$BASE/bin/crun <<'EOF'\n{CRUN}\nEOF")).ok();
        mnt.sh("chmod +x $BASE/bin/crun").ok();
        mnt.sh("install $(type -P walguard) $BASE/bin").ok();
        Self(mnt)
    }

    fn sql(&self, statement: &str) -> Run {
        sh(&self.0, &format!("crun exec db psql -h /tmp -U postgres -XqAt -c '{statement}'"))
    }

    fn await_start(&self) {
        wait_for("PostgreSQL", || self.sql("select 1").code == 0);
    }

    fn assert_quiet_and_healed(&self) {
        self.await_start();
        self.sql("create table log (n int)").ok();
        for _ in 0..4 {
            self.sql("insert into log select generate_series(1, 1000); select pg_switch_wal(); checkpoint").ok();
        }
        self.sql("insert into log select generate_series(1, 1000)").ok();
        let status = sh(&self.0, "walguard status $VOLUME --json").exits(0).json();
        assert!(
            status["verdicts"].as_array().unwrap().iter().all(|count| count["verdict"] != "unsafe")
        );
        sh(
            &self.0,
            "crun delete --force db; rm $VOLUME/data/pg_wal/0*; not walguard check $VOLUME",
        )
        .ok();
        follow(&self.0, "Start the daemon").ok();
        self.await_start();
        assert_eq!(self.sql("select count(*) from log").ok(), "5000");
        sh(&self.0, "walguard check $VOLUME --require-enforcing").ok();
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        sh(&self.0, "crun delete --force db || true; crun delete --force guard || true");
    }
}

#[test]
fn postgres_in_a_container_is_quiet_and_healed_under_a_guard_on_the_host() {
    let host = Host::new();
    for heading in ["The example", "A guard on the host", "Start the daemon"] {
        follow(&host.0, heading).ok();
    }
    host.assert_quiet_and_healed();
}

#[test]
fn postgres_in_a_container_is_quiet_and_healed_under_a_guard_in_another() {
    let host = Host::new();
    for heading in ["The example", "A guard in a container", "Start the daemon"] {
        follow(&host.0, heading).ok();
    }
    host.assert_quiet_and_healed();

    let status = "walguard status $VOLUME --json";
    sh(&host.0, &format!("kill -9 $({status} | jq '.supervisor_pid, .worker_pid')")).ok();
    wait_for("a dead mount", || sh(&host.0, status).stderr.contains("is dead"));
    sh(&host.0, "crun delete --force guard; crun run --detach --bundle $BUNDLES/guard guard").ok();
    wait_for("the next guard", || sh(&host.0, status).code == 0);
    sh(&host.0, "crun delete --force db").ok();
    follow(&host.0, "Start the daemon").ok();
    host.await_start();
    assert_eq!(host.sql("select count(*) from log").ok(), "5000");
}
