//! `dismiss` and `purge`: the two ways of giving entries up.

use serde::{Deserialize, Serialize};

use super::{Answer, Outcome, Selection};
use crate::error::Result;
use crate::guard::{Guard, Rules};
use crate::quarantine::{Entry, Event, Record, Tier};
use crate::text;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Purged {
    /// Bytes of disk. A file that is still open, or has another name, frees none.
    pub freed: u64,
}

/// How much it would hurt to lose an entry.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Risk {
    Routine,
    BesideUnsafe,
    Leased,
    Unsafe,
    UnsafeAndLeased,
}

impl Guard {
    pub(super) fn dismiss(&self, selection: &Selection, answer: &mut Answer<'_>) -> Result<()> {
        let entries = self.select(&Selection { only_unsafe: true, ..selection.clone() })?;
        self.store.await_scan(Tier::Routine).map_err(crate::error::Error::Failed)?;
        answer.total(entries.len())?;
        let delivered = entries.iter().try_for_each(|entry| {
            let moved = {
                let _door = self.door.read();
                self.at_any_cost(|| self.store.dismiss(entry))
            };
            if let Ok(moved) = &moved {
                let record = Record {
                    op: Some(moved.cause.op),
                    meant: true,
                    ..Record::about(Event::Dismiss, moved)
                };
                self.store.journal.add(&record);
            }
            answer.item(Outcome::new(self.view(moved.as_ref().unwrap_or(entry)), moved.map(drop)))
        });
        self.store.reconsider();
        delivered
    }

    /// With `free`, stops once that many bytes are freed.
    pub(super) fn purge(
        &self,
        selection: &Selection,
        free: Option<u64>,
        force: bool,
        dry_run: bool,
        answer: &mut Answer<'_>,
    ) -> Result<Purged> {
        let rules = self.rules();
        let mut entries = self.select(selection)?;
        entries.sort_by_cached_key(|entry| self.risk(&rules, entry));
        answer.total(entries.len())?;
        let (mut purged, mut routine) =
            (Purged::default(), Record::note(Event::Purge, String::new()));
        let mut routine_count = 0;
        let mut delivered = Ok(());
        for entry in entries.iter() {
            if delivered.is_err() || free.is_some_and(|wanted| purged.freed >= wanted) {
                break;
            }
            let frees = self.would_free(entry);
            let result = self.purge_one(&rules, entry, force, dry_run);
            match &result {
                // The rest are no safer.
                Err(Refusal::Needs(_)) if free.is_some() => break,
                Err(_) => {}
                Ok(()) if dry_run => purged.freed += frees,
                Ok(()) => {
                    purged.freed += frees;
                    if entry.tier == Tier::Unsafe {
                        self.store.journal.add(&Record::about(Event::Purge, entry));
                    } else {
                        (routine_count, routine.size) =
                            (routine_count + 1, routine.size + entry.size);
                    }
                    // Commits come first, unless they are waiting for this very space.
                    if free.is_none() {
                        std::thread::yield_now();
                    }
                }
            }
            delivered = answer.item(Outcome::new(self.view(entry), result));
        }
        if routine_count > 0 {
            self.store
                .journal
                .add(&Record { note: text::count(routine_count, "entry", "entries"), ..routine });
        }
        self.store.reconsider();
        delivered.map(|()| purged)
    }

    fn purge_one(
        &self,
        rules: &Rules,
        entry: &Entry,
        force: bool,
        dry_run: bool,
    ) -> std::result::Result<(), Refusal> {
        let door = self.door.read();
        // Asked again behind the door, since a lease may have been granted meanwhile.
        match self.risk(rules, entry) {
            Risk::Unsafe | Risk::UnsafeAndLeased if !force => {
                return Err(Refusal::Needs("it is unsafe"));
            }
            Risk::Leased if !force => return Err(Refusal::Needs("a lease covers it")),
            _ if dry_run => return Ok(()),
            _ => {}
        }
        let remains = self.store.destroy(entry)?;
        drop(door);
        drop(remains);
        self.note_destroyed(entry);
        Ok(())
    }

    fn risk(&self, rules: &Rules, entry: &Entry) -> Risk {
        match (entry.tier, self.is_leased(rules, entry, self.clock.now())) {
            (Tier::Unsafe, true) => Risk::UnsafeAndLeased,
            (Tier::Unsafe, false) => Risk::Unsafe,
            (Tier::Routine, true) => Risk::Leased,
            (Tier::Routine, false) if self.store.is_pinned(entry) => Risk::BesideUnsafe,
            (Tier::Routine, false) => Risk::Routine,
        }
    }

    fn would_free(&self, entry: &Entry) -> u64 {
        let is_open = !self.backing.handles.on_node(self.backing.node_of(entry.ino)).is_empty();
        let is_last = || {
            self.store
                .home
                .dir
                .stat(entry.stored())
                .is_ok_and(|stat| stat.nlink == 1 || stat.is_dir())
        };
        if entry.allocated > 0 && !is_open && is_last() { entry.allocated } else { 0 }
    }
}

#[derive(Debug, thiserror::Error)]
enum Refusal {
    #[error("{0}; add --force to delete it for good")]
    Needs(&'static str),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}
