//! Which logs are needed, worked out from what has happened and with none of the guard's code.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::steps::{AFTER_CRASH, Log};

/// A step takes time, and may begin before an end and finish after it.
const MARGIN: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    No,
    /// Either verdict is right.
    Maybe,
    Yes,
}

/// A need that ends, in time that has really passed.
#[derive(Clone, Copy, Debug)]
pub struct Term {
    sure_until: Duration,
    over_by: Duration,
}

impl Term {
    pub fn until(end: Duration) -> Self {
        Self { sure_until: end.saturating_sub(MARGIN), over_by: end + MARGIN }
    }

    /// It may never have begun, or have been ended early.
    pub fn doubt(&mut self) {
        self.sure_until = Duration::ZERO;
    }

    /// It may also last for longer.
    pub fn doubt_end(&mut self) {
        self.over_by = Duration::MAX;
    }

    pub fn doubt_both_ends(&mut self) {
        (self.sure_until, self.over_by) = (Duration::ZERO, Duration::MAX);
    }

    pub fn end(&mut self) {
        (self.sure_until, self.over_by) = (Duration::ZERO, Duration::ZERO);
    }

    pub fn at(self, now: Duration) -> Need {
        match now {
            _ if now < self.sure_until => Need::Yes,
            _ if now < self.over_by => Need::Maybe,
            _ => Need::No,
        }
    }
}

#[derive(Default)]
pub struct Needs {
    /// By id.
    pub leases: BTreeMap<String, (Log, Term)>,
    /// By inode.
    pub crashes: BTreeMap<u64, Term>,
    /// The inodes that a daemon has had open.
    pub written: BTreeSet<u64>,
}

impl Needs {
    pub fn note_crash(&mut self, ino: u64, now: Duration) -> &mut Term {
        self.crashes.entry(ino).insert_entry(Term::until(now + AFTER_CRASH)).into_mut()
    }

    /// A guard has ended with no last save. It may forget a crash, or take an old writer for dead.
    pub fn doubt_crashes(&mut self) {
        let doubt = Term { sure_until: Duration::ZERO, over_by: Duration::MAX };
        self.crashes.extend(self.written.iter().map(|&ino| (ino, doubt)));
    }

    pub fn by_lease(&self, log: Log, now: Duration) -> Need {
        let terms = self.leases.values().filter(|(leased, _)| *leased == log);
        terms.map(|(_, term)| term.at(now)).max().unwrap_or(Need::No)
    }

    pub fn by_crash(&self, ino: u64, now: Duration) -> Need {
        self.crashes.get(&ino).map_or(Need::No, |term| term.at(now))
    }

    pub fn lease_terms(&mut self) -> impl Iterator<Item = &mut Term> {
        self.leases.values_mut().map(|(_, term)| term)
    }
}
