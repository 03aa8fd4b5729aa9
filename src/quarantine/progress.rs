//! Waiting for the scan that rebuilds the index.

use std::time::Instant;

use parking_lot::{Condvar, Mutex};

use super::Tier;
use crate::error::{Error, Result};

/// For each tier: `None` until it is scanned, and then why it could not be, if so.
#[derive(Default)]
pub struct ScanProgress {
    failures: Mutex<[Option<Option<String>>; 2]>,
    changed: Condvar,
}

impl ScanProgress {
    pub(super) fn finish(&self, tier: Tier, failure: Option<String>) {
        self.failures.lock()[tier as usize] = Some(failure);
        self.changed.notify_all();
    }

    /// Waits until the index has the whole tier.
    pub fn wait(&self, tier: Tier) -> Result<()> {
        let mut failures = self.failures.lock();
        self.changed.wait_while(&mut failures, |failures| failures[tier as usize].is_none());
        failures[tier as usize].clone().flatten().map_or(Ok(()), |why| Err(Error::Failed(why)))
    }

    pub fn wait_for_all(&self) -> Result<()> {
        Tier::ALL.iter().try_for_each(|&tier| self.wait(tier))
    }

    pub fn is_over(&self) -> bool {
        self.failures.lock()[Tier::Routine as usize].is_some()
    }

    /// Whether the whole scan is over by the deadline.
    pub fn is_over_by(&self, deadline: Instant) -> bool {
        let waiting = |failures: &mut [Option<_>; 2]| failures[Tier::Routine as usize].is_none();
        !self.changed.wait_while_until(&mut self.failures.lock(), waiting, deadline).timed_out()
    }
}
