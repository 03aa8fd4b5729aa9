//! Mount and pid namespaces. Each test has a server to itself, so that its copies are of no other mount.

use crate::operator::server::Server;
use crate::support::*;

/// Runs `setup` in a new mount namespace, which then stays. Its pid is in `$BASE/pid`.
fn unshare(server: &Server, setup: &str) -> Background {
    let script = format!(
        "rm -f $BASE/pid; exec unshare -m sh -ec '{setup}; echo $$ >$BASE/pid; exec sleep infinity'"
    );
    server.sh("rm -f $BASE/pid").ok();
    let holder = Background::start(&mut server.shell(&script));
    wait_for("the namespace", || server.sh("test -s $BASE/pid").code == 0);
    holder
}

#[test]
fn an_idle_copy_of_the_mount_holds_up_no_remount() {
    let server = Server::with_package();
    server.sh("walguard mount $DIR").ok();
    for unmount in ["walguard unmount $DIR", "umount $DIR"] {
        let _copy = unshare(&server, "true");
        let remount = server.sh(&format!("{unmount}; walguard mount $DIR"));
        assert!(!remount.exits(0).stderr.contains("still running"), "{remount:#?}");
    }
}

#[test]
fn a_copy_that_is_in_use_is_named_with_the_way_out() {
    let server = Server::with_package();
    for setup in
        ["exec 3>$DIR/log", "mount -t tmpfs tmpfs /mnt; mkdir /mnt/wal; mount --bind $DIR /mnt/wal"]
    {
        server.sh("walguard mount $DIR").ok();
        let _copy = unshare(&server, setup);
        let holder = format!("pid {} (sleep)", server.sh("cat $BASE/pid").ok());
        server.sh("walguard unmount $DIR").exits(0).says(&holder);
        server.sh("walguard mount $DIR").exits(1).says(&holder).says("stop those processes");
        server
            .sh("kill $(cat $BASE/pid); sleep 0.2; walguard mount $DIR; walguard unmount $DIR")
            .ok();
    }
}

#[test]
fn a_worker_that_was_left_for_a_copy_in_use_ends_beside_an_idle_one() {
    let server = Server::with_package();
    server.sh("walguard mount $DIR").ok();
    let _idle = unshare(&server, "true");
    let _busy = unshare(&server, "exec 3>$DIR/log");
    server.sh("guard=$(walguard status $DIR --json | jq .supervisor_pid); kill $guard; tail --pid $guard -f /dev/null").ok();
    server.sh("kill $(cat $BASE/pid)").ok();
    wait_for("a mount to succeed", || server.sh("walguard mount $DIR").code == 0);
}

#[test]
fn a_container_that_was_given_the_directory_first_is_named() {
    let server = Server::with_package();
    let _container = unshare(&server, "mount --bind $DIR /mnt");
    let holder = format!("pid {} (sleep) has it at /mnt", server.sh("cat $BASE/pid").ok());
    server.sh("walguard doctor $DIR").exits(0).says(&holder);
    server.sh("walguard mount $DIR").exits(1).says(&holder);
    server.sh("walguard mount $DIR --force").exits(0).says(&holder);
    server.sh("walguard doctor $DIR").exits(1).says(&holder);
    server.sh("kill $(cat $BASE/pid); sleep 0.2; walguard doctor $DIR").ok();
}

#[test]
fn a_guard_in_a_pid_namespace_is_warned_of_and_one_with_the_wrong_proc_is_refused() {
    let server = Server::with_package();
    server.sh("unshare --pid --fork walguard mount $DIR").exits(1).says("--mount-proc");
    server.sh("walguard mount $DIR").exits(0).says("--pid=host");
    server.sh("walguard doctor $DIR").exits(0).says("--pid=host");
}
