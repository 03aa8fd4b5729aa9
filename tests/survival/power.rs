//! A power cut, made by copying a disk's image while its guard is frozen.
//!
//! With a journal, any fsync commits every directory, and so hides a sync that is missing. The
//! tests of single promises therefore cut right after one call, and also run without a journal.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::Value;

use super::assert_tidy;
use crate::support::*;

/// What was acknowledged: a lease's id, its file, and the bytes that were synced to that.
type Promise = (String, String, String);

/// Rests whenever there are `budget` promises, so as not to fill the disk, and ends at zero.
fn write_lease_and_destroy(
    mnt: &TestMount,
    writer: u8,
    promises: &Mutex<Vec<Promise>>,
    budget: &AtomicUsize,
) {
    for number in 0.. {
        while promises.lock().unwrap().len() >= budget.load(Relaxed) {
            if budget.load(Relaxed) == 0 {
                return;
            }
            std::thread::sleep(Duration::from_millis(2));
        }
        let (name, bytes) =
            (format!("wal/{writer}-{number}"), format!("commit {writer}-{number}\n").repeat(1000));
        let (path, spare) = (mnt.path(&name), mnt.path(format!("{name}.spare")));
        let lease = mnt.lease(&name);
        let mut file = File::create(&path).unwrap();
        file.write_all(bytes.as_bytes()).and_then(|()| file.sync_all()).unwrap();
        File::open(mnt.path("wal")).unwrap().sync_all().unwrap();
        promises.lock().unwrap().push((lease, name, bytes));
        let destroyed = match number % 4 {
            0 => fs::remove_file(&path),
            1 => fs::write(&spare, "new").and_then(|()| fs::rename(&spare, &path)),
            2 => fs::rename(&path, &spare)
                .and_then(|()| File::options().write(true).open(&spare)?.write_all(b"recycled")),
            _ => file.set_len(0),
        };
        destroyed.and_then(|()| file.sync_all()).unwrap();
    }
}

/// The image as the disk has it now, repaired and mounted as the next boot would. The caller looks
/// the worker up beforehand, so that its chores have next to no time to make up for a missing sync.
fn cut_power(mnt: &TestMount, worker: Option<u32>) -> TestMount {
    if let Some(worker) = worker {
        signal(worker, Signal::STOP);
        let is_stopped = |task: fs::DirEntry| {
            fs::read_to_string(task.path().join("stat")).map_or(true, |stat| stat.contains(") T "))
        };
        wait_for("the worker to stop", || {
            fs::read_dir(format!("/proc/{worker}/task")).unwrap().flatten().all(is_stopped)
        });
    }
    // No program can start meanwhile: closing its inherited files would wait for the worker.
    let image = read_at_rest(&mnt.base.join("disk.img"));
    worker.into_iter().for_each(|worker| signal(worker, Signal::CONT));
    let mut after = TestMount::new();
    image.and_then(|image| fs::write(after.base.join("disk.img"), image)).unwrap();
    // What e2fsck puts in lost+found is outside DIR, and so counts as lost. 1 means repaired.
    after
        .sh("cd $BASE; e2fsck -fy disk.img || [ $? = 1 ]; mkdir disk; mount -o loop disk.img disk")
        .ok();
    after.dir = after.base.join("disk/data");
    after.mount("");
    after
}

/// The kernel may be writing back, and no power cut mixes blocks from two moments.
fn read_at_rest(image: &Path) -> io::Result<Vec<u8>> {
    loop {
        let bytes = fs::read(image)?;
        if bytes == fs::read(image)? {
            return Ok(bytes);
        }
    }
}

/// Whether these bytes are at this path, or in an entry for it.
fn has(mnt: &TestMount, entries: &[Value], name: &str, bytes: &str) -> bool {
    let saved = entries.iter().filter(|entry| entry["path"] == name).map(|entry| mnt.stored(entry));
    saved.chain(fs::read(mnt.path(name))).any(|found| found == bytes.as_bytes())
}

/// Whether this machine can have a mount that the kernel passes `syncfs` on for.
fn can_pass_syncfs(mnt: &TestMount) -> bool {
    let can = mnt.sh("printf '6.18\\n%s\\n' $(uname -r) | sort -VC
                      [ $(stat -Lc %i /proc/self/ns/mnt) = 4026531832 ]");
    if can.code != 0 {
        let _ = writeln!(io::stderr(), "\nWARNING: syncfs needs Linux 6.18, outside a container");
    }
    can.code == 0
}

#[test]
fn what_syncfs_has_flushed_survives_a_power_cut() {
    for arguments in [&[][..], &["--no-passthrough"]] {
        let mnt = TestMount::on_disk(16, "mkfs.ext4 -b 4096", "commit=3600");
        mnt.try_mount("", arguments).ok();
        if !can_pass_syncfs(&mnt) {
            mnt.wg("doctor", &[]).says("flush nothing");
            return;
        }
        mnt.kill_worker();
        let worker = mnt.worker_pid();
        let sector = "cat /sys/dev/block/$(mountpoint -d .)/queue/logical_block_size";
        assert_eq!(mnt.sh(sector).ok(), "4096", "direct I/O would fail on a disk of such sectors");
        mnt.sh("mkdir wal; seq 100000 > wal/log; sync -f .").ok();
        cut_power(&mnt, Some(worker)).sh("seq 100000 | cmp - wal/log").ok();
        mnt.wg("doctor", &[]).says("syncfs reaches the real files");
    }
}

#[test]
fn a_mount_gives_its_loop_device_back_however_it_ends() {
    let supervisor = "$(walguard status $DIR --json | jq .supervisor_pid)";
    let worker = "$(walguard status $DIR --json | jq .worker_pid)";
    for end in [
        "walguard unmount $DIR".to_owned(),
        format!("kill -9 {supervisor} {worker}; umount -l $DIR"),
        // The unmount waits for a worker, and must not keep the supervisor from starting one.
        format!(
            "set {supervisor} {worker}; kill -STOP $2; kill $1
             while grep -q \" $DIR \" /proc/self/mounts; do sleep 0.01; done; kill -9 $2 || true"
        ),
    ] {
        let mnt = TestMount::guarded("");
        if !can_pass_syncfs(&mnt) {
            return;
        }
        // The number changes with each use of the device, and the directory goes with the last.
        let device = format!("/sys/dev/block/{}", mnt.sh("findmnt -nro MAJ:MIN $DIR").ok());
        let use_of_it = || fs::read_to_string(format!("{device}/diskseq")).ok();
        let ours = use_of_it();
        assert!(ours.is_some());
        mnt.sh(&format!("cd /; {end}")).ok();
        // This ends the copies of the mount that other tests' namespaces have.
        wait_for("the unmount", || fs::remove_dir_all(&mnt.dir).is_ok());
        wait_for("the device to be free", || use_of_it() != ours);
    }
}

#[test]
fn what_was_synced_or_granted_survives_a_power_cut() {
    let mnt = TestMount::on_disk(
        scale(64, 128),
        "mkfs.ext4 -b 4096 -E lazy_itable_init=0,lazy_journal_init=0",
        "commit=3600",
    );
    mnt.mount("");
    fs::create_dir(mnt.path("wal")).unwrap();
    let worker = mnt.worker_pid();
    let (promises, budget) = (Mutex::new(Vec::<Promise>::new()), AtomicUsize::new(1));
    let check_after_cuts = || {
        let mut lost_unsynced = 0;
        for cut in 1..=scale(4, 20) {
            let before = promises.lock().unwrap().len();
            budget.store(before + 100, Relaxed);
            wait_for("more commits", || promises.lock().unwrap().len() >= before + 10);
            let promised = promises.lock().unwrap().clone();
            fs::write(mnt.path("unsynced"), "only in memory").unwrap();
            let after = cut_power(&mnt, Some(worker));
            fs::remove_file(mnt.path("unsynced")).unwrap();
            let (entries, leases) = (after.list(), after.wg("lease list", &[]).ok());
            for (lease, name, bytes) in &promised {
                assert!(has(&after, &entries, name, bytes), "{name} is lost");
                assert!(leases.contains(lease), "the lease on {name} is lost");
            }
            assert_tidy(&after, "after a power cut");
            lost_unsynced +=
                usize::from(fs::read(after.path("unsynced")).unwrap_or_default().is_empty());
            println!("cut {cut}: {} files and leases checked", promised.len());
        }
        assert!(lost_unsynced > 0, "the copies had unsynced data, so they were no power cuts");
    };
    std::thread::scope(|scope| {
        let (mnt, promises, budget) = (&mnt, &promises, &budget);
        (0..2).for_each(|writer| {
            drop(scope.spawn(move || write_lease_and_destroy(mnt, writer, promises, budget)))
        });
        let checked = scope.spawn(check_after_cuts).join();
        budget.store(0, Relaxed);
        checked.unwrap();
    });
}

/// Below the kernel's own 30 seconds, after which it writes everything back unasked.
const BEFORE_WRITEBACK: Duration = Duration::from_secs(20);

/// A leased file on a guarded disk, on which nothing is left to write back.
struct Scene {
    mnt: TestMount,
    worker: u32,
    /// The file's directory under the mount.
    bare: File,
    bytes: String,
}

const LOG: &str = "wal/log";

impl Scene {
    /// Runs a test with a journal, and without. The worker's chores hide a missing sync if they
    /// fall between the call and the cut, which they will not do every time.
    fn each(test: impl Fn(&Self)) {
        for features in ["has_journal", "^has_journal", "^has_journal"] {
            println!("on ext4 with {features}");
            // One inode to a block, so that syncing one does not write its neighbours.
            let mkfs = format!(
                "mkfs.ext4 -b 1024 -I 1024 -N 512 -O {features},^metadata_csum,^uninit_bg \
                 -E lazy_itable_init=0,lazy_journal_init=0"
            );
            let options = if features == "has_journal" { "commit=3600" } else { "rw" };
            let (mnt, bytes) = (TestMount::on_disk(16, &mkfs, options), "commit\n".repeat(1000));
            mnt.write(LOG, &bytes);
            let bare = File::open(mnt.path("wal")).unwrap();
            mnt.try_mount("", &["--force"]).ok();
            mnt.lease(LOG);
            let scene = Self { worker: mnt.worker_pid(), mnt, bare, bytes };
            scene.settle();
            test(&scene);
        }
    }

    fn settle(&self) {
        rustix::fs::syncfs(&self.bare).unwrap();
    }

    fn cut_power(&self) -> TestMount {
        cut_power(&self.mnt, Some(self.worker))
    }

    fn log_survives_a_cut(&self) -> bool {
        let after = self.cut_power();
        has(&after, &after.list(), LOG, &self.bytes)
    }
}

#[test]
fn a_leased_files_copy_is_on_disk_before_the_truncate_is() {
    Scene::each(|scene| {
        let log = File::options().write(true).open(scene.mnt.path(LOG)).unwrap();
        log.set_len(0).and_then(|()| log.sync_all()).unwrap();
        let after = scene.cut_power();
        assert_eq!(after.read(LOG), "");
        assert!(has(&after, &after.list(), LOG, &scene.bytes), "the copy is lost");
    });
}

#[test]
fn a_leased_files_entry_is_on_disk_once_its_directory_is_synced() {
    Scene::each(|scene| {
        fs::remove_file(scene.mnt.path(LOG)).unwrap();
        File::open(scene.mnt.path("wal")).unwrap().sync_all().unwrap();
        let after = scene.cut_power();
        assert!(!after.path(LOG).exists());
        assert!(has(&after, &after.list(), LOG, &scene.bytes), "the entry is lost");
    });
}

#[test]
fn a_leased_files_entry_reaches_the_disk_though_nobody_syncs() {
    Scene::each(|scene| {
        fs::remove_file(scene.mnt.path(LOG)).unwrap();
        // The worst that writeback can do: the old name goes, and the guard is not told.
        scene.bare.sync_all().unwrap();
        wait_within(BEFORE_WRITEBACK, "the entry to be on disk", || scene.log_survives_a_cut());
    });
}

#[test]
fn a_lease_is_on_disk_once_it_is_granted() {
    Scene::each(|scene| {
        let lease = scene.mnt.lease("other");
        scene.cut_power().wg("lease list", &[]).exits(0).says(&lease);
    });
}

#[test]
fn a_lease_is_on_disk_even_if_the_name_of_its_file_was_not() {
    Scene::each(|scene| {
        scene.mnt.unmount();
        scene.settle();
        // As an editor saves a mended file. A file that is merely new would prove nothing, since
        // ext4 syncs its directory with it.
        scene
            .mnt
            .sh("cd .quarantine; cp -p leases.jsonl mended; sync mended; mv mended leases.jsonl")
            .ok();
        let lease = scene.mnt.lease("other");
        cut_power(&scene.mnt, None).wg("lease list", &[]).exits(0).says(&lease);
    });
}

#[test]
fn a_file_is_back_on_disk_once_it_is_restored() {
    Scene::each(|scene| {
        fs::remove_file(scene.mnt.path(LOG)).unwrap();
        // Leaves the chores nothing to sync, which with a journal would commit the restore too.
        File::open(scene.mnt.path("wal")).unwrap().sync_all().unwrap();
        scene.settle();
        scene.mnt.wg("restore", &[LOG]).ok();
        assert!(has(&scene.cut_power(), &[], LOG, &scene.bytes), "the file is not in its place");
    });
}
