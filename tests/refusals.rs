//! What cannot be done is refused with its cause and the way out, and loses nothing.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use crate::support::*;

/// A directory with one file, for a refusal to leave exactly as it is.
fn refused(attempt: impl FnOnce(&Bed) -> Run, cause: &str, way_out: &str) {
    let bed = Bed::new();
    bed.write("sub/file", "kept");
    attempt(&bed).exits(1).says(cause).says(way_out);
    assert_eq!(bed.sh("ls -A; cat sub/file; ! findmnt $DIR").ok(), "sub\nkept");
}

#[test]
fn a_missing_directory_is_refused() {
    refused(
        |bed| bed.sh("walguard mount $BASE/typo"),
        "typo: it does not exist",
        "make the directory",
    );
}

#[test]
fn a_machine_without_the_device_is_refused() {
    let script = "cd /; unshare -m sh -c 'mount -t tmpfs tmpfs /dev; walguard mount $DIR'";
    refused(|bed| bed.sh(script), "cannot open /dev/fuse", "modprobe fuse");
}

#[test]
fn a_filesystem_below_is_refused() {
    let attempt = |bed: &Bed| {
        bed.sh("mount -t tmpfs tmpfs sub").ok();
        let outcome = bed.try_mount("", &[]);
        bed.sh("umount sub").ok();
        outcome
    };
    refused(attempt, "another filesystem (tmpfs) is mounted at", "unmount it");
}

#[test]
fn a_quarantine_on_another_filesystem_is_refused() {
    let attempt = |bed: &Bed| {
        bed.sh("mkdir $BASE/other; mount -t tmpfs tmpfs $BASE/other").ok();
        bed.try_mount(&format!("[quarantine]\ndir = '{}/other/q'", bed.base.display()), &[])
    };
    refused(attempt, "is on another filesystem", "on the same filesystem");
}

#[test]
fn a_process_already_inside_is_named_unless_forced() {
    refused(|bed| bed.sh("cd sub; walguard mount $DIR; exit"), "(bash) holds", "--force");
    let bed = Bed::new();
    let daemon = Holder::open(&bed.path("log"));
    bed.try_mount("", &[]).exits(1).says(&format!("pid {} (perl)", daemon.pid()));
    bed.try_mount("", &["--force"]).ok();
}

#[test]
fn a_second_mount_and_a_busy_unmount_leave_the_guard_serving() {
    let bed = Bed::guarded("");
    let mut daemon = Holder::open(&bed.path("log"));
    bed.try_mount("", &[]).exits(1).says("already mounted").says("walguard unmount");
    bed.wg("unmount", &[]).exits(1).says("in use").says(&format!("pid {}", daemon.pid()));
    daemon.append("still served");
    daemon.close();
    bed.unmount();
    assert_eq!(bed.read("log"), "still served\n");
    bed.wg("unmount", &[]).exits(1).says("not mounted");
    bed.wg("check", &["--require-mounted"]).exits(1).says("not mounted");
}

#[test]
fn only_root_and_the_owner_may_use_the_control_socket() {
    let bed = Bed::guarded("");
    bed.sh("chown daemon .; echo x > f; rm f").ok();
    let binary = bed.install_binary();
    let ask = |user: &str, arguments: &[&str]| {
        run(as_user(user, &binary).arg(arguments[0]).arg(&bed.dir).args(&arguments[1..]))
    };
    ask("nobody", &["purge", "--all"]).exits(1).says("only root and the directory's owner");
    ask("nobody", &["list"]).exits(1);
    ask("daemon", &["upgrade"]).exits(1).says("only root");
    ask("daemon", &["restore", "f"]).ok();
    bed.lease("f");
    bed.sh("rm f").ok();
    bed.unmount();
    ask("daemon", &["check"]).exits(1).says("walguard restore");
}

#[test]
fn garbage_a_flood_or_a_stalled_client_on_the_socket_harms_nobody() {
    let bed = Bed::guarded("");
    (0..2000).for_each(|number| bed.write(format!("many/{number}"), ""));
    bed.sh("rm -r many").ok();
    let status = bed.status();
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
        b"{\"guard\":{\"restore\":{\"selection\":{},\"replace\":false,\"dry_run\":false}}}\n",
    )
    .unwrap();
    wait_for("the stalled restore to begin", || bed.path("many").exists());
    bed.lease("log");
    bed.sh("echo x > log; rm log; walguard restore $DIR log").ok();
    assert_eq!(bed.read("log"), "x\n");
    assert_eq!(status["worker_pid"], bed.worker_pid());
}
