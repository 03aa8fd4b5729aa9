//! What a replaceable worker needs of `/dev/fuse`, beyond what fuser offers safely.

use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::time::Duration;

use fuser::{BackingId, ReplyCreate, ReplyOpen};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// Registers `file` for passthrough. The id belongs to the mount, and outlives this process.
pub fn open_backing(device: impl AsFd, file: impl AsFd) -> io::Result<u32> {
    BackingId::create_raw(device, file)
}

pub fn close_backing(device: impl AsFd, id: u32) -> io::Result<()> {
    const FUSE_DEV_IOC_BACKING_CLOSE: rustix::ioctl::Opcode =
        rustix::ioctl::opcode::write::<u32>(229, 2);
    let device = device.as_fd().as_raw_fd();
    // SAFETY: this request reads one `u32` through the pointer, which outlives the call.
    match unsafe { libc::ioctl(device, FUSE_DEV_IOC_BACKING_CLOSE as _, &raw const id) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// An id from [`open_backing`] in the form that fuser's replies take. Dropping this leaves it open.
pub struct LentId(pub Option<BackingId>);

impl LentId {
    pub fn for_open(reply: &ReplyOpen, id: Option<u32>) -> Self {
        // SAFETY: fuser asks for a live id with one owner. The handle table owns it, and this
        // wrapper never closes it.
        Self(id.map(|id| unsafe { reply.wrap_backing(id) }))
    }

    pub fn for_create(reply: &ReplyCreate, id: Option<u32>) -> Self {
        // SAFETY: as in `for_open`.
        Self(id.map(|id| unsafe { reply.wrap_backing(id) }))
    }
}

impl Drop for LentId {
    fn drop(&mut self) {
        self.0.take().map(BackingId::into_raw);
    }
}

/// Makes the descriptor `target` refer to `device` from now on.
pub fn substitute(target: impl AsFd, device: impl AsFd) -> io::Result<()> {
    let (target, device) = (target.as_fd().as_raw_fd(), device.as_fd().as_raw_fd());
    // SAFETY: both descriptors are live, and `target` stays open throughout, so its owner still
    // closes it exactly once.
    match unsafe { libc::dup3(device, target, libc::O_CLOEXEC) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}

/// Asks the kernel to send again every request that was read and never answered.
pub fn resend(device: impl AsFd) -> io::Result<()> {
    const FUSE_NOTIFY_RESEND: i32 = 7;
    // A notice has no request id, and its code where an error would be.
    write_header(device, 0, FUSE_NOTIFY_RESEND)
}

/// Answers a request whose reply has no body. An `errno` of zero is success.
pub fn answer(device: impl AsFd, request: u64, errno: i32) -> io::Result<()> {
    write_header(device, request, -errno)
}

/// A bare `fuse_out_header`, which begins with its length.
fn write_header(device: impl AsFd, request: u64, code: i32) -> io::Result<()> {
    let mut header = [0; 16];
    header[..4].copy_from_slice(&16u32.to_ne_bytes());
    header[4..8].copy_from_slice(&code.to_ne_bytes());
    header[8..].copy_from_slice(&request.to_ne_bytes());
    rustix::io::write(device, &header)?;
    Ok(())
}

/// Whether the kernel still waits for the answer to a request that has been read.
pub fn is_unanswered(device: impl AsFd, request: u64) -> bool {
    // With the lowest bit set this answers an interrupt of the request, which changes nothing.
    answer(device, request | 1, 0).is_ok()
}

/// Whether a signal has come for the caller of a request that has been read.
pub fn is_interrupted(device: impl AsFd, request: u64) -> bool {
    // This asks for the interrupt once more. Since Linux 5.1 that is refused if there was none.
    answer(device, request | 1, libc::EAGAIN).is_ok()
}

/// How long the kernel lets a request go unanswered before it aborts the mount.
pub fn request_timeout() -> Option<Duration> {
    let seconds = |name| {
        let text = std::fs::read_to_string(format!("/proc/sys/fs/fuse/{name}_request_timeout"));
        text.ok()?.trim().parse().ok().filter(|&seconds| seconds > 0)
    };
    ["default", "max"].into_iter().filter_map(seconds).min().map(Duration::from_secs)
}

/// Whether a request is waiting to be read.
pub fn has_requests(device: impl AsFd) -> bool {
    poll(&mut [PollFd::new(&device, PollFlags::IN)], Some(&Timespec::default())) != Ok(0)
}

/// False once the filesystem is unmounted, or its connection aborted.
pub fn is_connected(device: impl AsFd) -> bool {
    let mut device = [PollFd::new(&device, PollFlags::empty())];
    poll(&mut device, Some(&Timespec::default())).is_err()
        || !device[0].revents().contains(PollFlags::ERR)
}
