//! The taken leases. A change is stored first, and only then seen.

use std::io;
use std::path::Path;
use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::{Mutex, RwLock};
use rustc_hash::FxHashMap;

use super::store::LeaseStore;
use super::{Lease, Move};
use crate::policy::anchors::{Anchor, Anchors};
use crate::policy::pattern::Pattern;
use crate::policy::{Effect, Hold};

pub struct Leases {
    /// Held across each change. Lock order: `store`, then `table`.
    store: Mutex<Box<dyn LeaseStore>>,
    table: RwLock<Table>,
}

#[derive(Default)]
struct Table {
    by_id: FxHashMap<Arc<str>, Filed>,
    anchors: Anchors<Arc<str>>,
    allowances: Vec<Arc<str>>,
}

struct Filed {
    lease: Lease,
    glob: Option<Pattern>,
    anchors: Vec<Anchor>,
}

impl Leases {
    pub fn load(mut store: impl LeaseStore + 'static) -> io::Result<Self> {
        let mut table = Table::default();
        for lease in store.load()? {
            table.insert(lease)?;
        }
        Ok(Self { store: Mutex::new(Box::new(store)), table: RwLock::new(table) })
    }

    /// An empty table, for a reader who is not allowed to see the stored one.
    pub fn unknown(store: impl LeaseStore + 'static) -> Self {
        Self { store: Mutex::new(Box::new(store)), table: RwLock::default() }
    }

    pub fn len(&self) -> usize {
        self.table.read().by_id.len()
    }

    /// The live leases, oldest first.
    pub fn list(&self, now: Timestamp) -> Vec<Lease> {
        let mut leases: Vec<_> =
            self.table.read().by_id.values().map(|filed| filed.lease.clone()).collect();
        leases.retain(|lease| !lease.has_ended(now));
        leases.sort_by_key(|lease| lease.taken);
        leases
    }

    /// The live leases on a file.
    pub fn covering(&self, path: &Path, now: Timestamp) -> Vec<Hold> {
        let table = self.table.read();
        let candidates = table.anchors.candidates(path).filter_map(|id| table.by_id.get(id));
        let live = candidates.filter(|filed| !filed.lease.has_expired(now) && filed.covers(path));
        let mut holds: Vec<Hold> = live.map(|filed| hold(&filed.lease)).collect();
        holds.sort_by(|a, b| a.name.cmp(&b.name));
        holds.dedup_by(|a, b| a.name == b.name);
        holds
    }

    /// The reason for the meant wipe that is under way, if one is.
    pub fn allowance(&self, now: Timestamp) -> Option<String> {
        let table = self.table.read();
        let mut leases = table.allowances.iter().filter_map(|id| table.by_id.get(id));
        leases.find(|filed| !filed.lease.has_ended(now))?.lease.allow.clone()
    }

    /// Lets `change` make or alter the lease with this id. It sees `None` if there is no live one.
    pub fn update(
        &self,
        id: &str,
        now: Timestamp,
        change: impl FnOnce(Option<Lease>) -> Option<Lease>,
    ) -> io::Result<Option<Lease>> {
        let mut store = self.store.lock();
        let old = self.table.read().by_id.get(id).map(|filed| filed.lease.clone());
        let Some(lease) = change(old.filter(|lease| !lease.has_expired(now))) else {
            return Ok(None);
        };
        store.put(&lease)?;
        self.table.write().insert(lease.clone())?;
        Ok(Some(lease))
    }

    pub fn release(&self, id: &str) -> io::Result<Option<Lease>> {
        let mut store = self.store.lock();
        if !self.table.read().by_id.contains_key(id) {
            return Ok(None);
        }
        store.remove(&[id.to_owned()])?;
        Ok(self.table.write().remove(id))
    }

    /// Drops the leases whose time or processes are over, and returns them.
    pub fn reap(&self, now: Timestamp) -> Vec<Lease> {
        let mut store = self.store.lock();
        let ended = |filed: &Filed| filed.lease.has_ended(now).then(|| filed.lease.id.clone());
        let ids: Vec<String> = self.table.read().by_id.values().filter_map(ended).collect();
        if ids.is_empty() {
            return Vec::new();
        }
        // They are just as much over at the next load, if this fails.
        let _ = store.remove(&ids);
        let mut table = self.table.write();
        ids.iter().filter_map(|id| table.remove(id)).collect()
    }

    /// Extends leases to where a directory is about to be. They go on covering the old place too,
    /// so it does no harm if the rename then fails.
    pub fn follow(&self, from: &Path, to: &Path) -> io::Result<()> {
        let mut store = self.store.lock();
        let followed: Vec<Lease> =
            self.table.read().by_id.values().filter_map(|filed| filed.followed(from, to)).collect();
        for lease in followed {
            store.put(&lease)?;
            self.table.write().insert(lease)?;
        }
        Ok(())
    }
}

fn hold(lease: &Lease) -> Hold {
    let effect = if lease.quiet { Effect::Quiet } else { Effect::Alarm };
    Hold { name: lease.id.clone(), holder: Some(lease.holder.clone()), effect }
}

impl Table {
    fn insert(&mut self, lease: Lease) -> io::Result<()> {
        let id: Arc<str> = lease.id.as_str().into();
        let glob = lease
            .allow
            .is_none()
            .then(|| Pattern::glob(&lease.glob))
            .transpose()
            .map_err(io::Error::other)?;
        self.remove(&id);
        let mut anchors: Vec<_> =
            lease.moves.iter().map(|moved| self.anchors.add_directory(&moved.now, &id)).collect();
        match &glob {
            Some(glob) => anchors.extend(self.anchors.add_glob(glob, &id)),
            None => self.allowances.push(id.clone()),
        }
        self.by_id.insert(id, Filed { lease, glob, anchors });
        Ok(())
    }

    fn remove(&mut self, id: &str) -> Option<Lease> {
        let (id, filed) = self.by_id.remove_entry(id)?;
        filed.anchors.iter().for_each(|anchor| self.anchors.remove(anchor, &id));
        self.allowances.retain(|other| *other != id);
        Some(filed.lease)
    }
}

impl Filed {
    fn covers(&self, path: &Path) -> bool {
        let Some(glob) = &self.glob else { return false };
        let before = |moved: &Move| {
            path.strip_prefix(&moved.now).is_ok_and(|rest| glob.matches(&moved.was.join(rest)))
        };
        glob.matches(path) || self.lease.moves.iter().any(before)
    }

    /// The lease with what it needs to cover the same files after the rename, if it needs anything.
    fn followed(&self, from: &Path, to: &Path) -> Option<Lease> {
        let glob = self.glob.as_ref()?;
        let join = |dir: &Path, rest: &Path| dir.iter().chain(rest).collect();
        let carried =
            self.lease.moves.iter().filter_map(|moved| match moved.now.strip_prefix(from) {
                Ok(rest) => Some(Move { was: moved.was.clone(), now: join(to, rest) }),
                Err(_) => Some(Move {
                    was: join(&moved.was, from.strip_prefix(&moved.now).ok()?),
                    now: to.into(),
                }),
            });
        let needed = |moved: &Move| {
            !glob.positions_below(&moved.was).is_subset(&glob.positions_below(&moved.now))
                && !self.lease.moves.contains(moved)
        };
        let new: Vec<Move> =
            carried.chain([Move { was: from.into(), now: to.into() }]).filter(needed).collect();
        (!new.is_empty())
            .then(|| Lease { moves: [&self.lease.moves[..], &new].concat(), ..self.lease.clone() })
    }
}
