//! Telling a disk that does not answer from a process that does not.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// How long a thread must be stuck to count.
pub const PATIENCE: Duration = Duration::from_secs(1);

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
    line("State:\tD").and(line("voluntary_ctxt_switches:")).map(str::to_owned)
}

/// Each thread of a process that is not asleep: its id, its name, and its state's letter.
pub fn wakeful_threads(pid: u32) -> Vec<(u32, String, char)> {
    let describe = |task: fs::DirEntry| {
        let stat = String::from_utf8_lossy(&fs::read(task.path().join("stat")).ok()?).into_owned();
        let ((id, name), rest) =
            stat.rsplit_once(") ").and_then(|(it, rest)| Some((it.split_once(" (")?, rest)))?;
        Some((id.parse().ok()?, name.into(), rest.chars().next().filter(|&state| state != 'S')?))
    };
    fs::read_dir(format!("/proc/{pid}/task"))
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(describe)
        .collect()
}
