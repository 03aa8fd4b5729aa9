//! What cannot be done is refused with its cause and the way out, and loses nothing.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use crate::support::*;

/// A directory with one file, for a refusal to leave exactly as it is.
fn refused(attempt: impl FnOnce(&TestMount) -> Run, cause: &str, way_out: &str) {
    let mnt = TestMount::new();
    mnt.write("sub/file", "kept");
    attempt(&mnt).exits(1).says(cause).says(way_out);
    assert_eq!(mnt.sh("ls -A; cat sub/file; ! findmnt $DIR").ok(), "sub\nkept");
}

#[test]
fn a_missing_directory_is_refused() {
    refused(
        |mnt| mnt.sh("walguard mount $BASE/typo"),
        "typo: it does not exist",
        "make the directory",
    );
}

#[test]
fn a_machine_without_the_device_is_refused() {
    let script = "cd /; unshare -m sh -c 'mount -t tmpfs tmpfs /dev; walguard mount $DIR'";
    refused(|mnt| mnt.sh(script), "cannot open /dev/fuse", "modprobe fuse");
}

#[test]
fn a_filesystem_below_is_refused() {
    let attempt = |mnt: &TestMount| {
        mnt.sh("mount -t tmpfs tmpfs sub").ok();
        let outcome = mnt.try_mount("", &[]);
        mnt.sh("umount sub").ok();
        outcome
    };
    refused(attempt, "another filesystem (tmpfs) is mounted at", "unmount it");
}

#[test]
fn a_quarantine_on_another_filesystem_is_refused() {
    let attempt = |mnt: &TestMount| {
        mnt.sh("mkdir $BASE/other; mount -t tmpfs tmpfs $BASE/other").ok();
        mnt.try_mount(&format!("[quarantine]\ndir = '{}/other/q'", mnt.base.display()), &[])
    };
    refused(attempt, "is on another filesystem", "on the same filesystem");
}

#[test]
fn a_process_already_inside_is_named_unless_forced() {
    refused(|mnt| mnt.sh("cd sub; walguard mount $DIR; exit"), "(bash) holds", "--force");
    let mnt = TestMount::new();
    let daemon = Holder::open(&mnt.path("log"));
    mnt.try_mount("", &[]).exits(1).says(&format!("pid {} (perl)", daemon.pid()));
    mnt.try_mount("", &["--force"]).ok();
}

#[test]
fn a_process_that_only_passes_through_does_not_stop_a_mount() {
    let mnt = TestMount::new();
    mnt.sh("sleep 0.5 & cd /; walguard mount $DIR --log $BASE/log; walguard unmount $DIR").ok();
}

#[test]
fn a_second_mount_and_a_busy_unmount_leave_the_guard_serving() {
    let mnt = TestMount::guarded("");
    let mut daemon = Holder::open(&mnt.path("log"));
    mnt.try_mount("", &[]).exits(1).says("already mounted").says("walguard unmount");
    mnt.wg("unmount", &[]).exits(1).says("in use").says(&format!("pid {}", daemon.pid()));
    daemon.append("still served");
    daemon.close();
    mnt.unmount();
    assert_eq!(mnt.read("log"), "still served\n");
    mnt.wg("unmount", &[]).exits(1).says("not mounted");
    mnt.wg("check", &["--require-mounted"]).exits(1).says("not mounted");
}

#[test]
fn only_root_and_the_owner_may_use_the_control_socket() {
    let mnt = TestMount::guarded("");
    mnt.sh("chown daemon .; echo x > f; rm f").ok();
    let binary = mnt.install_binary();
    let ask = |user: &str, arguments: &[&str]| {
        run(as_user(user, &binary).arg(arguments[0]).arg(&mnt.dir).args(&arguments[1..]))
    };
    ask("nobody", &["purge", "--all"]).exits(1).says("only root and the directory's owner");
    ask("nobody", &["list"]).exits(1);
    ask("daemon", &["upgrade"]).exits(1).says("only root");
    ask("daemon", &["restore", "f"]).ok();
    mnt.lease("f");
    mnt.sh("rm f").ok();
    mnt.unmount();
    ask("daemon", &["check"]).exits(1).says("walguard restore");
}

#[test]
fn garbage_a_flood_or_a_stalled_client_on_the_socket_harms_nobody() {
    let mnt = TestMount::guarded("");
    (0..2000).for_each(|number| mnt.write(format!("many/{number}"), ""));
    mnt.sh("rm -r many").ok();
    let status = mnt.status();
    let connect = || UnixStream::connect(status["socket"].as_str().unwrap()).unwrap();
    let answer_to = |message: &[u8]| {
        let (mut stream, mut answer) = (connect(), Vec::new());
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let _ = stream.write_all(message);
        let _ = stream.read_to_end(&mut answer);
        String::from_utf8(answer).unwrap()
    };
    assert!(answer_to(b"\xff\x00{[garbage\n").contains("does not understand"));
    assert!(answer_to(&[&[b'['; 100_000][..], b"\n"].concat()).contains("does not understand"));
    assert!(answer_to(&vec![b'x'; 8 << 20]).contains("limited to 1 MiB"));

    let _silent: Vec<UnixStream> = (0..200).map(|_| connect()).collect();
    let mut deaf = connect();
    deaf.write_all(
        b"{\"guard\":{\"restore\":{\"selection\":{},\"replace\":false,\"dry_run\":false,\"force\":false}}}\n",
    )
    .unwrap();
    wait_for("the stalled restore to begin", || mnt.path("many").exists());
    mnt.lease("log");
    mnt.sh("echo x > log; rm log; walguard restore $DIR log").ok();
    assert_eq!(mnt.read("log"), "x\n");
    assert_eq!(status["worker_pid"], mnt.worker_pid());
}
