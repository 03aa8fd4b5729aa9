//! Waiting for the releases that are on their way.
//!
//! `close` returns before the guard has heard that the file's last descriptor is gone. A program
//! that locks the file again straight away must still find it unlocked.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use crate::sys::{device, stall};

/// A mount may never be quiet.
const PATIENCE: Duration = Duration::from_secs(1);
const PAUSE: Duration = Duration::from_micros(200);
/// fuser's name for the one thread of a session.
const REQUEST_THREAD: &str = "fuser-0";

pub struct Releases {
    device: Arc<OwnedFd>,
    being_served: AtomicUsize,
}

impl Releases {
    pub fn new(device: Arc<OwnedFd>) -> Self {
        Self { device, being_served: 0.into() }
    }

    /// The first thing that a release's handler does.
    pub fn begin(&self) {
        self.being_served.fetch_add(1, SeqCst);
    }

    /// After its reply, which lets the kernel send one that it has held back.
    pub fn end(&self) {
        self.being_served.fetch_sub(1, SeqCst);
    }

    /// Returns when none is on its way, or when it no longer `matters`.
    pub fn wait_while(&self, matters: impl Fn() -> bool) {
        let started = Instant::now();
        while matters() && self.may_be_coming() && started.elapsed() < PATIENCE {
            std::thread::sleep(PAUSE + started.elapsed() / 4);
        }
    }

    /// Looks at each stage in the order in which a request passes them. One that has been read and
    /// has not reached its handler shows only as a running thread.
    fn may_be_coming(&self) -> bool {
        let own = rustix::thread::gettid().as_raw_pid() as u32;
        let may_have_one = |(thread, name, state): &(u32, String, char)| {
            *thread != own && name == REQUEST_THREAD && *state == 'R'
        };
        device::has_requests(&self.device)
            || stall::wakeful_threads(std::process::id()).iter().any(may_have_one)
            || self.being_served.load(SeqCst) > 0
            || device::has_requests(&self.device)
    }
}
