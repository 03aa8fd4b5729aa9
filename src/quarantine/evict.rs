//! Expiry and eviction: which entry goes next.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::index::Age;
use super::{Entry, Store, Tier, Totals};
use crate::policy::units::Amount;
use crate::policy::{Op, Retention};
use crate::sys::Space;
use crate::text::inert;

/// A file that a restore pushed aside is kept at least this long, even with the routine tier off.
const KEEP_DISPLACED: Duration = Duration::from_secs(3600);
/// Each entry that a cursor passes over delays its return by this much, which bounds the CPU
/// that goes into asking again about entries that must stay.
const REST_PER_SKIP: Duration = Duration::from_millis(1);

/// How much has to go.
#[derive(Clone, Copy, Debug, Default)]
pub struct Shortfall {
    pub bytes: u64,
    pub entries: u64,
}

impl Shortfall {
    pub fn of(retention: &Retention, totals: &Totals, space: &Space) -> Self {
        let min_inodes = match retention.min_free {
            Amount::Bytes(0) => 0,
            Amount::Bytes(_) => space.inodes / 100,
            share => share.of(space.inodes),
        };
        let below_min_free = retention.min_free.of(space.bytes).saturating_sub(space.free_bytes);
        let above_max_size = totals.allocated.saturating_sub(retention.max_size.of(space.bytes));
        let above_max_entries = totals.entries.saturating_sub(retention.max_entries);
        Self {
            bytes: below_min_free.max(above_max_size),
            entries: min_inodes.saturating_sub(space.free_inodes).max(above_max_entries),
        }
    }

    pub fn is_met(&self) -> bool {
        self.bytes == 0 && self.entries == 0
    }
}

/// What one round removed.
#[derive(Default)]
pub struct Shed {
    pub expired: Vec<Arc<Entry>>,
    pub evicted: Vec<Arc<Entry>>,
    /// It stopped at its limit, so there may be more.
    pub unfinished: bool,
    /// See [`Store::destroy`].
    remains: Vec<OwnedFd>,
}

/// Three walks from the oldest entry on, each remembering what it has passed over.
#[derive(Default)]
pub(super) struct Cursors {
    routine: Cursor,
    pinned: Cursor,
    r#unsafe: Cursor,
}

#[derive(Default)]
struct Cursor {
    after: Option<Age>,
    returns: Option<Instant>,
}

impl Cursor {
    fn next(&mut self, store: &Store, tier: Tier) -> Option<Arc<Entry>> {
        store.state.lock().index.oldest(tier, self.after).next().cloned()
    }

    fn skip(&mut self, entry: &Entry) {
        self.after = Some((entry.since, entry.id));
        *self.returns.get_or_insert_with(|| Instant::now() + 100 * REST_PER_SKIP) += REST_PER_SKIP;
    }
}

impl Store {
    /// Has the next round look again at entries that had to stay, because a reason has ended.
    pub fn reconsider(&self) {
        *self.cursors.lock() = Cursors::default();
    }

    /// Whether a routine entry of this size would outlast the eviction that makes room for it.
    pub fn has_room(&self, retention: &Retention, bytes: u64) -> bool {
        let Ok(space) = Space::of(&self.home.dir) else { return true };
        let mut totals = self.totals();
        let spare = Shortfall {
            bytes: totals.allocated - totals.unsafe_allocated,
            entries: totals.entries - totals.r#unsafe,
        };
        totals.allocated += bytes;
        totals.entries += 1;
        let needed = Shortfall::of(retention, &totals, &space);
        needed.bytes <= spare.bytes && needed.entries <= spare.entries
    }

    /// Looks at up to `limit` entries, and removes those that have expired or that `shortfall`
    /// calls for. An unsafe entry only ever expires, and nothing that `is_leased` goes at all.
    pub fn shed(
        &self,
        retention: &Retention,
        now: Timestamp,
        shortfall: &mut Shortfall,
        limit: usize,
        is_leased: impl Fn(&Entry) -> bool,
    ) -> Shed {
        let Cursors { routine, pinned, r#unsafe } = &mut *self.cursors.lock();
        for cursor in [&mut *routine, pinned, r#unsafe] {
            if cursor.returns.is_some_and(|returns| returns <= Instant::now()) {
                *cursor = Cursor::default();
            }
        }
        let older_than = |entry: &Entry, keep: Duration| {
            now.as_microsecond().saturating_sub(entry.since) >= keep.as_micros() as i64
        };
        let mut shed = Shed::default();
        for _ in 0..limit {
            let pressed = !shortfall.is_met();
            let expired = |entry: &Arc<Entry>| older_than(entry, retention.keep_routine);
            let (cursor, entry, is_expiry, stays) = if let Some(entry) =
                routine.next(self, Tier::Routine).filter(|entry| pressed || expired(entry))
            {
                let displaced =
                    entry.cause.op == Op::Displace && !older_than(&entry, KEEP_DISPLACED);
                let (is_expiry, stays) = (expired(&entry), displaced || self.is_pinned(&entry));
                (&mut *routine, entry, is_expiry, stays)
            } else if let Some(entry) = pinned.next(self, Tier::Routine).filter(|_| pressed) {
                (&mut *pinned, entry, false, false)
            } else if let Some(entry) = r#unsafe
                .next(self, Tier::Unsafe)
                .filter(|entry| older_than(entry, retention.keep_unsafe))
            {
                (&mut *r#unsafe, entry, true, false)
            } else {
                return shed;
            };
            if stays
                || is_leased(&entry)
                || self.shed_one(&entry, is_expiry, shortfall, &mut shed).is_err()
            {
                cursor.skip(&entry);
            }
        }
        Shed { unfinished: true, ..shed }
    }

    fn shed_one(
        &self,
        entry: &Arc<Entry>,
        is_expiry: bool,
        shortfall: &mut Shortfall,
        shed: &mut Shed,
    ) -> io::Result<()> {
        let remains = self.destroy(entry);
        shed.remains.extend(remains.inspect_err(|error| {
            log::warn!("cannot remove {}: {error}", inert(&entry.stored()))
        })?);
        shortfall.bytes = shortfall.bytes.saturating_sub(entry.allocated);
        shortfall.entries = shortfall.entries.saturating_sub(1);
        if is_expiry { &mut shed.expired } else { &mut shed.evicted }.push(entry.clone());
        Ok(())
    }
}
