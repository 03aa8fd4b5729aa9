//! Keeping a commit apart from whatever would make its decision wrong.
//!
//! The kernel locks the names that a call is given, but not the path to them, and it knows nothing
//! of restores or leases.

use std::collections::{BTreeSet, VecDeque};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Instant;

use parking_lot::{Condvar, Mutex, RwLock};

use crate::memory::{Memory, Region, Table};

/// A call that is overtaken by more changes than this decides again, whatever they were.
const CHANGES_KEPT: usize = 4096;

pub struct Namespace {
    /// Held for a commit alone, which is a few renames: shared for a file's, and exclusive for a
    /// directory's rename or a restore. It comes before every other lock.
    pub lock: RwLock<PathChanges>,
    /// By directory: the last rename out of it that leaves its source name taken, with the inode
    /// that had that name.
    pub swaps: Table<(u64, u64)>,
    commits: Mutex<Commits>,
    commit_ended: Condvar,
}

/// The last paths that came to stand for something else, with all that is below them.
#[derive(Default)]
pub struct PathChanges {
    paths: VecDeque<PathBuf>,
    revision: usize,
}

impl PathChanges {
    pub fn revision(&self) -> usize {
        self.revision
    }

    pub fn add(&mut self, path: &Path) {
        self.paths.truncate(CHANGES_KEPT - 1);
        self.paths.push_front(path.into());
        self.revision += 1;
    }

    /// Whether a change since `revision` may have been at or above one of these paths, or `below`.
    pub fn touch(&self, paths: &[PathBuf], revision: usize, below: bool) -> bool {
        let count = self.revision - revision;
        let is_related =
            |a: &PathBuf| paths.iter().any(|b| b.starts_with(a) || (below && a.starts_with(b)));
        count > self.paths.len() || self.paths.iter().take(count).any(is_related)
    }
}

#[derive(Default)]
struct Commits {
    running: BTreeSet<u64>,
    started: u64,
}

/// A commit that is under way, until this is dropped.
pub struct Running<'a>(&'a Namespace, u64);

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.0.commits.lock().running.remove(&self.1);
        self.0.commit_ended.notify_all();
    }
}

impl Namespace {
    pub fn open(memory: &Memory) -> io::Result<Self> {
        let (lock, commits, commit_ended) = Default::default();
        Ok(Self { lock, swaps: memory.table(Region::Swaps)?, commits, commit_ended })
    }

    /// Call this before checking that a decision still stands.
    pub fn start_commit(&self) -> Running<'_> {
        let commits = &mut *self.commits.lock();
        commits.started += 1;
        commits.running.insert(commits.started);
        Running(self, commits.started)
    }

    /// Waits for the commits that may have missed a new lease or policy, and holds up no other.
    pub fn await_commits(&self) {
        let mut commits = self.commits.lock();
        let last = commits.started;
        let is_running = |it: &mut Commits| it.running.first().is_some_and(|first| *first <= last);
        self.commit_ended.wait_while(&mut commits, is_running);
    }

    pub fn close(&self, deadline: Instant, last: impl FnOnce()) {
        let _closed = self.lock.try_write_until(deadline);
        let is_running = |commits: &mut Commits| !commits.running.is_empty();
        self.commit_ended.wait_while_until(&mut self.commits.lock(), is_running, deadline);
        last();
    }
}
