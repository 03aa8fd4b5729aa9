//! Going through the unsafe entries, a little at a time, for those whose alarms have settled.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Volume, reclaim};
use crate::quarantine::{Entry, Tier};
use crate::sys::{self, sched};
use crate::text::escaped;

/// The time for settling in each round of chores.
const TURN: Duration = Duration::from_millis(20);

#[derive(Default)]
pub struct Settler {
    /// What the present pass has yet to look at, newest first.
    backlog: Vec<Arc<Entry>>,
    pace: Pace,
}

impl Settler {
    /// Dismisses the unsafe entries that evidence shows to be needed no more.
    pub fn take_turn(&mut self, volume: &Volume) -> io::Result<()> {
        let (quarantine, started, used) = (&volume.quarantine, Instant::now(), sched::time_used());
        if !volume.is_sweeper() {
            return Ok(());
        }
        if self.backlog.is_empty() {
            let revision = quarantine.unsafe_revision();
            if !self.pace.is_due(revision, started) {
                return Ok(());
            }
            let (engine, entries) = (volume.engine(), quarantine.entries(Tier::Unsafe));
            self.backlog = entries.into_iter().rev().filter(|it| engine.may_settle(it)).collect();
            self.pace = Pace::new(revision, !self.backlog.is_empty());
        }
        let mut settled = Ok(());
        while settled.is_ok()
            && started.elapsed() < TURN
            && let Some(entry) = self.backlog.pop()
        {
            settled = settle(volume, &entry);
        }
        self.pace.note_turn(sched::time_used() - used, Instant::now());
        settled
    }
}

fn settle(volume: &Volume, entry: &Entry) -> io::Result<()> {
    if let Some(why) = volume.engine().why_settled(entry)
        && volume.quarantine.is_current(entry)
        && !volume.restoring.contains(&entry.id)
        && sys::optional(reclaim::dismiss(volume, entry, Some(&why)))?.is_some()
    {
        log::info!("the alarm for {} has settled: {why}", escaped(entry.path()));
        volume.quarantine.reconsider();
    }
    Ok(())
}

/// When the next pass is due: at once after a change, and otherwise so that passes take 1% of a core.
#[derive(Default)]
struct Pace {
    /// The quarantine's, when the last pass began.
    revision: u64,
    /// CPU time, so that a wait for a frozen disk does not put the next pass off for hours.
    spent: Duration,
    /// `None` if no entry can settle.
    next_pass: Option<Instant>,
}

impl Pace {
    fn new(revision: u64, has_candidates: bool) -> Self {
        Self { revision, spent: Duration::ZERO, next_pass: has_candidates.then(Instant::now) }
    }

    fn is_due(&self, revision: u64, now: Instant) -> bool {
        revision != self.revision || self.next_pass.is_some_and(|next| now >= next)
    }

    fn note_turn(&mut self, spent: Duration, ended: Instant) {
        self.spent += spent;
        self.next_pass = self.next_pass.map(|_| ended + 100 * self.spent);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether a pass is due at `revision`, so many seconds after one at revision 1 that took `took`.
    fn is_due(has_candidates: bool, took: Duration, revision: u64, seconds: u64) -> bool {
        let (mut pace, ended) = (Pace::new(1, has_candidates), Instant::now());
        pace.note_turn(took / 2, ended);
        pace.note_turn(took / 2, ended);
        pace.is_due(revision, ended + Duration::from_secs(seconds))
    }

    #[test]
    fn a_long_pass_earns_a_rest_that_any_change_ends() {
        let (second, day) = (Duration::from_secs(1), 86_400);
        assert!(is_due(true, second / 1000, 1, 1), "a short pass");
        assert!(!is_due(true, second, 1, 99) && is_due(true, second, 1, 100));
        assert!(is_due(true, second, 2, 0), "a change");
        assert!(!is_due(false, second, 1, day) && is_due(false, second, 2, 0), "no candidates");
    }
}
