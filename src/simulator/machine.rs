//! A host's clocks, and what happens to the changes that it makes to the disk.

use std::cell::{Cell, OnceCell, RefCell};
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::{Duration, Instant, SystemTime};

use jiff::{SignedDuration, Timestamp};
use rustc_hash::FxHashMap;

use crate::sys::Errno;
use crate::sys::machine::Machine;

/// In the year 2100, so that no simulated time is taken for one that the kernel has given a file.
const EPOCH: Duration = Duration::from_secs(4_102_444_800);
const LATEST_REAL_TIME: Duration = Duration::from_secs(3_500_000_000);

/// What all hosts have in common.
pub struct Time {
    start: Instant,
    passed: Cell<Duration>,
    /// How far the clocks have been set.
    offset: Cell<SignedDuration>,
    /// By inode and field: the kernel's last time, and ours when that was first seen.
    file_times: RefCell<FxHashMap<(u64, usize), (SystemTime, SystemTime)>>,
    /// Gives the threads that a host waits for their turn.
    pub others: OnceCell<Box<dyn Fn() -> bool>>,
}

impl Time {
    pub fn new() -> Self {
        let (passed, offset, file_times, others) = Default::default();
        Self { start: Instant::now(), passed, offset, file_times, others }
    }

    pub fn passed(&self) -> Duration {
        self.passed.get()
    }

    pub fn pass(&self, duration: Duration) {
        self.passed.set(self.passed.get() + duration);
    }

    pub fn set_clocks(&self, by: SignedDuration) {
        self.offset.set(self.offset.get() + by);
    }

    fn now(&self) -> Timestamp {
        self.pass(Duration::from_micros(1));
        Timestamp::UNIX_EPOCH + (EPOCH + self.passed()) + self.offset.get()
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// One change fails. If it is a write, half of it reaches the disk.
    Error,
    /// So does each change after it.
    BrokenDisk,
    /// The worker is killed, perhaps half way through a write.
    Death,
}

/// What a worker unwinds with. The disk takes no change from it on the way.
pub struct Killed;

pub struct Simulated {
    pub time: Rc<Time>,
    pub proc: PathBuf,
    /// Its id, and when it was.
    pub boot: Cell<(u64, Duration)>,
    /// With the number of changes that go well before it.
    pub fault: Cell<Option<(Fault, u32)>>,
    pub has_struck: Cell<bool>,
}

impl Simulated {
    pub fn new(time: &Rc<Time>, boot: u64, proc: PathBuf) -> Self {
        let (boot, (fault, has_struck)) = (Cell::new((boot, Duration::ZERO)), Default::default());
        Self { time: time.clone(), proc, boot, fault, has_struck }
    }
}

impl Machine for Simulated {
    fn now(&self) -> Timestamp {
        self.time.now()
    }

    fn instant(&self) -> Instant {
        self.time.start + self.time.passed()
    }

    fn uptime(&self) -> Duration {
        self.time.passed() - self.boot.get().1
    }

    fn time_used(&self) -> Duration {
        Duration::ZERO
    }

    fn boot_id(&self) -> u64 {
        self.boot.get().0
    }

    fn sleep(&self, duration: Duration) {
        self.time.pass(duration);
    }

    fn run_others(&self) -> Option<bool> {
        // A death in one of them would unwind the waiter too, which may be another host's.
        let fault = self.fault.take();
        let has_run = self.time.others.get().is_some_and(|run| run());
        self.fault.set(fault);
        Some(has_run)
    }

    fn proc(&self) -> &Path {
        &self.proc
    }

    fn before_change(&self) -> io::Result<()> {
        let Some((fault, left)) = self.fault.get() else { return Ok(()) };
        if left > 0 {
            self.fault.set(Some((fault, left - 1)));
            return Ok(());
        }
        self.has_struck.set(true);
        self.fault.set((fault != Fault::Error).then_some((Fault::BrokenDisk, 0)));
        if fault == Fault::Death {
            std::panic::resume_unwind(Box::new(Killed));
        }
        Err(Errno::IO.into())
    }

    fn torn_length(&self, bytes: usize) -> Option<usize> {
        let is_next = self.fault.get().is_some_and(|(_, left)| left == 0);
        (is_next && !self.has_struck.get()).then_some(bytes / 2)
    }

    fn file_times(&self, ino: u64, mut times: [SystemTime; 4]) -> [SystemTime; 4] {
        let (now, mut known) = (self.now().try_into().unwrap(), self.time.file_times.borrow_mut());
        let is_real = |time: &SystemTime| *time < SystemTime::UNIX_EPOCH + LATEST_REAL_TIME;
        for (field, time) in times.iter_mut().enumerate().filter(|(_, time)| is_real(time)) {
            let pair = known.entry((ino, field)).or_insert((*time, now));
            if pair.0 != *time {
                *pair = (*time, now);
            }
            *time = pair.1;
        }
        times
    }
}
