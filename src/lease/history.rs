//! What has happened to files, as far as rules depend on it and the disk does not show it.
//!
//! It outlives a worker exactly. Across a restart of the whole guard it is as of the last
//! [`History::save`], which is at unmount and otherwise moments old.

use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::memory::{Memory, Region, Table};
use crate::policy::units::age;
use crate::quarantine::Home;
use crate::sys::Stat;

const FILE: &str = "history.json";
/// Past this many, the older half is dropped.
const MAX_SIGHTINGS: usize = 200_000;
const MAX_OPENERS: usize = 32;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct FileHistory {
    /// The inode's birth time, which tells it from an earlier file with its number.
    born: Option<Timestamp>,
    /// Only where the filesystem has no birth times.
    pub created: Option<Timestamp>,
    pub moved: Option<Timestamp>,
    pub read: Option<Timestamp>,
    pub crashed: Option<Timestamp>,
    /// The actors that have opened it since the crash, each with the first handle that it got.
    pub openers: Vec<(u64, u64)>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Snapshot {
    files: Vec<(u64, FileHistory)>,
    sightings: Vec<(u64, Timestamp)>,
    /// Inodes that were open for writing. Unless a later snapshot clears this, they still were
    /// when the machine or the guard went down.
    writing: Vec<(u64, Option<Timestamp>)>,
}

pub struct History {
    files: Table<FileHistory>,
    sightings: Table<Timestamp>,
    changed: AtomicBool,
    /// Held while saving, so that no earlier snapshot lands after the last.
    closed: Mutex<bool>,
}

impl History {
    pub fn open(memory: &Memory) -> io::Result<Self> {
        Ok(Self {
            files: memory.table(Region::FileHistory)?,
            sightings: memory.table(Region::Sightings)?,
            changed: true.into(),
            closed: Mutex::new(false),
        })
    }

    pub fn of(&self, stat: &Stat) -> Option<FileHistory> {
        self.files.get(stat.ino).filter(|history| history.born == stat.born())
    }

    pub fn has_inode(&self, ino: u64) -> bool {
        self.files.contains(ino)
    }

    pub fn note(&self, stat: &Stat, change: impl FnOnce(&mut FileHistory)) -> io::Result<()> {
        self.note_inode(stat.ino, stat.born(), change)
    }

    fn note_inode(
        &self,
        ino: u64,
        born: Option<Timestamp>,
        change: impl FnOnce(&mut FileHistory),
    ) -> io::Result<()> {
        self.changed.store(true, Relaxed);
        self.files.update(ino, |slot| {
            slot.take_if(|history| history.born != born);
            change(slot.get_or_insert_with(|| FileHistory { born, ..FileHistory::default() }));
        })
    }

    pub fn forget(&self, ino: u64) {
        if self.files.remove(ino) {
            self.changed.store(true, Relaxed);
        }
    }

    pub fn sighted(&self, key: u64) -> Option<Timestamp> {
        self.sightings.get(key)
    }

    pub fn sight(&self, key: u64, now: Timestamp) -> io::Result<()> {
        if self.sightings.len() >= MAX_SIGHTINGS {
            let mut times: Vec<_> =
                self.sightings.entries().into_iter().map(|(_, time)| time).collect();
            times.sort_unstable();
            let median = times.get(times.len() / 2).copied().unwrap_or(now);
            self.sightings.retain(|_, time| *time > median);
        }
        self.changed.store(true, Relaxed);
        self.sightings.insert(key, now)
    }

    /// Drops the sightings and crashes that are older than any rule cares about.
    pub fn prune(&self, now: Timestamp, horizon: Duration) {
        let recent = |time: &Timestamp| age(now, *time) < horizon;
        self.sightings.retain(|_, time| recent(time));
        self.files.retain(|_, file| {
            file.crashed.as_ref().is_some_and(recent)
                || file.created.or(file.moved).or(file.read).is_some()
        });
    }

    pub fn has_changed(&self) -> bool {
        self.changed.load(Relaxed)
    }

    pub fn save(
        &self,
        home: &Home,
        writing: Vec<(u64, Option<Timestamp>)>,
        is_last: bool,
    ) -> io::Result<()> {
        let mut closed = self.closed.lock();
        if *closed && !is_last {
            return Ok(());
        }
        *closed = is_last;
        self.changed.store(false, Relaxed);
        let snapshot =
            Snapshot { files: self.files.entries(), sightings: self.sightings.entries(), writing };
        home.write(FILE, &serde_json::to_vec(&snapshot)?, 0o600)
            .inspect_err(|_| self.changed.store(true, Relaxed))
    }

    pub fn load(&self, home: &Home, now: Timestamp) -> io::Result<()> {
        let Some(bytes) = home.read(FILE)? else { return Ok(()) };
        let snapshot: Snapshot = serde_json::from_slice(&bytes)?;
        snapshot
            .files
            .into_iter()
            .try_for_each(|(ino, history)| self.files.insert(ino, history))?;
        snapshot
            .sightings
            .into_iter()
            .try_for_each(|(key, time)| self.sightings.insert(key, time))?;
        let crash = |(ino, born)| self.note_inode(ino, born, |history| history.crash(now));
        snapshot.writing.into_iter().try_for_each(crash)
    }
}

impl FileHistory {
    pub fn crash(&mut self, now: Timestamp) {
        self.crashed = Some(now);
        self.openers.clear();
    }

    pub fn first_handle_of(&self, actor: u64) -> Option<u64> {
        self.openers.iter().find(|(opener, _)| *opener == actor).map(|(_, handle)| *handle)
    }

    pub fn opened_by(&mut self, actor: u64, handle: u64) {
        if self.openers.len() >= MAX_OPENERS {
            // The first is most likely the restarted daemon.
            self.openers.remove(MAX_OPENERS / 2);
        }
        self.openers.push((actor, handle));
    }
}
