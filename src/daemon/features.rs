//! What this kernel, this filesystem and this user let a mount do.

use std::io;
use std::os::fd::OwnedFd;

use rustix::fs::OFlags;

use crate::fuse::Terms;
use crate::quarantine::QuarantineDir;
use crate::sys::{Dir, FileHandle, device};

/// The kernel allows two levels of stacking. We take the second only if the first is in use.
pub fn stack_depth(root: &Dir) -> u32 {
    let stacked = [libc::OVERLAYFS_SUPER_MAGIC, libc::FUSE_SUPER_MAGIC, libc::ECRYPTFS_SUPER_MAGIC];
    1 + u32::from(rustix::fs::fstatfs(root).is_ok_and(|fs| stacked.contains(&fs.f_type)))
}

pub fn why_no_passthrough(
    is_declined: bool,
    terms: &Terms,
    device: &OwnedFd,
    home: &QuarantineDir,
) -> Option<String> {
    if is_declined {
        return Some("it was mounted with --no-passthrough".into());
    }
    if !terms.offers_passthrough {
        return Some("it needs Linux 6.9 with CONFIG_FUSE_PASSTHROUGH".into());
    }
    let probe = home
        .dir
        .open_file("lock", OFlags::RDONLY)
        .and_then(|file| device::open_backing(device, file));
    match probe.and_then(|id| device::close_backing(device, id)) {
        Ok(()) => None,
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            Some("it needs root (CAP_SYS_ADMIN)".into())
        }
        Err(error) => Some(format!("the kernel refuses it for this filesystem: {error}")),
    }
}

pub fn why_not_resumable(root: &Dir, terms: &Terms) -> Option<String> {
    if !terms.numbers_interrupts() {
        return Some("it needs Linux 4.20".into());
    }
    match FileHandle::of(root).map(|handle| handle.open(root, OFlags::PATH)) {
        Err(_) => Some("the filesystem has no file handles".into()),
        Ok(Err(_)) => Some("it needs root (CAP_DAC_READ_SEARCH)".into()),
        Ok(Ok(_)) => None,
    }
}
