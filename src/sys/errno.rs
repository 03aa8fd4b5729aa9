//! Telling errors apart.

use std::io;

pub use rustix::io::Errno;

/// Questions that callers keep asking of an [`io::Error`].
pub trait ErrorExt {
    fn is(&self, errno: Errno) -> bool;

    /// Out of blocks, inodes or quota.
    fn is_full(&self) -> bool {
        self.is(Errno::NOSPC) || self.is(Errno::DQUOT)
    }

    /// Nothing has this path, not even by way of a file where a directory should be.
    fn is_absent(&self) -> bool {
        self.is(Errno::NOENT) || self.is(Errno::NOTDIR)
    }

    /// It is absent, or another client of a network filesystem has removed it.
    fn has_vanished(&self) -> bool {
        self.is_absent() || self.is(Errno::STALE)
    }
}

impl ErrorExt for io::Error {
    fn is(&self, errno: Errno) -> bool {
        self.raw_os_error() == Some(errno.raw_os_error())
    }
}

/// Turns "no such file" into `None`.
pub fn optional<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(error) if error.is_absent() => Ok(None),
        Err(error) => Err(error),
    }
}
