//! What becomes of a request whose handler panics.
//!
//! The first time, the worker ends, so that the next one serves it from a clean state. The second
//! time it gets `EIO`, since it would end every worker after that too.

use std::cell::Cell;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use crate::memory::{Memory, Region, Table};
use crate::sys::Errno;

/// A supervisor gives the mount up if no worker lives this long. See `daemon::supervisor`.
const LEAST_LIFE: Duration = Duration::from_millis(2200);

thread_local!(static IS_IN_REQUEST: Cell<bool> = const { Cell::new(false) });

/// Whether a panic of this thread would be dealt with here.
pub fn is_in_request() -> bool {
    IS_IN_REQUEST.get()
}

/// What the supervisor would do about this worker's end.
pub enum Recovery {
    None,
    Restart,
    /// If this new binary keeps crashing it goes back to the one before, which beats `EIO`.
    Fallback,
}

pub struct Panics {
    /// The requests that have ended a worker.
    requests: Table<()>,
    started: Instant,
    recovery: Box<dyn Fn() -> Recovery + Send + Sync>,
}

impl Panics {
    pub fn open(
        memory: &Memory,
        recovery: impl Fn() -> Recovery + Send + Sync + 'static,
    ) -> io::Result<Self> {
        let requests = memory.table(Region::Panics)?;
        Ok(Self { requests, started: Instant::now(), recovery: Box::new(recovery) })
    }

    pub(super) fn contain<T>(
        &self,
        request: u64,
        call: impl FnOnce() -> io::Result<T>,
    ) -> io::Result<T> {
        IS_IN_REQUEST.set(true);
        let outcome = catch_unwind(AssertUnwindSafe(call));
        IS_IN_REQUEST.set(false);
        outcome.unwrap_or_else(|_| {
            let is_first = !self.requests.remove(request);
            match (self.recovery)() {
                Recovery::Fallback => self.end_worker(request, Duration::ZERO),
                Recovery::Restart if is_first => self.end_worker(request, LEAST_LIFE),
                _ => log::error!("a call fails with EIO because of that panic; please report it"),
            }
            Err(Errno::IO.into())
        })
    }

    fn end_worker(&self, request: u64, least_life: Duration) {
        let _ = self.requests.insert(request, ());
        // Other requests are served meanwhile.
        std::thread::sleep(least_life.saturating_sub(self.started.elapsed()));
        std::process::exit(101);
    }
}
