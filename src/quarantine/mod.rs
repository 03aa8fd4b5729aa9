//! Where saved files wait: `TIER/FOLDER/original/path`, as plain files.
//!
//! Every change is one rename, link or unlink, so at any instant a file is in its place or here.

mod entry;
mod evict;
mod home;
mod index;
mod journal;
mod lines;
mod reserve;
mod restore;
mod save;
mod scan;

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::sys::{self, Dir, Stat};
pub use entry::{Cause, Entry, EntryId, Folder, Incident, Tier, Who};
pub use evict::{Shed, Shortfall};
pub use home::{Home, NAME, Pointer};
use index::Index;
pub use index::Totals;
pub use journal::{Event, Journal, Position, Record};
pub use lines::LineFile;
pub use restore::{Obstacle, Restorer};
pub use save::{Saving, Source};

pub struct Store {
    pub home: Home,
    pub journal: Journal,
    /// Lock order: `cursors`, then `state`.
    cursors: Mutex<evict::Cursors>,
    /// Held across each change to the folders, so that they and the index agree.
    state: Mutex<State>,
    progress: scan::Progress,
    /// Directories that leased files have moved into since the last [`Self::sync`].
    unsynced: Mutex<FxHashSet<PathBuf>>,
    /// Held by one sync at a time, so that none returns while another is doing its part.
    syncing: Mutex<()>,
}

#[derive(Default)]
struct State {
    index: Index,
    /// Directories that recent entries went into, each with the moment of its permissions.
    shelves: FxHashMap<PathBuf, (u64, Dir)>,
    /// While the scan runs: entries that have left, which it may have seen and must not add.
    departed: Option<FxHashSet<EntryId>>,
}

impl Store {
    /// The store is empty until [`Self::scan`] has run, and can take new entries meanwhile.
    pub fn new(home: Home) -> io::Result<Self> {
        Ok(Self {
            journal: Journal::new(home.clone())?,
            cursors: Mutex::default(),
            state: Mutex::new(State { departed: Some(FxHashSet::default()), ..State::default() }),
            progress: scan::Progress::default(),
            unsynced: Mutex::default(),
            syncing: Mutex::default(),
            home,
        })
    }

    /// Clears up after a crash. Only for the holder of the lock, before it saves anything.
    pub fn repair(&self) {
        if let Err(error) = self.home.clear_staging().and_then(|()| self.journal.repair()) {
            log::warn!("cannot tidy the quarantine: {error}");
        }
    }

    /// Makes the arrival of leased files durable. Only a filesystem without a journal could
    /// otherwise keep the removal of their old names and lose the new.
    pub fn sync(&self) -> io::Result<()> {
        let _syncing = self.syncing.lock();
        let shelves = std::mem::take(&mut *self.unsynced.lock());
        let dirs: FxHashSet<&Path> = shelves.iter().flat_map(|shelf| shelf.ancestors()).collect();
        let sync =
            |dir| sys::optional(self.home.dir.subdir(dir).and_then(|dir| dir.sync())).map(drop);
        dirs.into_iter().try_for_each(sync)
    }

    pub fn totals(&self) -> Totals {
        self.state.lock().index.totals
    }

    /// A tier's entries, oldest first.
    pub fn entries(&self, tier: Tier) -> Vec<Arc<Entry>> {
        let mut entries: Vec<Arc<Entry>> = Vec::new();
        loop {
            // In steps, so that no delete waits for a million.
            let (before, after) = (entries.len(), entries.last().map(|last| (last.since, last.id)));
            entries.extend(self.state.lock().index.oldest(tier, after).take(1024).cloned());
            if entries.len() == before {
                return entries;
            }
        }
    }

    /// The first `limit` unsafe entries, and the ids of all incidents that have one, oldest first.
    pub fn unsafe_sample(&self, limit: usize) -> (Vec<Arc<Entry>>, Vec<Arc<str>>) {
        let state = self.state.lock();
        let entries = state.index.oldest(Tier::Unsafe, None).take(limit).cloned().collect();
        let mut incidents: Vec<_> = state.index.unsafe_incidents().cloned().collect();
        drop(state);
        incidents.sort_unstable();
        (entries, incidents)
    }

    /// Every saved version of a path, oldest first.
    pub fn versions(&self, path: &Path) -> Vec<Arc<Entry>> {
        let state = self.state.lock();
        let mut found: Vec<_> =
            Tier::ALL.iter().flat_map(|&tier| state.index.at(tier, path)).cloned().collect();
        found.sort_by_key(|entry| entry.order());
        found
    }

    pub fn has_unsafe_at(&self, path: &Path) -> bool {
        self.state.lock().index.at(Tier::Unsafe, path).next().is_some()
    }

    /// A tier's entries below a directory that `wanted` picks.
    pub fn below(
        &self,
        tier: Tier,
        dir: &Path,
        wanted: impl Fn(&Entry) -> bool,
    ) -> Vec<Arc<Entry>> {
        let (prefix, state) = (dir.join(""), self.state.lock());
        let entries = state.index.starting_with(tier, prefix.as_os_str().as_bytes());
        entries.filter(|entry| wanted(entry)).cloned().collect()
    }

    /// The entries that are links to this inode.
    pub fn of_inode(&self, ino: u64) -> Vec<Arc<Entry>> {
        self.state.lock().index.of_inode(ino).cloned().collect()
    }

    /// Whether this is a routine entry that is kept for an unsafe one in its incident.
    pub fn is_pinned(&self, entry: &Entry) -> bool {
        entry.tier == Tier::Routine && self.state.lock().index.has_unsafe(&entry.incident().id)
    }

    /// Whether the entry is still what the caller saw. Its size may have changed.
    pub fn is_current(&self, entry: &Entry) -> bool {
        self.state.lock().is_current(entry)
    }

    /// Takes note of an inode's size: a daemon may go on writing to a file that is here.
    pub fn resize(&self, stat: &Stat) {
        let index = &mut self.state.lock().index;
        let size = (stat.size, stat.allocated());
        let stale: Vec<_> = index
            .of_inode(stat.ino)
            .filter(|entry| (entry.size, entry.allocated) != size)
            .cloned()
            .collect();
        for entry in stale {
            index.insert(Arc::new(Entry { size: size.0, allocated: size.1, ..(*entry).clone() }));
        }
    }

    /// Deletes an entry for good. Its blocks are freed when the result is dropped, which for a
    /// large file is slow, and so is left until the caller holds no lock.
    pub fn destroy(&self, entry: &Entry) -> io::Result<Option<OwnedFd>> {
        let stored = entry.stored();
        let (shelf, name) = sys::split(&stored);
        let mut state = self.state.lock();
        if !state.is_current(entry) {
            return Ok(None);
        }
        crate::fault::step("purge.unlink")?;
        let unlinked = self.home.dir.subdir(shelf).and_then(|dir| {
            let remains = dir.pin(name)?;
            dir.remove(name, entry.is_dir).map(|()| remains)
        });
        let remains = sys::optional(unlinked)?;
        self.depart(&mut state, entry);
        Ok(remains)
    }

    /// Forgets an entry whose file has left, and removes the directories that only led to it.
    fn depart(&self, state: &mut State, entry: &Entry) {
        state.index.remove(entry.id);
        if let Some(departed) = &mut state.departed {
            departed.insert(entry.id);
        }
        if crate::fault::step("entry.prune").is_ok() {
            self.prune(state, sys::split(&entry.stored()).0);
        }
    }

    fn prune(&self, state: &mut State, shelf: &Path) {
        // The tiers' own directories stay.
        for dir in shelf.ancestors().take_while(|dir| dir.components().nth(1).is_some()) {
            let (parent, name) = sys::split(dir);
            match sys::optional(self.home.dir.subdir(parent).and_then(|parent| parent.rmdir(name)))
            {
                Ok(_) => state.shelves.remove(dir),
                Err(_) => break,
            };
        }
    }
}

impl State {
    fn is_current(&self, entry: &Entry) -> bool {
        self.index
            .get(entry.id)
            .is_some_and(|now| (now.tier, now.since) == (entry.tier, entry.since))
    }
}
