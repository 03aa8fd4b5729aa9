//! A mount that never answers holds up no command that was not given it.

use crate::operator::server::Server;
use crate::support::*;

/// Each command waits a moment for the mount, so they run side by side.
fn run_all<const N: usize>(server: &Server, commands: [&str; N]) -> [Run; N] {
    let start = |command| Background::start(&mut server.shell(&format!("walguard {command}")));
    commands.map(start).map(Background::wait)
}

#[test]
fn a_directory_that_should_be_guarded_on_a_hung_mount_is_reported_with_the_others() {
    let server = Server::with_package();
    server
        .sh("mkdir /srv/far /srv/new; touch /srv/new/meta.properties; walguard mount $DIR
             echo 'walguard /srv/far/wal fuse.walguard nofail' >/etc/fstab
             exec 3<>/dev/fuse; sleep infinity &
             mount -ci -t fuse -o fd=3,rootmode=40000,user_id=0,group_id=0 nobody /srv/far")
        .ok();
    let auto = "mount /srv/new --profile auto";
    let [status, check, doctor, metrics, one, auto] =
        run_all(&server, ["status", "check", "doctor", "metrics", "doctor $DIR", auto]);
    for run in [status, check, doctor] {
        run.exits(1).says("the mount at /srv/far does not answer").says("== /srv/app-1/wal");
    }
    metrics.exits(0).says("app-1/wal\"} 1").says("far/wal\"} 0");
    one.exits(0).says("no problems");
    auto.exits(0).says("with profile kafka");
}

#[test]
fn protect_finds_its_daemon_beside_services_that_use_a_hung_mount() {
    let server = Server::with_package();
    // For a dry run, systemd need only say that each unit runs, and /proc which unit a process is in.
    server
        .sh(r#"mkdir -p /run/systemd/system /srv/far /srv/pg; walguard mount /srv/far; mkdir /srv/far/in
            echo '#!/bin/sh
                case $5 in LoadState) echo loaded;; ActiveState) echo active;; Id) echo $7;; esac' >/usr/local/sbin/systemctl
            service() {
                (cd $2; exec 3>>$3; echo 0::/$1.service >/run/$1; mount --bind /run/$1 /proc/$BASHPID/cgroup
                 sleep infinity & mount --bind /run/$1 /proc/$!/cgroup)
            }
            ln -s /srv/far/in /srv/pg/pg_wal; echo 15 >/srv/pg/PG_VERSION
            service app $DIR current.log; service reader /srv/far/in log; service pg /srv/pg log
            kill -STOP $(walguard status /srv/far --json | jq '.supervisor_pid, .worker_pid')"#)
        .ok();
    for run in run_all(&server, ["protect $DIR --dry-run", "protect app.service --dry-run"]) {
        run.exits(0).says("stop app.service").says("`rsync -x` and the like leave out");
    }
}
