//! Hints to the scheduler.

use std::io;
use std::time::Duration;

/// Has this thread, and those that it starts, run sooner after waking and for a shorter while.
/// Their share of the CPU stays the same. Kernels before 6.12 take no notice.
pub fn ask_for_slice(slice: Duration) -> io::Result<()> {
    let check = |result| if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) };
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
