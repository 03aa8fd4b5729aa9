//! Going through the unsafe entries, a little at a time, for those whose alarms have settled.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::quarantine::{Entry, Tier};
use crate::sys::{self, clock};
use crate::text::escaped;
use crate::volume::{Volume, reclaim};

/// The time for settling in each round of chores.
const TURN: Duration = Duration::from_millis(20);
/// Short, because evidence can be missed: a daemon that starts again voids its checkpoints.
const LONGEST_REST: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Settler {
    /// What the present pass has yet to look at, newest first.
    backlog: Vec<Arc<Entry>>,
    pace: Pace,
}

impl Settler {
    /// Dismisses the unsafe entries that evidence shows to be needed no more.
    pub fn take_turn(&mut self, volume: &Volume) -> io::Result<()> {
        let (quarantine, started, used) =
            (&volume.quarantine, clock::instant(), clock::time_used());
        if !volume.hosts.is_sweeper() {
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
            && clock::since(started) < TURN
            && let Some(entry) = self.backlog.pop()
        {
            settled = settle(volume, &entry);
        }
        self.pace.note_turn(clock::time_used() - used, clock::instant());
        settled
    }
}

pub(super) fn settle(volume: &Volume, entry: &Entry) -> io::Result<()> {
    let why_settled = || volume.engine().why_settled(entry);
    // Evidence that seems absent may only just have been deleted by another host.
    if let Some(why) = why_settled().inspect(|_| volume.catch_up()).and_then(|_| why_settled())
        && volume.quarantine.is_current(entry)
        && !volume.restoring.contains(&entry.id)
        && sys::optional(reclaim::end_alarm(volume, entry, Some(&why)))?.is_some()
    {
        log::info!("the alarm for {} has settled: {why}", escaped(entry.path()));
        volume.quarantine.reconsider();
    }
    Ok(())
}

/// When the next pass is due: soon after a change, and otherwise so that passes take 1% of a core.
#[derive(Default)]
struct Pace {
    /// The quarantine's, when the last pass began.
    revision: u64,
    /// CPU time, so that a busy machine or a slow disk does not put the next pass off.
    spent: Duration,
    /// Listing the entries cannot be split, and may take many turns' time.
    earliest: Option<Instant>,
    /// `None` if no entry can settle.
    latest: Option<Instant>,
}

impl Pace {
    fn new(revision: u64, has_candidates: bool) -> Self {
        Self { revision, latest: has_candidates.then(clock::instant), ..Self::default() }
    }

    fn is_due(&self, revision: u64, now: Instant) -> bool {
        self.earliest <= Some(now)
            && (revision != self.revision || self.latest.is_some_and(|latest| now >= latest))
    }

    fn note_turn(&mut self, spent: Duration, ended: Instant) {
        self.spent += spent;
        self.earliest = self.earliest.max(Some(ended + LONGEST_REST.min(20 * spent)));
        self.latest = self.latest.map(|_| ended + LONGEST_REST.min(100 * self.spent));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The whole seconds of rest after a pass whose turns took so many milliseconds.
    fn rest(turns: &[u64], has_candidates: bool, has_changed: bool) -> Option<u64> {
        let (mut pace, ended) = (Pace::new(0, has_candidates), Instant::now());
        turns.iter().for_each(|&turn| pace.note_turn(Duration::from_millis(turn), ended));
        (0..1000).find(|&rest| pace.is_due(has_changed.into(), ended + Duration::from_secs(rest)))
    }

    #[test]
    fn a_pass_earns_a_rest_that_a_change_cuts_short() {
        assert_eq!(rest(&[20; 10], true, false), Some(20));
        assert_eq!(rest(&[20; 10], true, true), Some(1));
        assert_eq!(rest(&[20; 1000], true, false), Some(60), "the longest");
        assert_eq!(rest(&[500, 1], true, true), Some(10), "a long listing");
    }

    #[test]
    fn with_no_entry_that_could_settle_only_a_change_starts_a_pass() {
        assert_eq!(rest(&[20], false, false), None);
        assert_eq!(rest(&[20], false, true), Some(1));
    }
}
