//! The process at the other end of a socket, which may be in other namespaces than this one.

use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::path::PathBuf;

pub struct Peer {
    pub uid: u32,
    /// `None` if this process's pid namespace does not show it.
    pub pid: Option<u32>,
}

impl Peer {
    /// rustix's call will not do, since its pid cannot be zero.
    pub fn of(socket: impl AsFd) -> io::Result<Self> {
        let mut peer = libc::ucred { pid: 0, uid: u32::MAX, gid: u32::MAX };
        let (fd, mut size) = (socket.as_fd().as_raw_fd(), size_of_val(&peer) as libc::socklen_t);
        // SAFETY: both pointers are to locals, and `size` is that of `peer`.
        let result = unsafe {
            let place = (&raw mut peer).cast();
            libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_PEERCRED, place, &mut size)
        };
        match result {
            0 => Ok(Self { uid: peer.uid, pid: (peer.pid > 0).then_some(peer.pid as u32) }),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

/// A process's number in this pid namespace, and then in each that is nested down to its own.
pub fn nested_pids(pid: u32) -> Vec<u32> {
    let status = std::fs::read(format!("/proc/{pid}/status")).unwrap_or_default();
    let status = String::from_utf8_lossy(&status);
    let line = status.lines().find_map(|line| line.strip_prefix("NSpid:")).unwrap_or_default();
    line.split_ascii_whitespace().filter_map(|word| word.parse().ok()).collect()
}

/// A name that is the same for all processes in one mount namespace.
pub fn mount_namespace(pid: u32) -> io::Result<PathBuf> {
    std::fs::read_link(format!("/proc/{pid}/ns/mnt"))
}
