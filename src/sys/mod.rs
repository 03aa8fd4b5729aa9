//! The kernel's interfaces, wrapped for the rest of the crate. Every `unsafe` block is here.

#![allow(unsafe_code)]
#![deny(clippy::undocumented_unsafe_blocks)]

pub mod attrs;
pub mod copy;
pub mod creds;
pub mod device;
mod dir;
mod handle;
pub mod mapping;
pub mod message;
pub mod mounts;
pub mod proc;
pub mod sched;
mod stat;

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::path::PathBuf;

use rustix::fs::{Mode, OFlags};
pub use rustix::io::Errno;

pub use dir::{Dir, split};
pub use handle::FileHandle;
pub use stat::{Space, Stat};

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

/// A path that leads to exactly this descriptor's inode, even if that is a symlink.
fn fd_path(fd: &impl AsFd) -> PathBuf {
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

/// Gives an open inode one more name.
pub fn link(fd: impl AsFd, dir: &Dir, name: &std::ffi::OsStr) -> io::Result<()> {
    use rustix::fs::{AtFlags, CWD, linkat};
    Ok(linkat(CWD, fd_path(&fd), dir, name, AtFlags::SYMLINK_FOLLOW)?)
}

/// The write-back error that an fsync of `file` would report, found without writing anything.
pub fn take_writeback_error(file: impl AsFd) -> Option<i32> {
    // Waiting on one byte far past the end waits for nothing, and still checks the whole file.
    let (fd, far) = (file.as_fd().as_raw_fd(), 1 << 62);
    // SAFETY: the call takes a live descriptor and integers, and touches no memory of ours.
    let result = unsafe { libc::sync_file_range(fd, far, 1, libc::SYNC_FILE_RANGE_WAIT_BEFORE) };
    (result != 0).then(io::Error::last_os_error)?.raw_os_error()
}

/// Lets this process open as many files as its hard limit allows.
pub fn raise_descriptor_limit() -> io::Result<()> {
    use rustix::process::{Resource, getrlimit, setrlimit};
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    Ok(setrlimit(Resource::Nofile, limit)?)
}

/// Closes what a shell left open, so that a guard in the background holds no pipe or lock of its.
/// Call it before this process has opened anything that it keeps.
pub fn close_inherited_descriptors() {
    // SAFETY: by the rule above, no descriptor past standard error has an owner in this process.
    unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0) };
}

/// The login name of `uid`, from whatever user database the machine uses.
pub fn user_name(uid: u32) -> Option<String> {
    let mut strings = [0; 4096];
    let mut record = std::mem::MaybeUninit::<libc::passwd>::uninit();
    let mut found = std::ptr::null_mut();
    // SAFETY: every pointer is to a local that outlives the call. If `found` is set, it points to
    // `record`, whose name is a C string inside `strings`.
    unsafe {
        let (buffer, size) = (strings.as_mut_ptr(), strings.len());
        libc::getpwuid_r(uid, record.as_mut_ptr(), buffer, size, &mut found);
        let name = std::ffi::CStr::from_ptr(found.as_ref()?.pw_name);
        Some(name.to_string_lossy().into_owned())
    }
}

/// Gives this thread, and the programs that it starts, a umask apart from the process's.
pub fn set_thread_umask(mask: u32) -> io::Result<()> {
    // SAFETY: only the working directory and the umask are unshared, and no descriptor.
    unsafe { rustix::thread::unshare_unsafe(rustix::thread::UnshareFlags::FS)? };
    rustix::process::umask(Mode::from_raw_mode(mask));
    Ok(())
}
