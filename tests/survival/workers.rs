//! Replacing the worker while callers wait.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::time::Duration;

use rustix::fs::{CWD, RenameFlags};
use rustix::process::Signal;

use crate::passthrough::{break_disk, fsx, on_breakable_disk};
use crate::support::*;

/// Kills the worker over and over, with an upgrade for every tenth kill.
fn harass(bed: &Bed) {
    for round in 0..scale(40, 200) {
        std::thread::sleep(Duration::from_millis(30 + round % 7));
        bed.kill_worker();
        if round % 10 == 0 {
            bed.wg("upgrade", &[]).ok();
        }
    }
}

fn kill_supervisor(bed: &Bed) {
    signal(bed.status()["supervisor_pid"].as_u64().unwrap() as u32, Signal::KILL);
    wait_for("the worker to notice", || bed.status()["resumable"] == false);
}

#[test]
fn everything_that_is_open_survives_a_kill_a_panic_and_an_upgrade() {
    for arguments in [&[][..], &["--no-passthrough"]] {
        let bed = Bed::new();
        bed.try_mount("[quarantine]\nignore = ['gone']", arguments).ok();
        bed.sh("mkdir many; touch many/{1..2000} leased").ok();
        bed.lease("leased");
        let mut daemon = Holder::open(&bed.path("log"));
        let mut unlinked = File::create(bed.path("gone")).unwrap();
        fs::remove_file(bed.path("gone")).unwrap();
        let locked = File::create(bed.path("lock")).unwrap();
        locked.lock().unwrap();
        let mut listing = fs::read_dir(bed.path("many")).unwrap();
        let listed_before = listing.by_ref().take(10).count();

        bed.kill_worker();
        bed.arm("fsync.reply", "panic");
        locked.sync_all().unwrap();
        bed.wg("upgrade", &[]).ok();

        daemon.append("still here");
        unlinked.write_all(b"four").and_then(|()| unlinked.sync_all()).unwrap();
        assert_eq!(
            (unlinked.metadata().unwrap().len(), listed_before + listing.count()),
            (4, 2000)
        );
        bed.sh("not flock -n lock true; rm log leased").ok();
        assert_eq!(bed.paths("unsafe"), ["leased", "log"]);
        let status = bed.status();
        assert_eq!([&status["restarts"], &status["upgrades"]], [2, 1]);
    }
}

#[test]
fn fsx_goes_on_through_kills_and_upgrades() {
    let bed = Bed::guarded("[quarantine]\nkeep_routine = '0s'");
    std::thread::scope(|scope| {
        let harassing = scope.spawn(|| harass(&bed));
        while !harassing.is_finished() {
            run_within(Duration::from_secs(300), &mut fsx(&bed, 1000)).exits(0).says("A-OK");
        }
    });
}

/// Random calls in one directory, each of which must succeed. Returns how many destroyed something.
fn storm(dir: &Path, seed: u64, stop: impl Fn() -> bool) -> usize {
    let (mut random, mut model) =
        (fastrand::Rng::with_seed(seed), BTreeMap::<String, String>::new());
    let (mut deletes, mut serial) = (0, 0);
    fs::create_dir(dir).unwrap();
    while !stop() {
        let [a, b] = [(); 2].map(|()| random.u8(..12).to_string());
        match (model.contains_key(&a), random.u8(..5)) {
            (false, 0) => {
                fs::create_dir(dir.join(&a)).and_then(|()| fs::remove_dir(dir.join(&a))).unwrap();
                deletes += 1;
            }
            (false, _) => {
                serial += 1;
                write!(File::create_new(dir.join(&a)).unwrap(), "{serial}").unwrap();
                model.insert(a, serial.to_string());
            }
            (true, 0 | 1) => {
                fs::remove_file(dir.join(&a)).unwrap();
                deletes += usize::from(model.remove(&a).is_some());
            }
            (true, _) if a == b => assert_eq!(fs::read_to_string(dir.join(&a)).unwrap(), model[&a]),
            (true, 2) if model.contains_key(&b) => {
                rustix::fs::renameat_with(
                    CWD,
                    dir.join(&a),
                    CWD,
                    dir.join(&b),
                    RenameFlags::EXCHANGE,
                )
                .unwrap();
                let moved = model.insert(b, model[&a].clone()).unwrap();
                model.insert(a, moved);
            }
            (true, _) => {
                fs::rename(dir.join(&a), dir.join(&b)).unwrap();
                let moved = model.remove(&a).unwrap();
                deletes += usize::from(model.insert(b, moved).is_some());
            }
        }
    }
    let read = |file: fs::DirEntry| {
        (file.file_name().into_string().unwrap(), fs::read_to_string(file.path()).unwrap())
    };
    assert_eq!(
        fs::read_dir(dir).unwrap().map(|file| read(file.unwrap())).collect::<BTreeMap<_, _>>(),
        model
    );
    deletes
}

#[test]
fn in_a_storm_of_creates_renames_and_unlinks_each_happens_once() {
    let bed = Bed::on_disk(2048, "mkfs.ext4 -N 500000", "rw");
    bed.mount("profile = 'none'\n[quarantine]\nmax_size = '100%'");
    let over = std::sync::atomic::AtomicBool::new(false);
    let deletes: usize = std::thread::scope(|scope| {
        let (bed, over) = (&bed, &over);
        let stop = move || over.load(std::sync::atomic::Ordering::Relaxed);
        let storms: Vec<_> = (0..3)
            .map(|seed| scope.spawn(move || storm(&bed.path(seed.to_string()), seed, stop)))
            .collect();
        let harassed = scope.spawn(|| harass(bed)).join();
        over.store(true, std::sync::atomic::Ordering::Relaxed);
        harassed.unwrap();
        storms.into_iter().map(|storm| storm.join().unwrap()).sum()
    });
    println!("{deletes} deletes");
    assert_eq!(bed.list().len(), deletes);
    wait_for("every handle to be released", || bed.status()["open_files"] == 0);
}

#[test]
fn an_fsync_error_is_not_lost_with_the_worker_that_saw_it() {
    let bed = on_breakable_disk(&[]);
    let mut log = File::create(bed.path("log")).unwrap();
    break_disk(&bed);
    log.write_all(&[7; 4 << 20]).unwrap();
    bed.arm("fsync.reply", "kill");
    assert!(log.sync_data().is_err());
    assert_eq!(bed.status()["restarts"], 1);
}

#[test]
fn an_alarm_is_not_lost_with_the_worker_that_saved_the_file() {
    let bed = Bed::guarded("");
    bed.lease("log");
    bed.arm("delete.journal", "kill");
    bed.sh("touch log; rm log").ok();
    wait_for("the warning", || bed.log().contains("unsafe delete of log by `rm log`"));
}

#[test]
fn the_mount_outlives_its_supervisor_and_a_dead_one_is_cleared_by_the_next_mount() {
    let bed = Bed::guarded("");
    bed.lease("log");
    kill_supervisor(&bed);
    bed.sh("echo bytes > log; rm log").ok();
    bed.wg("upgrade", &[]).exits(1).says("supervisor has died");

    signal(bed.worker_pid(), Signal::KILL);
    wait_for("calls to fail", || fs::read_dir(&bed.dir).is_err());
    bed.wg("check", &[]).exits(1).says("is dead").says("walguard mount");
    bed.mount("");
    bed.restore_as_check_says();
    assert_eq!(bed.sh("cat log; findmnt -n $DIR | wc -l").ok(), "bytes\n1");
}

#[test]
fn the_dead_mount_of_another_program_is_left_alone() {
    let bed = Bed::new();
    bed.sh("cd /; mount -i -t fuse.other -o fd=3,rootmode=40000,user_id=0,group_id=0 other $DIR 3<> /dev/fuse").ok();
    bed.try_mount("", &[]).exits(1).says("another FUSE program");
    assert!(
        fs::read_to_string("/proc/self/mounts")
            .unwrap()
            .contains(&format!("other {} fuse.other", bed.dir.display()))
    );
}

#[test]
fn after_a_crash_loop_callers_get_errors_and_do_not_hang() {
    let bed = Bed::guarded("");
    bed.arm("fsync.reply", "panic always");
    bed.sh("echo bytes > log; sync log").exits(1);
    wait_for("the supervisor to say so", || bed.log().contains("giving up"));
    bed.unmount();
    assert_eq!(bed.read("log"), "bytes\n");
}

#[test]
fn an_upgrade_takes_the_installed_binary_and_falls_back_if_that_fails() {
    let bed = Bed::new();
    let binary = bed.install_binary();
    bed.set_policy("");
    run(&mut bed.mount_command(&binary)).ok();
    let mut daemon = Holder::open(&bed.path("log"));
    let running = || fs::read_link(format!("/proc/{}/exe", bed.worker_pid())).unwrap();

    let first = bed.worker_pid();
    for broken in ["/bin/false", "/etc/passwd"] {
        bed.sh(&format!("install {broken} $BASE/walguard")).ok();
        bed.wg("upgrade", &[]).exits(1).says("the running binary stays");
    }
    assert_eq!(bed.worker_pid(), first);
    bed.install_binary();
    for step in ["worker.prepare", "worker.serve"] {
        bed.arm(step, "EIO");
        bed.wg("upgrade", &[]).exits(1).says("the running binary stays");
    }
    daemon.append("served by the old binary");
    assert!(running().to_str().unwrap().ends_with("(deleted)"));

    bed.wg("upgrade", &[]).ok();
    bed.arm("fsync.reply", "panic always");
    let syncing = Background::start(&mut bed.shell("sync log"));
    wait_for("the fallback", || bed.log().contains("going back to the one before"));
    bed.disarm("fsync.reply");
    syncing.wait().ok();
    assert!(running().to_str().unwrap().ends_with("(deleted)"));

    bed.wg("upgrade", &[]).ok();
    bed.kill_worker();
    daemon.append("served by the new");
    assert_eq!(running(), binary);
}
