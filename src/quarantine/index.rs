//! The entries in memory. Nothing here is stored: a scan of the folders rebuilds it all.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::ops::Bound;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::{Entry, EntryId, Tier};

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
    /// Bytes of disk, which is what `max_size` limits.
    pub allocated: u64,
    pub unsafe_allocated: u64,
}

#[derive(Default)]
struct Tally {
    entries: u64,
    r#unsafe: u64,
    last_layer: u32,
}

#[derive(Default)]
pub(super) struct Index {
    by_id: FxHashMap<EntryId, Arc<Entry>>,
    by_age: [BTreeSet<Age>; 2],
    by_path: [BTreeSet<(Arc<OsStr>, EntryId)>; 2],
    by_inode: BTreeSet<(u64, EntryId)>,
    incidents: FxHashMap<Arc<str>, Tally>,
    pub totals: Totals,
}

impl Index {
    pub fn get(&self, id: EntryId) -> Option<&Arc<Entry>> {
        self.by_id.get(&id)
    }

    pub fn insert(&mut self, entry: Arc<Entry>) {
        self.remove(entry.id);
        self.by_age[entry.tier as usize].insert((entry.since, entry.id));
        self.by_path[entry.tier as usize].insert((entry.path.clone(), entry.id));
        self.by_inode.insert((entry.ino, entry.id));
        self.count(&entry, u64::saturating_add);
        self.by_id.insert(entry.id, entry);
    }

    pub fn remove(&mut self, id: EntryId) {
        if let Some(entry) = self.by_id.remove(&id) {
            self.by_age[entry.tier as usize].remove(&(entry.since, id));
            self.by_path[entry.tier as usize].remove(&(entry.path.clone(), id));
            self.by_inode.remove(&(entry.ino, id));
            self.count(&entry, u64::saturating_sub);
        }
    }

    fn count(&mut self, entry: &Entry, apply: fn(u64, u64) -> u64) {
        let step = |total: &mut u64, amount| *total = apply(*total, amount);
        let (totals, incident) = (&mut self.totals, &entry.incident().id);
        let tally = self.incidents.entry(incident.clone()).or_default();
        tally.last_layer = tally.last_layer.max(entry.folder.layer);
        step(&mut tally.entries, 1);
        step(&mut totals.entries, 1);
        step(&mut totals.bytes, entry.size);
        step(&mut totals.allocated, entry.allocated);
        if entry.tier == Tier::Unsafe {
            step(&mut tally.r#unsafe, 1);
            step(&mut totals.r#unsafe, 1);
            step(&mut totals.unsafe_bytes, entry.size);
            step(&mut totals.unsafe_allocated, entry.allocated);
        }
        if tally.entries == 0 {
            self.incidents.remove(incident);
        }
    }

    pub fn last_layer(&self, incident: &str) -> u32 {
        self.incidents.get(incident).map_or(1, |tally| tally.last_layer)
    }

    pub fn unsafe_incidents(&self) -> impl Iterator<Item = &Arc<str>> {
        self.incidents.iter().filter(|(_, tally)| tally.r#unsafe > 0).map(|(id, _)| id)
    }

    pub fn has_unsafe(&self, incident: &str) -> bool {
        self.incidents.get(incident).is_some_and(|tally| tally.r#unsafe > 0)
    }

    /// A tier's entries from the oldest on, or from just past `after`.
    pub fn oldest(&self, tier: Tier, after: Option<Age>) -> impl Iterator<Item = &Arc<Entry>> {
        let start = after.map_or(Bound::Unbounded, Bound::Excluded);
        let ages = self.by_age[tier as usize].range((start, Bound::Unbounded));
        ages.filter_map(|(_, id)| self.get(*id))
    }

    pub fn at(&self, tier: Tier, path: &Path) -> impl Iterator<Item = &Arc<Entry>> + use<'_> {
        let path: Arc<OsStr> = path.as_os_str().into();
        let paths = self.by_path[tier as usize].range((path.clone(), FIRST)..=(path, LAST));
        paths.filter_map(|(_, id)| self.get(*id))
    }

    /// A tier's entries whose paths start with these bytes.
    pub fn starting_with<'a>(
        &'a self,
        tier: Tier,
        prefix: &'a [u8],
    ) -> impl Iterator<Item = &'a Arc<Entry>> {
        self.by_path[tier as usize]
            .range((OsStr::from_bytes(prefix).into(), FIRST)..)
            .take_while(move |(path, _)| path.as_bytes().starts_with(prefix))
            .filter_map(|(_, id)| self.get(*id))
    }

    pub fn of_inode(&self, ino: u64) -> impl Iterator<Item = &Arc<Entry>> {
        self.by_inode.range((ino, FIRST)..=(ino, LAST)).filter_map(|(_, id)| self.get(*id))
    }
}
