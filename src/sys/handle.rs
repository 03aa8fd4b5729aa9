//! File handles: names for inodes that cost no descriptor and mean the same in any process.

use std::io;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};

use rustix::fs::OFlags;
use serde::{Deserialize, Serialize};

const MAX_BYTES: usize = 128;

/// Unlike an inode number, a handle is not reused for the next file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileHandle {
    kind: i32,
    bytes: Vec<u8>,
}

/// The kernel's `struct file_handle`, with room for the longest.
#[repr(C)]
struct Raw {
    length: u32,
    kind: i32,
    bytes: [u8; MAX_BYTES],
}

impl FileHandle {
    pub fn of(fd: impl AsFd) -> io::Result<Self> {
        let mut raw = Raw { length: MAX_BYTES as u32, kind: 0, bytes: [0; MAX_BYTES] };
        let mut mount_id = 0i32;
        // SAFETY: `raw` has the kernel's layout and the room that its `length` states, and the
        // other pointers are to a C string and an integer that outlive the call.
        let result = unsafe {
            libc::syscall(
                libc::SYS_name_to_handle_at,
                fd.as_fd().as_raw_fd(),
                c"".as_ptr(),
                &raw mut raw,
                &raw mut mount_id,
                libc::AT_EMPTY_PATH,
            )
        };
        if result < 0 {
            return Err(io::Error::last_os_error());
        }
        let bytes = raw.bytes[..MAX_BYTES.min(raw.length as usize)].to_vec();
        Ok(Self { kind: raw.kind, bytes })
    }

    /// Opens the inode on the filesystem that holds `mount`. Needs `CAP_DAC_READ_SEARCH`.
    pub fn open(&self, mount: impl AsFd, flags: OFlags) -> io::Result<OwnedFd> {
        let length = self.bytes.len().min(MAX_BYTES);
        let mut raw = Raw { length: length as u32, kind: self.kind, bytes: [0; MAX_BYTES] };
        raw.bytes[..length].copy_from_slice(&self.bytes[..length]);
        let (mount, flags) = (mount.as_fd().as_raw_fd(), (flags | OFlags::CLOEXEC).bits());
        // SAFETY: `raw` has the kernel's layout and holds the `length` bytes that it states.
        let fd =
            unsafe { libc::syscall(libc::SYS_open_by_handle_at, mount, &raw const raw, flags) };
        if fd < 0 {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: the kernel has just given us this descriptor, so nothing else owns it.
        Ok(unsafe { OwnedFd::from_raw_fd(fd as i32) })
    }
}
