//! Keeps bulk deleting out of the way of a daemon's commits, which share its disk and its cores.

use std::time::{Duration, Instant};

use super::Guard;

/// A burst slows the commit or two that it overlaps, however long it is. So while anyone is
/// syncing, bursts are few, and the rest between them is counted in commits.
const BURST: Duration = Duration::from_millis(10);
const REST_COMMITS: u64 = 600;
const LONGEST_REST: Duration = Duration::from_millis(400);
const NAP: Duration = Duration::from_millis(20);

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
    /// Call this between two pieces of work, with no lock held. On a nearly full disk it never waits.
    pub fn rest(&mut self) {
        if self.burst_started.elapsed() < BURST {
            return;
        }
        let (guard, started) = (self.guard, Instant::now());
        let enough = guard.backing.handles.fsyncs() + REST_COMMITS;
        loop {
            let fsyncs = guard.backing.handles.fsyncs();
            let is_quiet = std::mem::replace(&mut self.fsyncs_seen, fsyncs) == fsyncs;
            if is_quiet
                || fsyncs >= enough
                || started.elapsed() >= LONGEST_REST
                || guard.is_nearly_full(&guard.rules())
            {
                break;
            }
            std::thread::sleep(NAP);
        }
        self.burst_started = Instant::now();
    }
}
