//! Hints to the scheduler, and questions for it.

use std::io;
use std::time::Duration;

use rustix::thread::{CpuSet, Pid, sched_getaffinity, sched_setaffinity};

#[derive(Clone, Copy)]
#[repr(i32)]
pub enum Class {
    Normal = libc::SCHED_OTHER,
    /// It runs only when nothing else wants its core. Coming back takes `CAP_SYS_NICE`.
    Idle = libc::SCHED_IDLE,
}

impl Class {
    /// Zero is the calling thread. Its nice value and its slice stay.
    pub fn set(self, thread: u32) -> io::Result<()> {
        let priority = 0i32;
        // SAFETY: the kernel's `sched_param` is one integer, which outlives the call.
        check(unsafe {
            libc::syscall(libc::SYS_sched_setscheduler, thread, self as i32, &raw const priority)
        })
    }
}

/// Whether the calling thread is in the class that all have by default.
pub fn is_normal() -> bool {
    // SAFETY: it takes no pointer.
    unsafe { libc::syscall(libc::SYS_sched_getscheduler, 0) == Class::Normal as libc::c_long }
}

/// Where a thread may run.
pub struct Cores(CpuSet);

impl Cores {
    pub fn has(&self, core: usize) -> bool {
        core < CpuSet::MAX_CPU && self.0.is_set(core)
    }

    pub fn give_to(&self, thread: u32) -> io::Result<()> {
        Ok(sched_setaffinity(Pid::from_raw(thread as i32), &self.0)?)
    }
}

pub fn own_cores() -> io::Result<Cores> {
    Ok(Cores(sched_getaffinity(None)?))
}

/// `core` is one that [`own_cores`] has.
pub fn pin(thread: u32, core: usize) -> io::Result<()> {
    let mut only = CpuSet::new();
    only.set(core);
    Cores(only).give_to(thread)
}

fn check(result: libc::c_long) -> io::Result<()> {
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// Has this thread, and those that it starts, run sooner after waking and for a shorter while.
/// Their share of the CPU stays the same. Kernels before 6.12 take no notice.
pub fn ask_for_slice(slice: Duration) -> io::Result<()> {
    // SAFETY: it is all integers.
    let mut attr: libc::sched_attr = unsafe { std::mem::zeroed() };
    // SAFETY: the kernel writes no more than the size that it is given.
    check(unsafe {
        libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attr, size_of_val(&attr), 0)
    })?;
    // An operator who chose another policy knows better.
    if attr.sched_policy != libc::SCHED_OTHER as u32 {
        return Ok(());
    }
    attr.sched_runtime = slice.as_nanos() as u64;
    // SAFETY: the kernel reads `attr.size` bytes, which it has just written.
    check(unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw const attr, 0) })
}

#[cfg(test)]
mod tests {
    use rustix::process::{getpriority_process, nice};

    use super::*;

    #[test]
    fn an_operators_nice_value_is_kept() {
        let thread = std::thread::spawn(|| {
            let chosen = nice(3).unwrap();
            ask_for_slice(Duration::from_micros(100)).unwrap();
            assert_eq!(getpriority_process(None).unwrap(), chosen);
        });
        thread.join().unwrap();
    }
}
