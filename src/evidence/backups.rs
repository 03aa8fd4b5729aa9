//! Noticing a backup that leaves DIR out, because the guard has made it another filesystem.
//!
//! Such a program stats DIR, but on a busy mount the kernel mostly answers that from its cache.
//! So all processes are looked at now and then as well, which finds any backup that takes a while.

use std::path::PathBuf;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};

use crate::identity::BackupTool;
use crate::sys::mounts;
use crate::sys::proc::{self, Task};
use crate::text::escaped;

/// Past the next nightly backup, which shows whether it has been mended.
const SHOWN_FOR: SignedDuration = SignedDuration::from_hours(36);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SkippedBackup {
    pub time: Timestamp,
    /// As escaped text.
    pub what: String,
}

impl SkippedBackup {
    pub const FIX: &str = "back that directory up by its own path, and exclude it from this backup";
}

pub struct Backups {
    /// The mount's.
    device: u64,
    /// The threads that have been looked at lately, so that the daemon's calls cost nothing.
    seen: [AtomicU32; 256],
    reported: Mutex<FxHashSet<u32>>,
    last: Mutex<Option<SkippedBackup>>,
}

impl Backups {
    pub fn new(device: u64) -> Self {
        let seen = [const { AtomicU32::new(0) }; _];
        Self { device, seen, reported: Mutex::default(), last: Mutex::default() }
    }

    pub fn last(&self, now: Timestamp) -> Option<SkippedBackup> {
        self.last.lock().clone().filter(|last| now.duration_since(last.time) < SHOWN_FOR)
    }

    /// A thread has asked about DIR itself.
    pub fn note_visit(&self, thread: u32, now: Timestamp) {
        if self.seen[thread as usize % self.seen.len()].swap(thread, Relaxed) != thread {
            self.look_at(thread, now);
        }
    }

    pub fn look_at_all(&self, now: Timestamp) {
        let pids = proc::pids().unwrap_or_default();
        self.seen.iter().for_each(|thread| thread.store(0, Relaxed));
        self.reported.lock().retain(|pid| pids.contains(pid));
        for pid in pids {
            self.look_at(pid, now);
        }
    }

    fn look_at(&self, thread: u32, now: Timestamp) -> Option<()> {
        let program = proc::short_name(thread)?;
        let (tool, pid) = (BackupTool::of(program.to_str()?)?, proc::process_of(thread)?);
        // rsync's receiver has the sender's command line, and works in the destination.
        if tool == BackupTool::Rsync && is_receiver(pid) {
            return None;
        }
        let (source, dir) = self.find_skipped(tool, pid)?;
        self.reported.lock().insert(pid).then_some(())?;
        let what = format!(
            "{} (pid {pid}) began a copy of {} that stays on one filesystem, and so leaves out the mount {}",
            escaped(&program),
            escaped(&source),
            escaped(&dir)
        );
        log::warn!("{what}; {}", SkippedBackup::FIX);
        *self.last.lock() = Some(SkippedBackup { time: now, what });
        Some(())
    }

    /// A source and DIR, as that process has them, if it would have had DIR but for the guard.
    fn find_skipped(&self, tool: BackupTool, pid: u32) -> Option<(PathBuf, PathBuf)> {
        let (words, cwd) = (proc::arguments(pid), proc::working_dir(pid)?.path);
        let words: Vec<&str> = words.iter().skip(1).map(String::as_str).collect();
        let table = mounts::of_process(pid).ok()?;
        table.iter().filter(|mount| mount.dev == self.device).find_map(|guard| {
            let is_beside = |source: &PathBuf| {
                mounts::around(&table, source).is_some_and(|mount| mount.id == guard.parent)
            };
            let mut sources = tool.sources_without(&words, &cwd, &guard.point).into_iter();
            Some((sources.find(is_beside)?, guard.point.clone()))
        })
    }
}

fn is_receiver(pid: u32) -> bool {
    Task::read(pid).is_some_and(|task| task.forked_without_exec())
}
