//! How the worker's threads hand requests to each other. Each case follows a burst of requests,
//! which leaves one thread on the caller's core and the others deaf.

use std::fs::{self, DirEntry, File};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use rustix::fs::statfs;
use rustix::mount::{UnmountFlags, unmount};
use rustix::process::{Pid, Resource, Rlimit, prlimit};
use rustix::thread::{CpuSet, sched_getcpu, sched_setaffinity};

use crate::support::*;

fn with_and_without_affinity() -> impl Iterator<Item = TestMount> {
    [&[][..], &["--no-spin"]].into_iter().map(|arguments| {
        let mnt = TestMount::new();
        mnt.try_mount("", arguments).ok();
        mnt
    })
}

/// The kernel caches no `statfs`, so each is a request.
fn burst(mnt: &TestMount) {
    for _ in 0..500 {
        statfs(&mnt.dir).unwrap();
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
    for mnt in with_and_without_affinity() {
        let log = File::create(mnt.path("log")).unwrap();
        for round in 0..10 {
            thread::scope(|scope| {
                let (stalled, pipe) = mnt.stall("create.reply", || {
                    scope.spawn(|| {
                        burst(&mnt);
                        fs::create_dir(mnt.path(format!("stalled-{round}")))
                    })
                });
                let ((done, commit), log) = (mpsc::channel(), &log);
                scope.spawn(move || done.send(log.sync_data()));
                commit.recv_timeout(PATIENCE).unwrap().unwrap();
                assert!(!stalled.is_finished());
                drop(pipe);
                stalled.join().unwrap().unwrap();
            });
        }
    }
}

#[test]
fn no_request_thread_runs_once_the_callers_are_idle() {
    for mnt in with_and_without_affinity() {
        let worker = mnt.worker_pid();
        burst(&mnt);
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
        for mnt in with_and_without_affinity() {
            let worker = format!("/proc/{}", mnt.worker_pid());
            burst(&mnt);
            // By force, since another test's mount namespace may have a copy.
            unmount(&mnt.dir, UnmountFlags::FORCE | UnmountFlags::DETACH).unwrap();
            wait_for("the worker to end", || !Path::new(&worker).exists());
        }
    }
}

/// The threads that are in another class than this process, or have other cores.
fn moved_threads(worker: u32) -> usize {
    let settings = |task: &Path| {
        let read = |file| fs::read_to_string(task.join(file)).ok();
        let cores = read("status")?.lines().find(|it| it.starts_with("Cpus_allowed:"))?.to_owned();
        Some((cores, read("stat")?.rsplit(") ").next()?.split(' ').nth(38)?.to_owned()))
    };
    let own = settings(Path::new("/proc/self")).unwrap();
    let tasks = fs::read_dir(format!("/proc/{worker}/task")).unwrap();
    tasks.filter_map(|task| settings(&task.ok()?.path())).filter(|it| *it != own).count()
}

#[test]
fn a_busy_caller_is_served_on_its_core_and_then_every_thread_is_let_go() {
    assert!(thread::available_parallelism().unwrap().get() > 1, "this needs two cores");
    let mnt = TestMount::guarded("");
    let (worker, is_over) = (mnt.worker_pid(), AtomicBool::new(false));
    thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(Relaxed) {
                burst(&mnt)
            }
        });
        let seen = scope.spawn(|| wait_for("a pinned thread", || moved_threads(worker) > 0)).join();
        is_over.store(true, Relaxed);
        seen.unwrap();
    });
    wait_for("them to be let go", || moved_threads(worker) == 0);
}

/// In the idle class, each request would wait for a good part of a second.
#[test]
fn no_request_starves_on_a_core_that_another_task_keeps_busy() {
    let (mnt, is_over) = (TestMount::guarded(""), AtomicBool::new(false));
    let mut core = CpuSet::new();
    core.set(sched_getcpu());
    let stay = || sched_setaffinity(None, &core).unwrap();
    thread::scope(|scope| {
        scope.spawn(|| {
            stay();
            while !is_over.load(Relaxed) {
                std::hint::spin_loop();
            }
        });
        let caller = scope.spawn(|| {
            stay();
            (0..4).for_each(|_| burst(&mnt));
        });
        let served = scope.spawn(move || wait_for("the requests", || caller.is_finished())).join();
        is_over.store(true, Relaxed);
        served.unwrap();
    });
}

#[test]
fn no_spin_holds_for_the_next_worker_too() {
    let is_watcher = |task: io::Result<DirEntry>| {
        fs::read_to_string(task.unwrap().path().join("comm")).is_ok_and(|it| it == "affinity\n")
    };
    for (mnt, follows) in with_and_without_affinity().zip([true, false]) {
        mnt.kill_worker();
        burst(&mnt);
        let tasks = || fs::read_dir(format!("/proc/{}/task", mnt.worker_pid())).unwrap();
        wait_for("the watcher to start or end", || tasks().any(is_watcher) == follows);
    }
}

/// Has forty callers' fsyncs stall until `meanwhile` is over, and asserts that each then succeeds.
fn with_many_stalled(mnt: &TestMount, meanwhile: impl FnOnce()) {
    let files = (0..40).map(|name| File::create(mnt.path(name.to_string())).unwrap());
    let files: Vec<_> = files.collect();
    // With nobody at its other end, this pipe stops every call that reads an order from it.
    let (armed, pipe) = (mnt.base.join("faults/fsync.reply"), mnt.base.join("pipe"));
    rustix::fs::mkfifoat(rustix::fs::CWD, &armed, 0o600.into()).unwrap();
    let callers = files.into_iter().map(|file| thread::spawn(move || file.sync_data()));
    let callers: Vec<_> = callers.collect();
    meanwhile();
    fs::rename(armed, &pipe).unwrap();
    wait_for("the calls to end", || {
        drop(File::options().write(true).custom_flags(libc::O_NONBLOCK).open(&pipe));
        callers.iter().all(|caller| caller.is_finished())
    });
    callers.into_iter().for_each(|caller| caller.join().unwrap().unwrap());
}

#[test]
fn under_a_memory_limit_calls_wait_for_a_thread_and_the_worker_lives() {
    for (resource, field, spare) in
        [(Resource::Data, "VmData:", 32 << 20), (Resource::As, "VmSize:", 100 << 20)]
    {
        let mnt = TestMount::guarded("");
        let worker = mnt.worker_pid();
        let used = fs::read_to_string(format!("/proc/{worker}/status")).unwrap();
        let used = used.split_whitespace().skip_while(|word| *word != field).nth(1).unwrap();
        let limit = Some((used.parse::<u64>().unwrap() << 10) + spare);
        let limit = Rlimit { current: limit, maximum: limit };
        prlimit(Pid::from_raw(worker as i32), resource, limit).unwrap();
        with_many_stalled(&mnt, || {
            wait_for("a refusal", || mnt.log().contains("so calls may wait"));
        });
        assert_eq!(mnt.worker_pid(), worker, "{field}");
    }
}

#[test]
fn where_the_kernel_cannot_resend_a_few_threads_answer_all_that_a_worker_left() {
    let mnt = TestMount::new();
    mnt.arm("terms.resend", "EIO always");
    mnt.mount("");
    with_many_stalled(&mnt, || {
        wait_for("a thread for each", || mnt.status()["threads"]["busy"].as_u64() >= Some(40));
        mnt.kill_worker();
        let tasks = fs::read_dir(format!("/proc/{}/task", mnt.worker_pid())).unwrap();
        assert!(tasks.count() < 40);
    });
}
