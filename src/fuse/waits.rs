//! Callers that wait for a lock. They have no thread each, so there can be any number of them.
//!
//! An unlock on the mount has them tried again at once. Nothing tells of an unlock on the real
//! file, and fuser passes an interrupt on only if the request's own thread reads it. So one thread
//! looks for both, for as long as anybody waits.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::translate::{self, RESENT};
use crate::backing::{Caller, LockOwner, LockRequest, NodeId};
use crate::memory::{Memory, Region, Table};
use crate::sys::{Errno, ErrorExt, device, proc};
use crate::volume::Volume;

const PAUSE: Duration = Duration::from_millis(5);

pub type Answer = Box<dyn FnOnce(io::Result<()>) + Send>;

struct Wait {
    request: LockRequest,
    /// The request's id as the kernel has it.
    id: u64,
    since: Instant,
    answer: Answer,
}

pub struct Waits {
    volume: Arc<Volume>,
    device: Arc<OwnedFd>,
    /// Oldest first. Lock order: this, then the backing's locks.
    queue: Mutex<Vec<Wait>>,
    added: Condvar,
    /// Only where the kernel cannot send a request again. Its thread's buffer has the next by now.
    saved: Option<Table<LockRequest>>,
}

impl Waits {
    pub fn open(
        volume: Arc<Volume>,
        device: Arc<OwnedFd>,
        memory: &Memory,
        kernel_resends: bool,
    ) -> io::Result<Self> {
        let saved = (!kernel_resends).then(|| memory.table(Region::LockWaits)).transpose()?;
        Ok(Self { volume, device, queue: Mutex::default(), added: Condvar::new(), saved })
    }

    /// Takes over the last worker's waits, but for those that are served again anyway.
    pub fn resume(&self, is_replayed: impl Fn(u64) -> bool) {
        let Some(saved) = &self.saved else { return };
        saved.retain(|id, _| !is_replayed(id) && device::is_unanswered(&self.device, id));
        let mut requests = saved.entries();
        requests.sort_by_key(|(id, _)| *id);
        for (id, request) in requests {
            let answer = self.direct_answer(id);
            self.queue.lock().push(Wait { request, id, since: Instant::now(), answer });
        }
    }

    /// For a request that an earlier worker read.
    pub fn direct_answer(&self, id: u64) -> Answer {
        let device = self.device.clone();
        Box::new(move |result| {
            let errno = result.map_or_else(|error| translate::errno(&error).code(), |()| 0);
            let _ = device::answer(device, id, errno);
        })
    }

    /// For a request that has just met a conflict.
    pub fn add(&self, request: LockRequest, caller: Caller, answer: Answer) {
        let mut queue = self.queue.lock();
        if self.would_deadlock(&queue, &request) && !proc::waits_for_ofd_lock(caller.thread) {
            return answer(Err(Errno::DEADLK.into()));
        }
        let id = match &self.saved {
            Some(saved) if saved.insert(request.id, request).is_err() => {
                return answer(Err(Errno::NOLCK.into()));
            }
            None if caller.resent => request.id | RESENT,
            _ => request.id,
        };
        queue.push(Wait { request, id, since: Instant::now(), answer });
        self.added.notify_one();
    }

    /// Whether the request's blockers wait for its owner in turn. As in the kernel, this is only
    /// for POSIX locks, and owners in one process must be OFD ones.
    fn would_deadlock(&self, queue: &[Wait], request: &LockRequest) -> bool {
        let (mut to_follow, mut seen) = (vec![request], Vec::new());
        while let Some(waiting) = to_follow.pop() {
            for (owner, pid) in self.volume.backing.locks.blockers(waiting) {
                if matches!(owner, LockOwner::Flock(_))
                    || (pid == waiting.pid && pid != 0)
                    || seen.contains(&owner)
                {
                    continue;
                }
                if owner == request.owner {
                    return true;
                }
                seen.push(owner);
                to_follow.extend(queue.iter().map(|it| &it.request).filter(|it| it.owner == owner));
            }
        }
        false
    }

    /// Some of a file's locks have changed.
    pub fn retry(&self, node: NodeId) {
        self.answer_those(|wait| (wait.request.node == node).then(|| self.attempt(wait)).flatten());
    }

    /// The loop of the thread that looks.
    pub fn watch(&self) {
        // Well before the kernel would abort the whole mount for it.
        let patience = device::request_timeout().map_or(Duration::MAX, |timeout| timeout / 2);
        let why_over = |wait: &Wait| match device::is_interrupted(&self.device, wait.id) {
            true => Some(Err(Errno::INTR.into())),
            false => (wait.since.elapsed() > patience).then(|| Err(Errno::NOLCK.into())),
        };
        loop {
            self.added.wait_while(&mut self.queue.lock(), |queue| queue.is_empty());
            let started = Instant::now();
            self.answer_those(|wait| self.attempt(wait).or_else(|| why_over(wait)));
            // So a crowd of them costs no more than a tenth of a core.
            std::thread::sleep((10 * started.elapsed()).clamp(PAUSE, 50 * PAUSE));
        }
    }

    fn attempt(&self, wait: &Wait) -> Option<io::Result<()>> {
        match self.volume.set_lock(&wait.request) {
            Err(error) if error.is(Errno::AGAIN) => None,
            result => Some(result),
        }
    }

    fn answer_those(&self, outcome: impl Fn(&Wait) -> Option<io::Result<()>>) {
        let mut queue = self.queue.lock();
        for wait in std::mem::take(&mut *queue) {
            match outcome(&wait) {
                None => queue.push(wait),
                Some(result) => {
                    (wait.answer)(result);
                    self.saved.iter().for_each(|saved| _ = saved.remove(wait.id));
                }
            }
        }
    }
}
