//! The quarantine gives its space back, and works on when there is none.

use std::fs::{self, File};
use std::io::Write;
use std::time::{Duration, Instant};

use crate::support::*;

const SMALL_EXT4: &str = "mkfs.ext4 -b 4096";

fn free_bytes(bed: &Bed) -> u64 {
    let space = rustix::fs::statvfs(&bed.dir).unwrap();
    space.f_bavail * space.f_frsize
}

/// Fills the disk from outside the mount, root's reserved blocks and all.
fn fill(bed: &Bed) {
    bed.sh("cd $BASE/disk; for i in 1 2 3; do cat /dev/zero >> filler || true; sync -f .; done
            for i in $(seq 1000); do echo x > crumb$i || break; done")
        .exits(0)
        .says("No space left");
}

#[test]
fn entries_expire_unless_a_lease_or_an_unsafe_entry_keeps_them() {
    let policy = |keep: &str| {
        format!("[quarantine]\nkeep_routine = '{keep}'\nkeep_unsafe = '{keep}'\nignore = ['*.tmp']")
    };
    let bed = Bed::guarded(&policy("1h"));
    let needed = bed.lease("needed.tmp");
    bed.sh("touch plain late beside ignored.tmp needed.tmp; rm late; rm beside *.tmp; rm plain")
        .ok();
    let late = bed.lease("late");
    assert_eq!(bed.list().len(), 4);
    bed.set_policy(&policy("1ms"));
    bed.wg("reload", &[]).ok();
    wait_for("the plain entry to expire", || bed.paths("routine") == ["beside", "late"]);
    bed.wg("lease release", &[&late]).ok();
    wait_for("the late lease's entry to expire", || bed.paths("routine") == ["beside"]);
    assert_eq!(bed.paths("unsafe"), ["needed.tmp"]);
    bed.wg("lease release", &[&needed]).ok();
    wait_for("the incident to expire", || bed.list().is_empty());
}

#[test]
fn max_size_evicts_the_oldest_routine_entries_and_never_an_unsafe_one() {
    let bed = Bed::guarded("[quarantine]\nmax_size = '1MiB'");
    bed.lease("needed*");
    bed.sh("file() { head -c $2 /dev/urandom > $1; }
            file needed 300K; file beside 300K; rm beside needed; for n in 1 2 3; do file $n 200K; rm $n; done
            file too-large 2M; rm too-large")
        .ok();
    wait_for("the oldest to go", || bed.paths("routine") == ["2", "3", "beside"]);
    bed.sh("head -c 2M /dev/urandom > needed2; rm needed2").ok();
    wait_for("every routine entry to go", || bed.paths("routine").is_empty());
    assert_eq!(bed.paths("unsafe"), ["needed", "needed2"]);
}

#[test]
fn a_writer_that_cycles_segments_on_a_small_disk_never_runs_out() {
    let bed = Bed::on_disk(96, SMALL_EXT4, "rw");
    bed.mount("[quarantine]\nmin_free = '30%'\nmax_size = '100%'");
    let (segment, started) = (vec![7; 4 << 20], Instant::now());
    for number in 0..scale(48, 256) {
        let mut file = File::create(bed.path(number.to_string())).unwrap();
        file.write_all(&segment).and_then(|()| file.sync_all()).unwrap();
        if number >= 2 {
            fs::remove_file(bed.path((number - 2).to_string())).unwrap();
        }
        std::thread::sleep(
            (Duration::from_millis(250) * (number + 1)).saturating_sub(started.elapsed()),
        );
    }
    assert!(bed.status()["quarantine"]["evicted"].as_u64().unwrap() > 20 && !bed.list().is_empty());

    bed.sh("mkdir -p deep/down; head -c 4M /dev/urandom > deep/down/log; cksum deep/down/log > $BASE/sum; walguard purge . --all").ok();
    fill(&bed);
    bed.lease("deep");
    fill(&bed);
    bed.sh("rm -r deep").ok();
    assert!(
        bed.log().contains("deleting deep/down/log freed nothing")
            && bed.log().contains("walguard purge"),
        "{}",
        bed.log()
    );
    fill(&bed);
    assert_eq!(bed.status()["quarantine"]["unsafe"], 1);
    bed.unmount();
    bed.mount("[quarantine]\nmin_free = '31%'");
    bed.restore_as_check_says();
    bed.sh("cksum deep/down/log | cmp $BASE/sum").ok();
}

#[test]
fn with_no_inode_left_a_leased_file_is_still_saved() {
    let bed = Bed::on_disk(32, "mkfs.ext4 -N 400", "rw");
    bed.mount("");
    bed.write("a/b/log", "bytes");
    let exhaust =
        || bed.sh("while mktemp -p $BASE/disk; do :; done").exits(0).says("No space left").code;
    exhaust();
    bed.lease("a/**");
    exhaust();
    bed.sh("rm a/b/log; mv a moved").ok();
    exhaust();
    bed.restore_as_check_says();
    assert_eq!(bed.read("a/b/log"), "bytes");
}

#[test]
fn an_enospc_that_the_worker_sees_evicts_at_once_and_purging_frees_the_blocks() {
    let bed = Bed::on_disk(64, SMALL_EXT4, "rw");
    bed.mount("[quarantine]\nmin_free = '0%'\nmax_size = '100%'");
    bed.sh("for n in 1 2 3 4; do fallocate -l 10M $n; rm $n; done").ok();
    assert_eq!(bed.paths("routine"), ["1", "2", "3", "4"]);
    bed.sh("fallocate -l 25M large").ok();
    assert!(
        !bed.paths("routine").contains(&"1".into()) && bed.paths("routine").contains(&"4".into())
    );

    // A file that has been read through the mount is in the kernel's cache, which must not pin it.
    bed.sh("rm large; cat .quarantine/routine/*/large > /dev/null").ok();
    fill(&bed);
    bed.wg("purge", &["--free", "30MiB"]).ok();
    wait_for("the blocks to be free", || {
        bed.sh("sync -f $BASE/disk").code == 0 && free_bytes(&bed) >= 28 << 20
    });
    bed.wg("purge", &["--free", "1GB"]).exits(1).says("frees only");
}

#[test]
fn an_ordinary_user_cannot_fill_the_blocks_reserved_for_root() {
    for arguments in [&[][..], &["--no-passthrough"]] {
        let bed = Bed::on_disk(64, "mkfs.ext4 -b 4096 -m 25", "rw");
        bed.try_mount("", arguments).ok();
        bed.lease("copied");
        // Root opens the first file before the user does, and so is the one who registers it.
        bed.sh("chmod 777 .; install -m 666 /dev/null roots; exec 3< roots
                setpriv --reuid daemon --regid daemon --clear-groups bash -c 'head -c 4M /dev/urandom > copied
                    cat /dev/zero >> roots; cat /dev/zero > own; fallocate -l 8M allocated; ! mv copied away'")
            .exits(0)
            .says("No space left");
        let space = rustix::fs::statvfs(&bed.dir).unwrap();
        assert!(space.f_bfree * space.f_frsize >= 15 << 20, "{} blocks are left", space.f_bfree);
    }
}
