//! Telling a disk that does not answer from a process that does not.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// How long a thread must be stuck to count.
pub const PATIENCE: Duration = Duration::from_secs(1);
/// The name of the thread that writes the log. It may wait for good, and holds nobody up.
pub const BYSTANDER: &str = "log";

/// Leaves this thread with standard error as its only descriptor. A thread that waits for a disk
/// outlives the death of its process, and would otherwise keep every socket and lock open.
pub fn stand_aside() {
    // SAFETY: only this thread's own new table is changed, and its caller uses nothing else in it.
    unsafe {
        if libc::unshare(libc::CLONE_FILES) == 0 {
            let open = fs::read_dir("/proc/thread-self/fd").into_iter().flatten().flatten();
            let open: Vec<i32> =
                open.filter_map(|it| it.file_name().to_str()?.parse().ok()).collect();
            for fd in open.into_iter().filter(|&fd| fd != libc::STDERR_FILENO) {
                libc::close(fd);
            }
        }
    }
}

/// The wait status of a process that has ended, but for a [`BYSTANDER`] that waits for its disk.
pub fn status_if_held_up(pid: u32) -> Option<i32> {
    let (count, threads) = (fs::read_dir(format!("/proc/{pid}/task")).ok()?.count(), threads(pid));
    let [(_, _, 'Z'), (_, name, 'D')] = &threads[..] else { return None };
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    stat.split_whitespace().last()?.parse().ok().filter(|_| count == 2 && name == BYSTANDER)
}

/// How many of a process's threads stay in one uninterruptible wait for [`PATIENCE`]. It returns
/// as soon as each has been seen to move, so it takes that long only if the answer is not zero.
pub fn stuck_threads(pid: u32) -> usize {
    let tasks = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let with_switches = |path: PathBuf| Some((switches_if_waiting(&path)?, path));
    let mut stuck: Vec<_> =
        tasks.filter_map(|it| with_switches(it.path().join("status"))).collect();
    let started = Instant::now();
    while !stuck.is_empty() && started.elapsed() < PATIENCE {
        std::thread::sleep((started.elapsed() / 2).max(Duration::from_millis(1)));
        stuck.retain(|(switches, path)| switches_if_waiting(path).as_ref() == Some(switches));
    }
    stuck.len()
}

/// The line that counts how often a thread has gone to sleep, if it is waiting uninterruptibly.
fn switches_if_waiting(status: &Path) -> Option<String> {
    let status = String::from_utf8_lossy(&fs::read(status).ok()?).into_owned();
    let line = |start: &str| status.lines().find(|line| line.starts_with(start));
    line("Name:\t").filter(|name| name.split_whitespace().last() != Some(BYSTANDER))?;
    line("State:\tD").and(line("voluntary_ctxt_switches:")).map(str::to_owned)
}

/// Each thread of a process that is not asleep, short of the [`BYSTANDER`].
pub fn wakeful_threads(pid: u32) -> Vec<(u32, String, char)> {
    let mut threads = threads(pid);
    threads.retain(|(_, name, state)| *state != 'S' && name != BYSTANDER);
    threads
}

/// Each one's id, its name, and its state's letter.
fn threads(pid: u32) -> Vec<(u32, String, char)> {
    let describe = |task: fs::DirEntry| {
        let stat = String::from_utf8_lossy(&fs::read(task.path().join("stat")).ok()?).into_owned();
        let ((id, name), rest) =
            stat.rsplit_once(") ").and_then(|(it, rest)| Some((it.split_once(" (")?, rest)))?;
        Some((id.parse().ok()?, name.into(), rest.chars().next()?))
    };
    fs::read_dir(format!("/proc/{pid}/task"))
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(describe)
        .collect()
}
