//! What the volume and the layers below it ask of the machine: its clocks, its process table, and
//! what becomes of a change to its disk. The simulator puts machines of its own in this one's place.

use std::path::Path;
use std::sync::OnceLock;
use std::time::{Duration, Instant, SystemTime};
use std::{fs, io};

use jiff::Timestamp;
use rustix::time::{ClockId, clock_gettime};

/// The defaults are those of the real one.
pub trait Machine {
    fn now(&self) -> Timestamp {
        Timestamp::now()
    }

    fn instant(&self) -> Instant {
        Instant::now()
    }

    fn uptime(&self) -> Duration {
        Duration::try_from(clock_gettime(ClockId::Boottime)).unwrap_or_default()
    }

    /// The CPU time that the calling thread has had.
    fn time_used(&self) -> Duration {
        Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default()
    }

    fn boot_id(&self) -> u64 {
        static ID: OnceLock<u64> = OnceLock::new();
        *ID.get_or_init(|| {
            let boot = fs::read("/proc/sys/kernel/random/boot_id").unwrap_or_default();
            let namespace = fs::read_link("/proc/self/ns/time").unwrap_or_default();
            crate::hash::key([&boot[..], namespace.as_os_str().as_encoded_bytes()])
        })
    }

    fn sleep(&self, duration: Duration) {
        std::thread::sleep(duration);
    }

    /// For a thread that waits: whether another has just made progress. `None` if they all run
    /// by themselves.
    fn run_others(&self) -> Option<bool> {
        None
    }

    /// Where the process table is.
    fn proc(&self) -> &Path {
        Path::new("/proc")
    }

    /// Comes before each change to the disk, which fails if this does.
    fn before_change(&self) -> io::Result<()> {
        Ok(())
    }

    /// How many of these bytes a write gets to the disk before [`Self::before_change`] fails it.
    fn torn_length(&self, _bytes: usize) -> Option<usize> {
        None
    }

    /// An inode's times as the disk has them, by this machine's clock.
    fn file_times(&self, _ino: u64, times: [SystemTime; 4]) -> [SystemTime; 4] {
        times
    }
}

struct Real;

impl Machine for Real {}

#[cfg(not(test))]
pub fn current() -> &'static dyn Machine {
    &Real
}

#[cfg(test)]
pub use simulated::{Visit, current, run_on};

#[cfg(test)]
mod simulated {
    use std::cell::RefCell;
    use std::rc::Rc;

    use super::{Machine, Real};

    thread_local!(static CURRENT: RefCell<Rc<dyn Machine>> = RefCell::new(Rc::new(Real)));

    pub fn current() -> Rc<dyn Machine> {
        CURRENT.with_borrow(Rc::clone)
    }

    /// This thread runs on `machine` until the result is dropped.
    pub fn run_on(machine: Rc<dyn Machine>) -> Visit {
        Visit(CURRENT.replace(machine))
    }

    pub struct Visit(Rc<dyn Machine>);

    impl Drop for Visit {
        fn drop(&mut self) {
            CURRENT.set(self.0.clone());
        }
    }
}
