//! The entries in memory. Nothing here is stored: a scan of the folders rebuilds it all.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

use super::path::EntryPath;
use super::{Entry, EntryId, Tier};
use crate::hash;
use crate::sys::quota::Account;

/// An entry's place in the order of expiry.
pub(super) type Age = (i64, EntryId);

const FIRST: EntryId = EntryId(0);
const LAST: EntryId = EntryId(u64::MAX);

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Totals {
    pub entries: u64,
    pub bytes: u64,
    pub r#unsafe: u64,
    pub unsafe_bytes: u64,
    /// Bytes of disk, those of the folders included, which is what `max_size` limits.
    pub allocated: u64,
    pub unsafe_allocated: u64,
    /// The routine entries that are kept so that a restore can be undone.
    pub held: u64,
    pub held_allocated: u64,
}

impl Totals {
    /// How many entries, and how many bytes of disk, could be given up for space at the most.
    pub fn evictable(&self) -> (u64, u64) {
        let bytes = self.allocated.saturating_sub(self.unsafe_allocated + self.held_allocated);
        (self.entries.saturating_sub(self.r#unsafe + self.held), bytes)
    }
}

#[derive(Default)]
struct IncidentCounts {
    entries: u64,
    r#unsafe: u64,
    ended_alarms: u64,
    last_layer: u32,
}

#[derive(Default)]
pub(super) struct Index {
    by_id: FxHashMap<EntryId, Arc<Entry>>,
    by_age: [BTreeSet<Age>; 2],
    by_path: [BTreeSet<(EntryPath, EntryId)>; 2],
    by_inode: BTreeSet<(u64, EntryId)>,
    incidents: FxHashMap<Arc<str>, IncidentCounts>,
    /// The bytes of each directory that leads to entries, by a hash of its path.
    folder_bytes: FxHashMap<u64, u64>,
    /// The path of an unsafe entry that is being moved in, and may have left its place already.
    pub arriving: Option<PathBuf>,
    /// While the scan runs: entries that have left, which it may have seen and must not add.
    pub departed: Option<FxHashSet<EntryId>>,
    /// See [`super::Quarantine::unsafe_revision`].
    pub unsafe_revision: u64,
    pub totals: Totals,
    /// How many entries each user and group has here, and their bytes of disk.
    pub accounts: BTreeMap<Account, (u64, u64)>,
}

impl Index {
    /// For a look at anything but its path: see [`Self::lend`].
    pub fn get(&self, id: EntryId) -> Option<&Arc<Entry>> {
        self.by_id.get(&id)
    }

    /// An entry with a long path comes as a copy, so that using the path leaves the index small.
    pub fn lend(&self, id: EntryId) -> Option<Arc<Entry>> {
        self.get(id).map(|entry| sharing_path(entry, &[]))
    }

    /// Whether the entry is still what the caller saw. Its size may have changed.
    pub fn is_current(&self, entry: &Entry) -> bool {
        self.get(entry.id).is_some_and(|now| (now.state, now.since) == (entry.state, entry.since))
    }

    pub fn insert(&mut self, entry: Arc<Entry>) {
        self.remove(entry.id);
        let entry = self.compact(entry);
        self.unsafe_revision += u64::from(entry.is_unsafe());
        self.by_age[entry.tier() as usize].insert((entry.since, entry.id));
        self.by_path[entry.tier() as usize].insert((entry.path.clone(), entry.id));
        self.by_inode.insert((entry.ino, entry.id));
        self.count(&entry, u64::saturating_add);
        self.by_id.insert(entry.id, entry);
    }

    /// No path has more in common with an entry's than one of the two that sort next to it.
    fn compact(&self, entry: Arc<Entry>) -> Arc<Entry> {
        if !entry.path.is_long() {
            return entry;
        }
        let (paths, key) = (&self.by_path[entry.tier() as usize], (entry.path.clone(), entry.id));
        let neighbours =
            paths.range(..&key).next_back().into_iter().chain(paths.range(&key..).next());
        sharing_path(&entry, &neighbours.map(|(path, _)| path).collect::<Vec<_>>())
    }

    pub fn remove(&mut self, id: EntryId) {
        if let Some(entry) = self.by_id.remove(&id) {
            self.by_age[entry.tier() as usize].remove(&(entry.since, id));
            self.by_path[entry.tier() as usize].remove(&(entry.path.clone(), id));
            self.by_inode.remove(&(entry.ino, id));
            self.count(&entry, u64::saturating_sub);
        }
    }

    /// Removes an entry whose file has left.
    pub fn depart(&mut self, id: EntryId) {
        self.remove(id);
        if let Some(departed) = &mut self.departed {
            departed.insert(id);
        }
    }

    /// Notes what a directory at this path in the quarantine takes up now, and returns what it took.
    pub fn set_folder_bytes(&mut self, path: &Path, bytes: u64) -> u64 {
        let key = hash::key([path.as_os_str().as_bytes()]);
        let before = match bytes {
            0 => self.folder_bytes.remove(&key),
            _ => self.folder_bytes.insert(key, bytes),
        };
        let change =
            |total: &mut u64| *total = (*total + bytes).saturating_sub(before.unwrap_or(0));
        change(&mut self.totals.allocated);
        if path.starts_with(Tier::Unsafe.folder()) {
            change(&mut self.totals.unsafe_allocated);
        }
        before.unwrap_or(0)
    }

    pub fn has_folder(&self, path: &Path) -> bool {
        self.folder_bytes.contains_key(&hash::key([path.as_os_str().as_bytes()]))
    }

    fn count(&mut self, entry: &Entry, apply: fn(u64, u64) -> u64) {
        let step = |total: &mut u64, amount| *total = apply(*total, amount);
        let (totals, incident) = (&mut self.totals, &entry.incident().id);
        let counts = self.incidents.entry(incident.clone()).or_default();
        counts.last_layer = counts.last_layer.max(entry.folder.layer);
        step(&mut counts.entries, 1);
        step(&mut totals.entries, 1);
        step(&mut totals.bytes, entry.size);
        step(&mut totals.allocated, entry.allocated);
        if entry.is_unsafe() {
            step(&mut counts.r#unsafe, 1);
            step(&mut totals.r#unsafe, 1);
            step(&mut totals.unsafe_bytes, entry.size);
            step(&mut totals.unsafe_allocated, entry.allocated);
        }
        step(&mut counts.ended_alarms, entry.state.has_ended_alarm().into());
        if entry.is_held() {
            step(&mut totals.held, 1);
            step(&mut totals.held_allocated, entry.allocated);
        }
        if counts.entries == 0 {
            self.incidents.remove(incident);
        }
        for account in Account::all_of(entry.owner) {
            let (entries, bytes) = self.accounts.entry(account).or_default();
            step(entries, 1);
            step(bytes, entry.allocated);
            if *entries == 0 {
                self.accounts.remove(&account);
            }
        }
    }

    pub fn last_layer(&self, incident: &str) -> u32 {
        self.incidents.get(incident).map_or(1, |counts| counts.last_layer)
    }

    pub fn unsafe_incidents(&self) -> impl Iterator<Item = &Arc<str>> {
        self.incidents.iter().filter(|(_, counts)| counts.r#unsafe > 0).map(|(id, _)| id)
    }

    pub fn has_unsafe(&self, incident: &str) -> bool {
        self.count_unsafe(incident) > 0
    }

    pub fn has_ended_alarm(&self, incident: &str) -> bool {
        self.incidents.get(incident).is_some_and(|counts| counts.ended_alarms > 0)
    }

    pub fn count_entries(&self, incident: &str) -> u64 {
        self.incidents.get(incident).map_or(0, |counts| counts.entries)
    }

    pub fn count_unsafe(&self, incident: &str) -> u64 {
        self.incidents.get(incident).map_or(0, |counts| counts.r#unsafe)
    }

    /// A tier's entries from the oldest on, or from just past `after`.
    pub fn oldest(&self, tier: Tier, after: Option<Age>) -> impl Iterator<Item = Arc<Entry>> {
        let start = after.map_or(Bound::Unbounded, Bound::Excluded);
        let ages = self.by_age[tier as usize].range((start, Bound::Unbounded));
        ages.filter_map(|(_, id)| self.lend(*id))
    }

    pub fn newest(&self, tier: Tier) -> Option<i64> {
        Some(self.by_age[tier as usize].last()?.0)
    }

    pub fn at(&self, tier: Tier, path: &Path) -> impl Iterator<Item = Arc<Entry>> + use<'_> {
        let path = EntryPath::new(path.as_os_str().as_bytes());
        let paths = self.by_path[tier as usize].range((path.clone(), FIRST)..=(path, LAST));
        paths.filter_map(|(_, id)| self.lend(*id))
    }

    /// A tier's entries whose paths start with these bytes, from the first on or from past `after`.
    pub fn starting_with<'a>(
        &'a self,
        tier: Tier,
        prefix: &'a [u8],
        after: Option<&Entry>,
    ) -> impl Iterator<Item = Arc<Entry>> + use<'a> {
        let start = match after {
            Some(entry) => Bound::Excluded((entry.path.clone(), entry.id)),
            None => Bound::Included((EntryPath::new(prefix), FIRST)),
        };
        self.by_path[tier as usize]
            .range((start, Bound::Unbounded))
            .take_while(move |(path, _)| path.starts_with(prefix))
            .filter_map(|(_, id)| self.lend(*id))
    }

    pub fn of_inode(&self, ino: u64) -> impl Iterator<Item = Arc<Entry>> {
        self.by_inode.range((ino, FIRST)..=(ino, LAST)).filter_map(|(_, id)| self.lend(*id))
    }
}

fn sharing_path(entry: &Arc<Entry>, others: &[&EntryPath]) -> Arc<Entry> {
    match entry.path.is_long() {
        true => Arc::new(Entry { path: entry.path.sharing(others), ..Entry::clone(entry) }),
        false => entry.clone(),
    }
}
