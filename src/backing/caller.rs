//! Who made a request.

use std::io;

use crate::sys::creds::{self, User};
use crate::sys::{Errno, ErrorExt, proc};

#[derive(Clone, Copy, Debug)]
pub struct Caller {
    pub user: User,
    /// Zero if the thread is in a pid namespace that we cannot see.
    pub thread: u32,
    pub request: u64,
    /// A worker read this request and died, perhaps after carrying it out.
    pub resent: bool,
}

impl Caller {
    /// [`creds::acting_as`] the caller. An NFS server checks again, by groups that no request has.
    pub(super) fn act<T>(&self, work: impl Fn() -> io::Result<T>) -> io::Result<T> {
        let attempt = || creds::acting_as(self.user, &work);
        match attempt() {
            Err(error)
                if creds::is_root() && (error.is(Errno::ACCESS) || error.is(Errno::PERM)) =>
            {
                creds::with_groups(&proc::groups(self.thread), attempt)
            }
            result => result,
        }
    }

    /// Forgives the error that a call gets when the last worker has already made it. The kernel
    /// checked the call's conditions and still holds its locks, so nothing else explains one.
    pub fn once(&self, result: io::Result<()>, done_already: Errno) -> io::Result<()> {
        match result {
            Err(error) if self.resent && error.is(done_already) => Ok(()),
            result => result,
        }
    }
}
