//! What can be done with any descriptor, `O_PATH` included.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::path::PathBuf;

use rustix::fs::{Mode, OFlags};
use rustix::io::{FdFlags, fcntl_setfd};

/// A path that leads to exactly this descriptor's inode, even if that is a symlink.
pub fn fd_path(fd: &impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", fd.as_fd().as_raw_fd()).into()
}

/// Where an open file is now.
pub fn path_of(fd: impl AsFd) -> io::Result<PathBuf> {
    std::fs::read_link(fd_path(&fd))
}

/// Opens the same inode again, with a position and an error state of its own.
pub fn reopen(fd: impl AsFd, flags: OFlags) -> io::Result<File> {
    Ok(rustix::fs::open(fd_path(&fd), flags | OFlags::CLOEXEC, Mode::empty())?.into())
}

/// The write-back error that an fsync of `file` would report, found without writing anything.
pub fn take_writeback_error(file: impl AsFd) -> Option<i32> {
    // Waiting on one byte far past the end waits for nothing, and still checks the whole file.
    let (fd, far) = (file.as_fd().as_raw_fd(), 1 << 62);
    // SAFETY: the call takes a live descriptor and integers, and touches no memory of ours.
    let result = unsafe { libc::sync_file_range(fd, far, 1, libc::SYNC_FILE_RANGE_WAIT_BEFORE) };
    (result != 0).then(io::Error::last_os_error)?.raw_os_error()
}

/// Has an exec leave this descriptor open, or close it after all.
pub fn keep_across_exec(fd: impl AsFd, is_kept: bool) -> io::Result<()> {
    Ok(fcntl_setfd(fd, if is_kept { FdFlags::empty() } else { FdFlags::CLOEXEC })?)
}

/// Takes a descriptor that this process was started with. It fails for any other, and the second time.
pub fn inherit(number: RawFd) -> io::Result<OwnedFd> {
    // SAFETY: the call takes integers. All that this process opens is closed on exec, so an open
    // descriptor past standard error that lacks the flag has no owner yet. Setting it claims it.
    unsafe {
        if number <= libc::STDERR_FILENO || libc::fcntl(number, libc::F_GETFD) != 0 {
            return Err(super::Errno::BADF.into());
        }
        keep_across_exec(BorrowedFd::borrow_raw(number), false)?;
        Ok(OwnedFd::from_raw_fd(number))
    }
}
