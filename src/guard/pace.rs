//! Keeps bulk deleting out of the way of a daemon's commits, which share the disk's journal.

use std::time::{Duration, Instant};

use super::Guard;

/// While anyone is syncing, bulk work runs this long at a time, and then rests.
const BURST: Duration = Duration::from_micros(1000);
const REST: Duration = Duration::from_millis(20);

pub struct Pace<'a> {
    guard: &'a Guard,
    burst_started: Instant,
    fsyncs_seen: u64,
}

impl Guard {
    pub fn pace(&self) -> Pace<'_> {
        Pace {
            guard: self,
            burst_started: Instant::now(),
            fsyncs_seen: self.backing.handles.fsyncs(),
        }
    }
}

impl Pace<'_> {
    /// Call this between two pieces of work, with no lock held.
    pub fn rest(&mut self) {
        if self.burst_started.elapsed() < BURST {
            return;
        }
        let fsyncs = self.guard.backing.handles.fsyncs();
        if std::mem::replace(&mut self.fsyncs_seen, fsyncs) != fsyncs {
            std::thread::sleep(REST);
        }
        self.burst_started = Instant::now();
    }
}
