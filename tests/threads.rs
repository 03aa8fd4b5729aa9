//! How the worker's threads hand requests to each other. Each case follows a burst of requests,
//! which leaves one thread polling and the others deaf.

use std::fs::{self, File};
use std::path::Path;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use rustix::fs::{Mode, OFlags, open, statfs};
use rustix::mount::{UnmountFlags, unmount};

use crate::support::*;

fn with_and_without_spinning() -> impl Iterator<Item = Bed> {
    [&[][..], &["--no-spin"]].into_iter().map(|arguments| {
        let bed = Bed::new();
        bed.try_mount("", arguments).ok();
        bed.arm("turns.census", "EIO always");
        bed
    })
}

/// The kernel caches no `statfs`, so each is a request.
fn burst(bed: &Bed) {
    for _ in 0..500 {
        statfs(&bed.dir).unwrap();
    }
}

/// For each thread that serves requests, its state and how often it has left a core.
fn scheduling(worker: u32) -> Vec<String> {
    let read = |task: &Path, file| fs::read_to_string(task.join(file)).unwrap_or_default();
    let tasks = fs::read_dir(format!("/proc/{worker}/task")).unwrap().map(|it| it.unwrap().path());
    let serving = tasks.filter(|task| read(task, "comm").starts_with("fuser"));
    let wanted = |line: &&str| line.starts_with("State") || line.contains("ctxt_switches");
    serving.map(|task| read(&task, "status").lines().filter(wanted).collect()).collect()
}

#[test]
fn a_stalled_request_holds_up_no_commit() {
    for bed in with_and_without_spinning() {
        let log = File::create(bed.path("log")).unwrap();
        let stall = bed.base.join("faults/create.reply");
        for round in 0..10 {
            // The step reads its order from this pipe, and so waits until the pipe is closed.
            bed.sh("mkfifo $BASE/faults/create.reply").ok();
            thread::scope(|scope| {
                let stalled = scope.spawn(|| {
                    burst(&bed);
                    fs::create_dir(bed.path(format!("stalled-{round}")))
                });
                let mut pipe = None;
                wait_for("the request to stall", || {
                    pipe = open(
                        &stall,
                        OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC,
                        Mode::empty(),
                    )
                    .ok();
                    pipe.is_some()
                });
                let ((done, commit), log) = (mpsc::channel(), &log);
                scope.spawn(move || done.send(log.sync_data()));
                commit.recv_timeout(PATIENCE).unwrap().unwrap();
                assert!(!stalled.is_finished());
                assert!(bed.disarm("create.reply"));
                drop(pipe);
                stalled.join().unwrap().unwrap();
            });
        }
    }
}

#[test]
fn no_request_thread_runs_once_the_callers_are_idle() {
    for bed in with_and_without_spinning() {
        let worker = bed.worker_pid();
        burst(&bed);
        wait_for("every thread to sleep", || {
            let before = scheduling(worker);
            assert!(before.len() > 1);
            thread::sleep(Duration::from_millis(200));
            before.iter().all(|thread| thread.contains("sleeping")) && scheduling(worker) == before
        });
    }
}

#[test]
fn an_unmount_ends_every_thread() {
    for _ in 0..5 {
        for bed in with_and_without_spinning() {
            let worker = format!("/proc/{}", bed.worker_pid());
            burst(&bed);
            // By force, since another test's mount namespace may have a copy.
            unmount(&bed.dir, UnmountFlags::FORCE | UnmountFlags::DETACH).unwrap();
            wait_for("the worker to end", || !Path::new(&worker).exists());
        }
    }
}

#[test]
fn no_spin_holds_for_the_next_worker_too() {
    // Only a worker that may spin has reason to count the machine's tasks.
    let counts_tasks = |bed: Bed| {
        bed.kill_worker();
        bed.arm("turns.census", "EIO");
        (0..10).for_each(|_| burst(&bed));
        !bed.disarm("turns.census")
    };
    assert_eq!(with_and_without_spinning().map(counts_tasks).collect::<Vec<_>>(), [true, false]);
}
