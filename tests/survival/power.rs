//! A power cut, made by copying a disk's image while its guard is frozen in mid-call.

use std::fs::{self, File};
use std::io::Write;
use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use rustix::process::Signal;

use super::assert_tidy;
use crate::support::*;

/// What was acknowledged: a lease's id, its file, and the bytes that were synced to that.
type Promise = (String, String, String);

/// Rests whenever there are `budget` promises, so as not to fill the disk, and ends at zero.
fn write_lease_and_destroy(
    bed: &Bed,
    writer: u8,
    promises: &Mutex<Vec<Promise>>,
    budget: &AtomicUsize,
) {
    for number in 0.. {
        while promises.lock().unwrap().len() >= budget.load(Relaxed) {
            if budget.load(Relaxed) == 0 {
                return;
            }
            std::thread::sleep(std::time::Duration::from_millis(2));
        }
        let (name, bytes) =
            (format!("wal/{writer}-{number}"), format!("commit {writer}-{number}\n").repeat(1000));
        let (path, spare) = (bed.path(&name), bed.path(format!("{name}.spare")));
        let lease = bed.lease(&name);
        let mut file = File::create(&path).unwrap();
        file.write_all(bytes.as_bytes()).and_then(|()| file.sync_all()).unwrap();
        File::open(bed.path("wal")).unwrap().sync_all().unwrap();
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

/// The image as the disk has it now, mounted as the next boot would.
fn cut_power(bed: &Bed) -> Bed {
    let (worker, mut after) = (bed.worker_pid(), Bed::new());
    fs::write(bed.path("unsynced"), "only in memory").unwrap();
    signal(worker, Signal::STOP);
    let is_stopped = |task: fs::DirEntry| {
        fs::read_to_string(task.path().join("stat")).map_or(true, |stat| stat.contains(") T "))
    };
    wait_for("the worker to stop", || {
        fs::read_dir(format!("/proc/{worker}/task")).unwrap().flatten().all(is_stopped)
    });
    let copied = fs::copy(bed.base.join("disk.img"), after.base.join("disk.img"));
    signal(worker, Signal::CONT);
    copied.and_then(|_| fs::remove_file(bed.path("unsynced"))).unwrap();
    after.sh("cd $BASE; mkdir disk; mount -o loop disk.img disk").ok();
    after.dir = after.base.join("disk/data");
    after.mount("");
    after
}

#[test]
fn what_was_synced_or_granted_survives_a_power_cut() {
    let bed = Bed::on_disk(
        scale(64, 128),
        "mkfs.ext4 -b 4096 -E lazy_itable_init=0,lazy_journal_init=0",
        "commit=3600",
    );
    bed.mount("");
    fs::create_dir(bed.path("wal")).unwrap();
    let (promises, budget) = (Mutex::new(Vec::<Promise>::new()), AtomicUsize::new(1));
    let check_after_cuts = || {
        let mut lost_unsynced = 0;
        for cut in 1..=scale(4, 20) {
            let before = promises.lock().unwrap().len();
            budget.store(before + 100, Relaxed);
            wait_for("more commits", || promises.lock().unwrap().len() >= before + 10);
            let promised = promises.lock().unwrap().clone();
            let after = cut_power(&bed);
            let (entries, leases) = (after.list(), after.wg("lease list", &[]).ok());
            for (lease, name, bytes) in &promised {
                let saved = entries
                    .iter()
                    .filter(|entry| entry["path"] == **name)
                    .map(|entry| after.stored(entry));
                assert!(
                    saved.chain(fs::read(after.path(name))).any(|found| found == bytes.as_bytes()),
                    "{name} is lost"
                );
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
        let (bed, promises, budget) = (&bed, &promises, &budget);
        (0..2).for_each(|writer| {
            drop(scope.spawn(move || write_lease_and_destroy(bed, writer, promises, budget)))
        });
        let checked = scope.spawn(check_after_cuts).join();
        budget.store(0, Relaxed);
        checked.unwrap();
    });
}
