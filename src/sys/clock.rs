//! Time, as the volume and the layers below it read it and wait for it.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use parking_lot::{Condvar, MutexGuard};
use serde::{Deserialize, Serialize};

use super::machine;

/// The time of day, which can be set either way.
pub fn now() -> Timestamp {
    machine::current().now()
}

pub fn instant() -> Instant {
    machine::current().instant()
}

pub fn since(then: Instant) -> Duration {
    instant().saturating_duration_since(then)
}

pub fn uptime() -> Duration {
    machine::current().uptime()
}

pub fn time_used() -> Duration {
    machine::current().time_used()
}

pub fn sleep(duration: Duration) {
    machine::current().sleep(duration);
}

/// Waits for another thread to make `is_done` true. Returns whether it has in time.
pub fn wait_until<T>(
    changed: &Condvar,
    state: &mut MutexGuard<'_, T>,
    patience: Duration,
    is_done: impl Fn(&T) -> bool,
) -> bool {
    while !is_done(state) {
        match MutexGuard::unlocked(state, || machine::current().run_others()) {
            Some(true) => continue,
            Some(false) => sleep(patience),
            None => drop(changed.wait_while_for(state, |state| !is_done(state), patience)),
        }
        break;
    }
    is_done(state)
}

/// A moment by the clock that nobody can set. It means nothing on another machine, or after a boot.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Deadline {
    boot: u64,
    uptime: Duration,
}

impl Deadline {
    pub fn after(duration: Duration) -> Self {
        Self { boot: boot_id(), uptime: uptime().saturating_add(duration) }
    }

    /// `None` where it means nothing.
    pub fn has_passed(self) -> Option<bool> {
        (self.boot == boot_id()).then(|| uptime() >= self.uptime)
    }
}

/// Names the start from which [`uptime`] counts. A time namespace has its own.
pub fn boot_id() -> u64 {
    machine::current().boot_id()
}
