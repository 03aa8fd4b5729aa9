//! Chores that the sweeper does off the request path.

use std::io;
use std::time::Duration;

use jiff::Timestamp;

use super::Guard;
use crate::policy::Condition;
use crate::sys::Stat;

/// How long the end of a `while_missing` lease, or of a name, is remembered, at least.
const MEMORY_OF_ENDS: Duration = Duration::from_secs(30 * 86_400);

/// Inodes that are open for writing, each with its birth time.
pub type Writing = Vec<(u64, Option<Timestamp>)>;

impl Guard {
    /// Drops the leases, incidents and actors that are over, and measures growing entries.
    pub fn tidy(&self) {
        let now = self.clock.now();
        for lease in self.leases.reap(now) {
            self.journal_lease(&lease, "ended");
            self.store.reconsider();
        }
        self.incidents.prune(now);
        self.actors.prune();
        self.measure_open_entries();
    }

    pub(super) fn measure_open_entries(&self) {
        if self.store.totals().entries > 0 {
            self.backing.handles.all().iter().for_each(|handle| self.note_size(handle));
        }
    }

    pub fn prune_history(&self) {
        let rules = self.rules();
        let needed_for = rules.policy.conditions().map(|(_, condition)| match condition {
            Condition::AfterCrash(ttl) | Condition::AfterLookup(_, ttl) => *ttl,
            Condition::Missing(_) => MEMORY_OF_ENDS,
            _ => Duration::ZERO,
        });
        let needed_for = needed_for.chain(rules.watches.heals.then_some(MEMORY_OF_ENDS));
        self.history.prune(self.clock.now(), needed_for.max().unwrap_or_default());
    }

    /// What `after_crash` would have to cover if the power failed now.
    pub fn writing(&self) -> Writing {
        let handles =
            if self.rules().watches.crashes { self.backing.handles.all() } else { Vec::new() };
        let writers = handles.iter().filter(|handle| handle.info.writes());
        let mut inodes: Writing = writers
            .filter_map(|handle| handle.file().and_then(Stat::of).ok())
            .map(|stat| (stat.ino, stat.born()))
            .collect();
        inodes.sort_unstable();
        inodes.dedup();
        inodes
    }

    pub fn history_has_changed(&self) -> bool {
        self.history.has_changed()
    }

    pub fn save_history(&self, writing: Writing) -> io::Result<()> {
        self.history.save(&self.store.home, writing, false)
    }

    /// The last save, after the unmount.
    pub fn close_history(&self) -> io::Result<()> {
        self.store
            .home
            .spending_reserve(|| self.history.save(&self.store.home, Writing::new(), true))
    }
}
