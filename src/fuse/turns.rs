//! Which thread takes the next request. Waking a thread on an idle core costs more than most
//! requests do, so the aim is that the thread which served the last one serves the next.
//!
//! Idle threads sleep on the [`Bell`], and go back to fuser's `read` only when there is something
//! to read. While the [`Tempo`] favours it, one thread polls for a moment instead of sleeping.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::thread;
use std::time::Instant;

use parking_lot::Mutex;

use super::bell::Bell;
use super::tempo::{SHORT_GAP, Tempo};
use crate::fault;
use crate::sys::proc::Load;

pub struct Turns {
    bell: Arc<Bell>,
    cores: usize,
    /// Without it no core counts as spare, and so no thread polls.
    load: Option<Load>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Threads that are in `read` or polling, and so need no waking.
    listeners: usize,
    /// Only ever so while there is a listener.
    is_muted: bool,
    tempo: Tempo,
}

impl Turns {
    /// Each of the `threads` starts in `read`.
    pub fn new(device: &OwnedFd, threads: usize, may_spin: bool) -> io::Result<Self> {
        Ok(Self {
            bell: Bell::new(device)?,
            cores: thread::available_parallelism().map_or(1, usize::from),
            load: may_spin.then(Load::open).flatten(),
            state: Mutex::new(State { listeners: threads, ..State::default() }),
        })
    }

    /// Serves one request, and returns when this thread should read the next.
    pub fn take<T>(&self, work: impl FnOnce() -> T, reply: impl FnOnce(T)) {
        self.stop_listening();
        let result = work();
        // Before the reply, or a quick caller's next request would wake a sleeper.
        let is_poller = self.volunteer();
        reply(result);
        if !(is_poller && self.poll_briefly()) {
            self.sleep_until_needed();
        }
    }

    /// Like [`Self::take`] for work that is over sooner than another thread could wake. The kernel
    /// does not wait for a forget or a release, so the next request is usually right behind it.
    pub fn take_quickly(&self, serve: impl FnOnce()) {
        serve();
        if !self.bell.has_news() {
            self.take(|| (), drop);
        }
    }

    fn stop_listening(&self) {
        let mut state = self.state.lock();
        state.listeners -= 1;
        state.tempo.note_request(Instant::now());
        // Ours may be slow, and another may have come on the same ring.
        if std::mem::take(&mut state.is_muted) || self.bell.has_news() {
            self.bell.arm();
        }
    }

    /// Returns whether this thread is to poll for the next request, as a listener.
    fn volunteer(&self) -> bool {
        let mut state = self.state.lock();
        state.tempo.note_reply(Instant::now(), || self.has_spare_core());
        if state.listeners > 0 || !state.tempo.favours_polling() {
            return false;
        }
        (state.listeners, state.is_muted) = (1, true);
        self.bell.mute();
        true
    }

    /// Returns whether a request came. If none did, this thread is a listener no more.
    fn poll_briefly(&self) -> bool {
        let started = Instant::now();
        while started.elapsed() < SHORT_GAP {
            if self.bell.has_news() {
                return true;
            }
            // The caller may have woken on this very core.
            thread::yield_now();
        }
        let mut state = self.state.lock();
        (state.listeners, state.is_muted) = (state.listeners - 1, false);
        self.bell.arm();
        false
    }

    /// Returns as a listener.
    fn sleep_until_needed(&self) {
        loop {
            self.bell.wait();
            let mut state = self.state.lock();
            // A listener takes the request, and rings again if there is another. But each thread
            // has to read of an unmount for itself.
            if state.listeners == 0 || self.bell.is_unmounted() {
                state.listeners += 1;
                return;
            }
        }
    }

    /// Whether the caller will find a core of its own while this thread keeps one.
    fn has_spare_core(&self) -> bool {
        let Some(load) = &self.load else { return false };
        // Tests run on a busy machine, and fail this step to see polling all the same.
        fault::step("turns.census").is_err() || load.runnable().is_some_and(|all| all < self.cores)
    }
}
