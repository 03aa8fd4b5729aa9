//! Nothing slow holds up a call that does not need it. These go by the order of events, not by time.

use std::fs;

use crate::support::*;

#[test]
fn other_calls_finish_while_a_large_leased_file_is_being_copied() {
    let mnt = TestMount::guarded("");
    let size = scale("32M", "1536M");
    let sum = mnt.sh(&format!("mkdir wal dir; head -c {size} /dev/urandom > wal/big; touch log other-{{1..14}}; cksum < wal/big")).ok();
    mnt.lease("wal/big");
    mnt.lease("dir");
    let (mut copying, stall) = mnt.stall("copy.sync", || mnt.start("> wal/big"));
    let others = [
        "walguard lease take . 'other-1*' --kind archive --ttl 1h",
        "mv dir moved",
        "for n in $(seq 14); do rm other-$n & done; wait",
        "echo commit >> log; sync -d log; sync .",
        "echo x > f; rm f; walguard restore . f; walguard reload .; walguard status .",
    ];
    others.map(|script| mnt.start(script)).into_iter().for_each(|other| drop(other.wait().ok()));
    assert!(copying.is_running());
    assert_eq!(mnt.list().len(), 14);
    drop(stall);
    copying.wait().ok();
    assert_eq!(mnt.sh("cksum < .quarantine/unsafe/*/wal/big").ok(), sum);
}

#[test]
fn a_call_that_is_overtaken_during_its_copy_is_decided_again() {
    let overtakers = [
        ("walguard lease take . d/log --kind archive --ttl 1h", "unsafe", "d/log"),
        ("mv d wal", "unsafe", "wal/log"),
        ("mv d e", "routine", "e/log"),
    ];
    for (overtaker, verdict, path) in overtakers {
        let mnt = TestMount::guarded("[[lease]]\nname = 'wal'\ncovers = 'wal/*'");
        mnt.write("d/log", "commit");
        let (cutting, stall) = mnt.stall("copy.write", || mnt.start("truncate -s 0 d/log"));
        mnt.sh(overtaker).ok();
        // The first copy is used again.
        mnt.arm("copy.write", "EIO");
        drop(stall);
        cutting.wait().ok();
        assert_eq!(
            (mnt.list().len(), mnt.saved(verdict, path)),
            (1, vec!["commit".into()]),
            "{overtaker}"
        );
    }
}

#[test]
fn a_lease_is_granted_only_once_a_truncate_that_missed_it_is_over() {
    let mnt = TestMount::guarded("");
    mnt.sh("echo commit > log; touch other").ok();
    let (cutting, stall) = mnt.stall("truncate.real", || mnt.start("truncate -s 0 log"));
    let mut taking =
        mnt.start("walguard lease take . log --kind archive --ttl 1h > /dev/null; stat -c %s log");
    wait_for("the lease to be stored", || mnt.status()["leases"]["taken"] == 1);
    mnt.sh("rm other; mkdir d; mv d e").ok();
    assert!(taking.is_running());
    drop(stall);
    cutting.wait().ok();
    assert_eq!(taking.wait().ok(), "0");
}

/// Thaws when it is dropped, since a frozen disk could not be unmounted.
struct Frozen<'a>(&'a TestMount);

impl<'a> Frozen<'a> {
    fn new(mnt: &'a TestMount) -> Self {
        mnt.sh("cd /; fsfreeze --freeze $BASE/disk").ok();
        Self(mnt)
    }
}

impl Drop for Frozen<'_> {
    fn drop(&mut self) {
        run(std::process::Command::new("fsfreeze").arg("--unfreeze").arg(self.0.base.join("disk")));
    }
}

#[test]
fn with_a_hundred_writers_stuck_on_a_frozen_disk_reads_and_status_still_answer() {
    for arguments in [&[][..], &["--no-passthrough"]] {
        let mnt = TestMount::on_disk(64, "mkfs.ext4", "rw");
        mnt.try_mount("", arguments).ok();
        // A directory each, since the kernel lets only one call at a time change a directory.
        mnt.sh("mkdir {1..100}; touch {1..100}/old; echo cached > cached; ln cached twin").ok();
        let threads = || mnt.status()["threads"]["running"].as_u64().unwrap();
        let writers;
        {
            let _frozen = Frozen::new(&mnt);
            writers = mnt.start(
                "for n in $(seq 1 2 100); do echo x > $n/new & rm $((n + 1))/old & done; wait",
            );
            wait_for("every writer to be stuck", || {
                mnt.status()["threads"]["busy"].as_u64() >= Some(100)
            });
            assert_eq!(mnt.sh("cat cached; stat -c %h twin; ls | wc -l").ok(), "cached\n2\n102");
            let status = mnt.wg("status", &[]);
            status.exits(0).says("the disk under").says("killing the worker would not help");
            assert!(threads() > 100 && !status.stdout.contains("kill -9"));
        }
        writers.wait().ok();
        assert_eq!((mnt.sh("cat */new | wc -l").ok(), mnt.list().len()), ("50".into(), 50));
        let tasks = format!("/proc/{}/task", mnt.worker_pid());
        wait_for("the threads to end", || {
            threads() <= 4 && fs::read_dir(&tasks).unwrap().count() < 30
        });
        assert_eq!(mnt.status()["restarts"], 0);
    }
}

#[test]
fn status_names_a_frozen_disk_though_no_request_has_reached_the_guard() {
    let mnt = TestMount::on_disk(64, "mkfs.ext4", "rw");
    mnt.mount("");
    let _frozen = Frozen::new(&mnt);
    wait_for("status to notice", || mnt.status()["waiting_for_disk"] != 0);
    mnt.wg("doctor", &[]).says("is not answering");
}

/// Such a call would wait for the kernel's lock on a directory, whose holder waits for the worker.
#[test]
fn the_worker_never_goes_through_its_own_mount() {
    let mnt = TestMount::guarded("");
    mnt.sh("mkdir -p a/b; touch a/b/{1,2}; rm a/b/1; touch new; walguard restore . --all; rm -r a")
        .exits(0);
    // The quarantine's folders copy the extended attributes of those that they stand for.
    let requests = mnt.status()["requests"].clone();
    assert!(
        requests["listxattr"].as_u64().unwrap_or(0) == 0 && requests["unlink"] == 3,
        "{requests}"
    );
}
