//! Which thread takes the next request. Waking a thread on an idle core costs more than most
//! requests do, so the aim is that the thread which served the last one serves the next.
//!
//! The kernel wakes the reader that has waited longest, while epoll wakes the waiter that came
//! last. So idle threads wait in epoll, and go back to fuser's `read` only when there is something
//! to read. And while requests come back to back, one thread polls for a moment without sleeping.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// By edge, since by level every request would wake a second thread for nothing.
const ARMED: EventFlags = EventFlags::IN.union(EventFlags::ET);
const DISARMED: EventFlags = EventFlags::ET;
/// Long enough for a caller to wake on another core and make its next call.
const POLL: Duration = Duration::from_micros(80);
/// Each poll that finds nothing doubles the number of replies before the next, up to this.
const MAX_REST: u32 = 256;

pub struct Turns {
    device: OwnedFd,
    epoll: OwnedFd,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Threads that are in `read` or polling, and so need no waking.
    listeners: usize,
    /// The sleepers hear of nothing. Only ever so while there is a listener.
    is_disarmed: bool,
    rest: u32,
    rest_left: u32,
}

impl Turns {
    /// Each of the `threads` starts in `read`.
    pub fn new(device: &OwnedFd, threads: usize) -> io::Result<Self> {
        let (device, epoll) = (device.try_clone()?, epoll::create(CreateFlags::CLOEXEC)?);
        epoll::add(&epoll, &device, EventData::new_u64(0), ARMED)?;
        let state = Mutex::new(State { listeners: threads, ..State::default() });
        Ok(Self { device, epoll, state })
    }

    /// Serves one request, and returns when this thread should read the next.
    pub fn take(&self, serve: impl FnOnce()) {
        let mut state = self.state.lock();
        state.listeners -= 1;
        // Ours may be slow, and another may have come on the same edge.
        if std::mem::take(&mut state.is_disarmed) || self.is_readable() {
            self.listen_for(ARMED);
        }
        drop(state);
        serve();
        if !self.poll_briefly() {
            self.sleep_until_needed();
        }
    }

    /// Like [`Self::take`] for work that is over sooner than another thread could wake. The kernel
    /// does not wait for a forget or a release, so the next request is usually right behind it.
    pub fn take_quickly(&self, serve: impl FnOnce()) {
        serve();
        if !self.is_readable() {
            self.take(|| ());
        }
    }

    /// Returns whether a request came, in which case this thread counts as a listener.
    fn poll_briefly(&self) -> bool {
        let mut state = self.state.lock();
        if state.listeners > 0 || state.rest_left > 0 {
            state.rest_left = state.rest_left.saturating_sub(1);
            return false;
        }
        (state.listeners, state.is_disarmed) = (1, true);
        self.listen_for(DISARMED);
        drop(state);

        let (started, mut found) = (Instant::now(), false);
        while !found && started.elapsed() < POLL {
            found = self.is_readable();
        }

        let mut state = self.state.lock();
        // Running over means that the core had other work, from which polling only takes time.
        let paid_off = found && started.elapsed() < 2 * POLL;
        state.rest = if paid_off { state.rest / 2 } else { (2 * state.rest + 1).min(MAX_REST) };
        state.rest_left = if paid_off { 0 } else { state.rest };
        if !found {
            (state.listeners, state.is_disarmed) = (state.listeners - 1, false);
            self.listen_for(ARMED);
        }
        found
    }

    /// Returns as a listener.
    fn sleep_until_needed(&self) {
        loop {
            let mut events = [MaybeUninit::uninit()];
            let is_unmounted =
                epoll::wait(&self.epoll, &mut events, None).is_ok_and(|(events, _)| {
                    events.iter().any(|event| { event.flags }.contains(EventFlags::ERR))
                });
            let mut state = self.state.lock();
            if is_unmounted {
                // Every thread has to go and read the news.
                self.listen_for(ARMED);
            } else if state.listeners > 0 {
                // That one takes the request, and wakes us again if there is another.
                continue;
            }
            state.listeners += 1;
            return;
        }
    }

    fn is_readable(&self) -> bool {
        poll(&mut [PollFd::new(&self.device, PollFlags::IN)], Some(&Timespec::default())) != Ok(0)
    }

    /// Arming wakes a sleeper if a request is waiting already.
    fn listen_for(&self, interest: EventFlags) {
        let _ = epoll::modify(&self.epoll, &self.device, EventData::new_u64(0), interest);
    }
}
