//! Expiry and eviction: which entry goes next.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use parking_lot::Mutex;

use super::index::{Age, Index};
use super::{Entry, Tier, Totals};
use crate::policy::Retention;
use crate::policy::units::Amount;
use crate::sys::Space;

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

    /// Whether the routine entries that there are could make up for one more of this size.
    pub(super) fn can_be_met_with(
        bytes: u64,
        retention: &Retention,
        totals: Totals,
        space: &Space,
    ) -> bool {
        let more =
            Totals { allocated: totals.allocated + bytes, entries: totals.entries + 1, ..totals };
        let needed = Self::of(retention, &more, space);
        let (entries, bytes) = totals.evictable();
        needed.bytes <= bytes && needed.entries <= entries
    }

    pub fn is_met(&self) -> bool {
        self.bytes == 0 && self.entries == 0
    }

    /// Counts an entry that has gone, and the bytes that went with it.
    pub fn reduce(&mut self, bytes: u64) {
        self.bytes = self.bytes.saturating_sub(bytes);
        self.entries = self.entries.saturating_sub(1);
    }
}

/// An entry that goes next, unless a lease covers it.
pub struct Candidate {
    pub entry: Arc<Entry>,
    /// If not, it goes early, for want of space.
    pub is_expired: bool,
    pass: Pass,
}

/// Three walks, each from the oldest entry on, in the order in which they are made.
#[derive(Clone, Copy)]
enum Pass {
    Routine,
    /// Only when space is short: the routine entries that the first walk had a reason to keep,
    /// unless they are held.
    LastResort,
    /// Only ever by expiry.
    Unsafe,
}

/// How far each [`Pass`] has got.
#[derive(Default)]
pub(super) struct Cursors([Cursor; 3]);

#[derive(Default)]
struct Cursor {
    after: Option<Age>,
    returns: Option<Instant>,
}

impl Cursors {
    pub fn next(
        &mut self,
        index: &Mutex<Index>,
        retention: &Retention,
        now: Timestamp,
        is_short: bool,
    ) -> Option<Candidate> {
        for cursor in &mut self.0 {
            if cursor.returns.is_some_and(|returns| returns <= Instant::now()) {
                *cursor = Cursor::default();
            }
        }
        let is_past = |entry: &Entry, keep: Duration| {
            now.as_microsecond().saturating_sub(entry.since) >= keep.as_micros() as i64
        };
        while let Some(entry) = self.first(index, Pass::Routine) {
            let is_expired = is_past(&entry, retention.keep_routine);
            if !(is_expired || is_short) {
                break;
            }
            let is_kept_long = entry.is_held() || entry.cause.settled;
            let stays = (is_kept_long && !is_past(&entry, retention.keep_unsafe))
                || index.lock().has_unsafe(&entry.incident().id);
            let candidate = Candidate { entry, is_expired, pass: Pass::Routine };
            if !stays {
                return Some(candidate);
            }
            self.pass_over(&candidate);
        }
        while let Some(entry) = self.first(index, Pass::LastResort).filter(|_| is_short) {
            let candidate = Candidate { entry, is_expired: false, pass: Pass::LastResort };
            if !candidate.entry.is_held() {
                return Some(candidate);
            }
            self.pass_over(&candidate);
        }
        let entry = self.first(index, Pass::Unsafe)?;
        let is_expired = is_past(&entry, retention.keep_unsafe);
        is_expired.then_some(Candidate { entry, is_expired, pass: Pass::Unsafe })
    }

    pub fn pass_over(&mut self, Candidate { entry, pass, .. }: &Candidate) {
        let cursor = &mut self.0[*pass as usize];
        cursor.after = Some((entry.since, entry.id));
        *cursor.returns.get_or_insert_with(|| Instant::now() + 100 * REST_PER_SKIP) +=
            REST_PER_SKIP;
    }

    fn first(&self, index: &Mutex<Index>, pass: Pass) -> Option<Arc<Entry>> {
        let tier = if matches!(pass, Pass::Unsafe) { Tier::Unsafe } else { Tier::Routine };
        index.lock().oldest(tier, self.0[pass as usize].after).next().cloned()
    }
}
