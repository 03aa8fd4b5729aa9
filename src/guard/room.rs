//! Making room: on a schedule, and at once when a call runs out of space.

use std::io;

use super::counts::Tally;
use super::{Guard, Rules};
use crate::policy::units::Amount;
use crate::quarantine::{Entry, Event, Record, Shed, Shortfall, Tier};
use crate::sys::{ErrorExt, Space};
use crate::text::{self, inert};

/// Entries per turn at the door.
const BATCH: usize = 4;
/// The least that an ENOSPC frees, since the call rarely says how much it needs.
const LEAST: Shortfall = Shortfall { bytes: 4 << 20, entries: 1 };
const NEARLY_FULL: Amount = Amount::Percent(5.0);

impl Guard {
    /// Runs a call that needs about `bytes`, evicting routine entries for as long as it gets ENOSPC.
    pub fn with_room<T>(&self, bytes: u64, call: impl Fn() -> io::Result<T>) -> io::Result<T> {
        retry_while_full(call, |again| {
            let _door = self.door.read();
            self.evict_now(bytes, again)
        })
    }

    /// [`Self::with_room`], for a caller that holds the door.
    pub(super) fn evicting<T>(
        &self,
        bytes: u64,
        call: impl Fn() -> io::Result<T>,
    ) -> io::Result<T> {
        retry_while_full(call, |again| self.evict_now(bytes, again))
    }

    /// Like [`Self::evicting`], and then spends the reserve. For the guard's own small needs.
    pub(super) fn at_any_cost<T>(&self, mut call: impl FnMut() -> io::Result<T>) -> io::Result<T> {
        self.store
            .home
            .spending_reserve(|| retry_while_full(&mut call, |again| self.evict_now(0, again)))
    }

    /// Returns whether anything went. `again` means that the last eviction did not help.
    fn evict_now(&self, bytes: u64, again: bool) -> bool {
        if Tier::ALL.iter().any(|&tier| self.store.await_scan(tier).is_err()) {
            return false;
        }
        let Ok(space) = Space::of(&self.backing.root) else { return false };
        let (totals, free) = (self.store.totals(), space.free_bytes);
        // Neither a call that could never fit, nor one user's quota, may cost the whole routine tier.
        let is_hopeless = bytes
            > LEAST.bytes.max(free.saturating_add(totals.allocated - totals.unsafe_allocated));
        let has_room = free > bytes.saturating_add(LEAST.bytes)
            && (space.inodes == 0 || space.free_inodes > 0);
        if is_hopeless || (again && has_room) {
            return false;
        }
        let mut shortfall =
            Shortfall { bytes: LEAST.bytes.max(bytes.saturating_sub(free)), ..LEAST };
        let (rules, mut any) = (self.rules(), false);
        loop {
            let shed = self.shed(&rules, &mut shortfall);
            any |= !(shed.evicted.is_empty() && shed.expired.is_empty());
            if shortfall.is_met() || !shed.unfinished {
                return any;
            }
        }
    }

    /// Expires and evicts by the policy. `pause` is called between batches, with whether space is
    /// short, and returns whether to go on.
    pub fn sweep(&self, mut pause: impl FnMut(bool) -> bool) -> io::Result<()> {
        // Without the unsafe entries, there is no telling which routine ones they keep.
        self.store.await_scan(Tier::Unsafe).map_err(io::Error::other)?;
        let rules = self.rules();
        let space = Space::of(&self.backing.root)?;
        let mut shortfall = Shortfall::of(&rules.policy.quarantine, &self.store.totals(), &space);
        loop {
            let shed = {
                let _door = self.door.read();
                self.shed(&rules, &mut shortfall)
            };
            let unfinished = shed.unfinished;
            drop(shed);
            if !(unfinished && pause(!shortfall.is_met())) {
                return Ok(());
            }
        }
    }

    fn shed(&self, rules: &Rules, shortfall: &mut Shortfall) -> Shed {
        let now = self.clock.now();
        let is_leased = |entry: &Entry| self.is_leased(rules, entry, now);
        let shed = self.store.shed(&rules.policy.quarantine, now, shortfall, BATCH, is_leased);
        for (event, tally, entries) in [
            (Event::Expire, Tally::Expired, &shed.expired),
            (Event::Evict, Tally::Evicted, &shed.evicted),
        ] {
            if entries.is_empty() {
                continue;
            }
            self.counts.add(tally, entries.len());
            entries.iter().for_each(|entry| self.note_destroyed(entry));
            for entry in entries.iter().filter(|entry| entry.tier == Tier::Unsafe) {
                log::warn!(
                    "the unsafe entry {} is past keep_unsafe, and is gone",
                    inert(entry.path())
                );
                self.store.journal.add(&Record::about(event, entry));
                self.store.reconsider();
            }
            let size = entries.iter().map(|entry| entry.size).sum();
            self.store.journal.add(&Record {
                size,
                ..Record::note(event, text::count(entries.len() as u64, "entry", "entries"))
            });
        }
        shed
    }

    pub(super) fn note_destroyed(&self, entry: &Entry) {
        // Another name, here or in the tree, keeps the inode and so its history.
        if self.history.has_inode(entry.ino)
            && self.store.of_inode(entry.ino).is_empty()
            && !self.backing.is_named(self.backing.node_of(entry.ino))
        {
            self.history.forget(entry.ino);
        }
    }

    pub(super) fn is_nearly_full(&self, rules: &Rules) -> bool {
        Space::of(&self.backing.root).is_ok_and(|space| {
            space.free_bytes
                < rules.policy.quarantine.min_free.of(space.bytes).max(NEARLY_FULL.of(space.bytes))
                || space.free_inodes < NEARLY_FULL.of(space.inodes)
        })
    }
}

fn retry_while_full<T>(
    mut call: impl FnMut() -> io::Result<T>,
    free_some: impl Fn(bool) -> bool,
) -> io::Result<T> {
    let mut again = false;
    loop {
        match call() {
            Err(error) if error.is_full() && free_some(again) => again = true,
            result => return result,
        }
    }
}
