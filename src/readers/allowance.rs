//! How much the readers may read for a call that keeps its directory locked.
//!
//! It is counted in bytes and not in time, so that no verdict depends on how busy the machine is.

use std::cell::Cell;
use std::io::{self, ErrorKind};

/// Some tens of milliseconds of reading, at the most.
pub const BYTES: u64 = 8 << 20;

#[derive(Clone, Copy)]
struct Allowance {
    left: u64,
    has_refused: bool,
}

thread_local!(static CURRENT: Cell<Option<Allowance>> = const { Cell::new(None) });

/// Runs `judge` with one allowance. Also returns whether a reader had to leave a file unread.
pub fn within<T>(judge: impl FnOnce() -> T) -> (T, bool) {
    /// A thread may go on after a panic.
    struct End;
    impl Drop for End {
        fn drop(&mut self) {
            CURRENT.set(None);
        }
    }
    CURRENT.set(Some(Allowance { left: BYTES, has_refused: false }));
    let _end = End;
    (judge(), has_refused())
}

/// For a verdict that rests on who is calling, and so could not be given later.
pub(super) fn waive() {
    CURRENT.set(CURRENT.get().map(|allowance| Allowance { left: u64::MAX, ..allowance }));
}

/// Asks for leave to read so many bytes. Outside [`within`] there is no limit.
pub(super) fn spend(bytes: u64) -> io::Result<()> {
    let Some(allowance) = CURRENT.get() else { return Ok(()) };
    let left = allowance.left.checked_sub(bytes);
    CURRENT.set(Some(match left {
        Some(left) => Allowance { left, ..allowance },
        None => Allowance { has_refused: true, ..allowance },
    }));
    left.map(drop).ok_or(ErrorKind::FileTooLarge.into())
}

pub(super) fn is_refusal(error: &io::Error) -> bool {
    error.kind() == ErrorKind::FileTooLarge
}

pub(super) fn has_refused() -> bool {
    CURRENT.get().is_some_and(|allowance| allowance.has_refused)
}
