//! Serving a busy caller on its own core.
//!
//! Waking a halted core costs more than most requests do, and the scheduler wakes one for the worker
//! and another for the caller. So while one thread makes request after request, the threads that
//! serve it are pinned to its core, and reply in the idle class. The scheduler then counts that core
//! as idle, and wakes the caller on it.
//!
//! No work is done in the idle class, but a thread could starve there before it reads the next
//! request. A watcher therefore looks at each tick, and ends all this if one is overdue.

use std::sync::mpsc::{self, Receiver, TryRecvError};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use crate::sys::proc::TaskFile;
use crate::sys::sched::{self, Class};

/// Also the longest gap between the requests of a caller that counts as busy.
const TICK: Duration = Duration::from_millis(2);
/// A caller that is silent for so long is let go.
const SILENCE: Duration = Duration::from_millis(10);
/// How often the leader is asked which core it is on.
const TRACKING: Duration = Duration::from_millis(10);
/// The pause after a core was found crowded doubles up to this.
const LONGEST_REST: Duration = Duration::from_secs(1);
/// An attempt that has lasted so long has paid for its ending.
const WORTHWHILE: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct Affinity {
    state: Mutex<State>,
    has_leader: Condvar,
}

#[derive(Default)]
struct State {
    lead: Lead,
    /// The threads that have served the leader since the watcher began to follow it.
    servers: Option<Vec<Server>>,
}

struct Server {
    thread: u32,
    core: Option<usize>,
    /// Since when it has relied on the watcher.
    since: Option<Instant>,
}

impl State {
    fn server(&mut self, thread: u32) -> Option<&mut Server> {
        self.servers.as_mut()?.iter_mut().find(|server| server.thread == thread)
    }
}

impl Affinity {
    /// Returns whether `caller` is being followed.
    pub fn note_request(&self, caller: u32, thread: u32) -> bool {
        let mut state = self.state.lock();
        state.lead.note(caller, Instant::now());
        if state.lead.leader() != Some(caller) {
            return false;
        }
        let is_known = state.server(thread).is_some();
        match &mut state.servers {
            Some(_) if is_known => {}
            Some(servers) => servers.push(Server { thread, core: None, since: None }),
            None => _ = self.has_leader.notify_one(),
        }
        is_known
    }

    /// Returns whether the watcher will step in, unless `thread` is through [`Self::hand_over`] in time.
    pub fn watch_over(&self, thread: u32) -> bool {
        let mut state = self.state.lock();
        let pinned = state.server(thread).filter(|server| server.core.is_some());
        pinned.map(|server| server.since = Some(Instant::now())).is_some()
    }

    /// The caller takes the core in `reply`, so this returns once that has blocked again.
    pub fn hand_over(&self, thread: u32, reply: impl FnOnce()) {
        let _ = Class::Idle.set(0);
        reply();
        let _ = Class::Normal.set(0);
        if let Some(server) = self.state.lock().server(thread) {
            server.since = None;
        }
    }

    /// For a thread that is about to end, since its id may be given to another program.
    pub fn forget(&self, thread: u32) {
        if let Some(servers) = &mut self.state.lock().servers {
            servers.retain(|server| server.thread != thread);
        }
    }

    /// `relieve` lets other threads take requests. Returns only if no caller can be followed.
    pub fn watch(&self, relieve: impl Fn()) {
        if !may_change_class() {
            return;
        }
        let mut rest = TICK;
        loop {
            let leader = self.await_leader();
            let started = Instant::now();
            let is_crowded = self.follow(leader).is_none();
            self.let_go(&relieve);
            // A short attempt that ends well says nothing of how crowded the machine is.
            if started.elapsed() >= WORTHWHILE {
                rest = TICK;
            } else if is_crowded {
                rest = LONGEST_REST.min(2 * rest);
            }
            sleep(if is_crowded { rest } else { TICK });
        }
    }

    fn await_leader(&self) -> u32 {
        let mut state = self.state.lock();
        loop {
            self.has_leader.wait(&mut state);
            if let Some(leader) = state.lead.leader() {
                state.servers = Some(Vec::new());
                return leader;
            }
        }
    }

    /// Keeps the leader's servers on its core while it leads. `None` calls for a rest: the core is
    /// crowded, or is not for the guard to use.
    fn follow(&self, leader: u32) -> Option<()> {
        // The operator may have given the guard another class or other cores by now.
        let cores = sched::own_cores().ok().filter(|_| sched::is_normal())?;
        let sightings = track(leader)?;
        // No server is pinned yet, so none relies on the watcher.
        let Ok(mut core) = sightings.recv() else { return Some(()) };
        loop {
            core = match sightings.try_recv() {
                Ok(core) => core,
                Err(TryRecvError::Empty) => core,
                Err(TryRecvError::Disconnected) => return Some(()),
            };
            cores.has(core).then_some(())?;
            let mut state = self.state.lock();
            if state.lead.leader() != Some(leader) || state.lead.is_silent(Instant::now()) {
                return Some(());
            }
            let servers = state.servers.as_mut()?;
            if servers.iter().filter_map(|it| it.since).any(|since| since.elapsed() > TICK) {
                return None;
            }
            let astray = servers.iter().filter(|server| server.core != Some(core));
            let astray = Vec::from_iter(astray.map(|server| server.thread));
            servers.iter_mut().for_each(|server| server.core = Some(core));
            // Moving a thread waits for it.
            drop(state);
            astray.into_iter().try_for_each(|thread| sched::pin(thread, core)).ok()?;
            sleep(TICK);
        }
    }

    /// A thread may be about to enter the idle class, so this goes on until none relies on it.
    fn let_go(&self, relieve: impl Fn()) {
        loop {
            let mut state = self.state.lock();
            let mut servers = state.servers.take().unwrap_or_default();
            let threads = Vec::from_iter(servers.iter().map(|it| (it.thread, it.since)));
            servers.retain(|server| server.since.is_some());
            servers.iter_mut().for_each(|server| server.core = None);
            let is_done = servers.is_empty();
            state.servers = (!is_done).then_some(servers);
            drop(state);
            relieve();
            for (thread, since) in threads {
                let _ = since.map(|_| Class::Normal.set(thread));
                let _ = sched::own_cores().and_then(|cores| cores.give_to(thread));
            }
            if is_done {
                return;
            }
            sleep(TICK);
        }
    }
}

/// Whether a thread can come back from the idle class, which it cannot without root.
fn may_change_class() -> bool {
    let probe = || {
        sched::is_normal() && [Class::Idle, Class::Normal].into_iter().all(|it| it.set(0).is_ok())
    };
    thread::Builder::new().spawn(probe).is_ok_and(|probe| probe.join().unwrap_or(false))
}

/// Sends the core that `caller` is on, until it ends. The watcher must not ask for itself: in
/// `exec` a caller holds a lock that the question needs, and may be waiting for a server.
fn track(caller: u32) -> Option<Receiver<usize>> {
    let (report, sightings) = mpsc::channel();
    let tracker = move || {
        let Some(file) = TaskFile::open(caller) else { return };
        while file.read().is_some_and(|task| report.send(task.core).is_ok()) {
            sleep(TRACKING);
        }
    };
    thread::Builder::new().name("tracker".into()).spawn(tracker).ok().map(|_| sightings)
}

/// Which thread has lately made more than four requests in five, with no long gap.
#[derive(Default)]
struct Lead {
    thread: u32,
    score: u8,
    last: Option<Instant>,
}

impl Lead {
    const FULL: u8 = 32;

    fn note(&mut self, caller: u32, now: Instant) {
        let is_prompt = self.last.replace(now).is_some_and(|last| now - last < TICK);
        self.score = match caller == self.thread && is_prompt {
            true => Self::FULL.min(self.score + 1),
            false => self.score.saturating_sub(4),
        };
        if self.score == 0 {
            self.thread = caller;
        }
    }

    fn leader(&self) -> Option<u32> {
        (self.score >= Self::FULL / 2).then_some(self.thread)
    }

    fn is_silent(&self, now: Instant) -> bool {
        self.last.is_none_or(|last| now - last > SILENCE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The leader after these callers have made requests, so many microseconds apart.
    fn leader_of(callers: impl IntoIterator<Item = u32>, gap: u64) -> Option<u32> {
        let (mut lead, mut now) = (Lead::default(), Instant::now());
        for caller in callers {
            now += Duration::from_micros(gap);
            lead.note(caller, now);
        }
        lead.leader()
    }

    #[test]
    fn only_a_long_quick_run_of_one_callers_requests_leads() {
        assert_eq!(leader_of([7; 100], 200), Some(7));
        assert_eq!(leader_of([7; 5], 200), None, "a short burst");
        assert_eq!(leader_of([7; 100], 5000), None, "a trickle");
        assert_eq!(leader_of([7, 7, 8].repeat(100), 200), None, "two callers");
    }

    #[test]
    fn a_lead_outlasts_a_visitor_and_passes_to_a_successor() {
        assert_eq!(leader_of([7; 100].into_iter().chain([8, 9, 7]), 200), Some(7));
        assert_eq!(leader_of([7; 100].into_iter().chain([8; 30]), 200), Some(8));
    }
}
