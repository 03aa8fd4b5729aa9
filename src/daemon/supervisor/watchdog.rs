//! Noticing a worker that has hung.

use std::time::Duration;

use super::child::Child;
use crate::sys::stall;

pub const TICK: Duration = Duration::from_millis(250);
/// Counted in ticks, so that a pause of the whole machine is not held against the worker.
pub const PATIENCE: Duration = Duration::from_secs(20);

#[derive(Default)]
pub struct Watchdog {
    silence: Duration,
}

impl Watchdog {
    /// Call it once a tick.
    pub fn finds_hung(&mut self, worker: &Child) -> bool {
        if worker.has_reported() {
            self.silence = Duration::ZERO;
        }
        self.silence += TICK;
        // One that waits for the disk cannot even be killed, and one in a debugger should not be.
        let is_excused =
            || stall::wakeful_threads(worker.pid()).iter().any(|it| matches!(it.2, 'D' | 't'));
        if self.silence > PATIENCE / 4 && is_excused() {
            self.silence = Duration::ZERO;
        }
        self.silence >= PATIENCE
    }
}
