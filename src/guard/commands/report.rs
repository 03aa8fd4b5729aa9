//! Commands that only look: `list`, `log`, `check`, and the guard's part of `status`.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::{Answer, EntryView, Selection};
use crate::error::{Cannot, Error, Result};
use crate::guard::{Guard, Tally, VerdictCount};
use crate::policy::Mode;
use crate::policy::units::age;
use crate::quarantine::{Entry, Position, Tier, Totals};
use crate::sys::Space;
use crate::text::readable;

const ENTRIES_SHOWN: usize = 20;
/// With more unsafe entries than this, `check` does not look at each one's name.
const NAMES_CHECKED: usize = 2000;
const STATUS_PATIENCE: Duration = Duration::from_millis(40);

/// The unsafe entries, in brief.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Alarms {
    pub r#unsafe: u64,
    pub bytes: u64,
    pub incidents: Vec<String>,
    /// The first few.
    pub entries: Vec<EntryView>,
    /// Whether one of their names may be taken again.
    pub needs_replace: bool,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct State {
    pub dir: String,
    pub mode: Mode,
    pub profile: String,
    pub rules: usize,
    pub quarantine: QuarantineState,
    pub leases: LeaseState,
    /// The reason for a meant wipe that is under way.
    pub allow: Option<String>,
    pub verdicts: Vec<VerdictCount>,
    pub copies: u64,
    pub healed: u64,
    /// How often a rule made walguard list a large directory.
    pub large_listings: u64,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct QuarantineState {
    pub dir: String,
    #[serde(flatten)]
    pub totals: Totals,
    /// The totals are still growing, because a new worker is reading the folders.
    pub indexing: bool,
    pub max_size: u64,
    pub min_free: u64,
    pub free: u64,
    /// How much more can come in before entries are evicted.
    pub headroom: u64,
    pub keep_routine_seconds: u64,
    pub keep_unsafe_seconds: u64,
    pub expired: u64,
    pub evicted: u64,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct LeaseState {
    pub taken: usize,
    pub oldest_seconds: u64,
}

impl Guard {
    pub(super) fn list(&self, selection: &Selection, answer: &mut Answer<'_>) -> Result<()> {
        self.select(selection)?.iter().try_for_each(|entry| answer.item(self.view(entry)))
    }

    pub(super) fn log(&self, mut position: Position, answer: &mut Answer<'_>) -> Result<Position> {
        self.store
            .journal
            .read(&mut position)
            .cannot("read the journal")?
            .try_for_each(|record| answer.item(record))?;
        Ok(position)
    }

    pub(super) fn alarms(&self) -> Result<Alarms> {
        self.store.await_scan(Tier::Unsafe).map_err(Error::Failed)?;
        self.measure_open_entries();
        let (totals, rules) = (self.store.totals(), self.rules());
        let (entries, incidents) = self.store.unsafe_sample(NAMES_CHECKED + 1);
        let is_taken = |entry: &Entry| {
            (!entry.is_dir && self.backing.root.stat(entry.path()).is_ok())
                || !rules.readers.usurpers(&self.evidence(), entry).is_empty()
        };
        Ok(Alarms {
            r#unsafe: totals.r#unsafe,
            bytes: totals.unsafe_bytes,
            incidents: incidents.iter().map(|id| id.to_string()).collect(),
            entries: entries.iter().take(ENTRIES_SHOWN).map(|entry| self.view(entry)).collect(),
            needs_replace: entries.len() > NAMES_CHECKED
                || entries.iter().any(|entry| is_taken(entry)),
        })
    }

    pub fn state(&self) -> Result<State> {
        let indexing = !self.store.is_scanned_by(Tier::Routine, Instant::now() + STATUS_PATIENCE);
        self.measure_open_entries();
        let (now, rules, totals) = (self.clock.now(), self.rules(), self.store.totals());
        let (policy, retention) = (&rules.policy, &rules.policy.quarantine);
        let space = Space::of(&self.backing.root).cannot("measure the filesystem")?;
        let (max_size, min_free) =
            (retention.max_size.of(space.bytes), retention.min_free.of(space.bytes));
        let leases = self.leases.list(now);
        Ok(State {
            dir: readable(&self.site.dir),
            mode: policy.mode,
            profile: policy.profile.clone(),
            rules: policy.rules.len(),
            quarantine: QuarantineState {
                dir: readable(&self.store.home.path),
                totals,
                indexing,
                max_size,
                min_free,
                free: space.free_bytes,
                headroom: max_size
                    .saturating_sub(totals.allocated)
                    .min(space.free_bytes.saturating_sub(min_free)),
                keep_routine_seconds: retention.keep_routine.as_secs(),
                keep_unsafe_seconds: retention.keep_unsafe.as_secs(),
                expired: self.counts.get(Tally::Expired),
                evicted: self.counts.get(Tally::Evicted),
            },
            leases: LeaseState {
                taken: leases.len(),
                oldest_seconds: leases.first().map_or(0, |lease| age(now, lease.taken).as_secs()),
            },
            allow: self.leases.allowance(now),
            verdicts: self.counts.verdicts(),
            copies: self.counts.get(Tally::Copies),
            healed: self.counts.get(Tally::Healed),
            large_listings: self.listings.large_reads.load(Relaxed),
        })
    }
}
