//! Mounting as `fuseblk`, the one kind of FUSE mount that the kernel passes `syncfs` on for.

use std::ffi::{CStr, CString};
use std::io;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::Path;

use rustix::mount::MountFlags;

use super::loop_device::{self, LoopDevice};
use crate::sys::{creds, mounts};

const FIRST_KERNEL: (u32, u32) = (6, 18);
const FIRST_MOUNT_NAMESPACE: u64 = 0xEFFF_FFF8;

/// What this process lacks for it, if anything.
pub fn obstacle() -> Option<&'static str> {
    let namespace = std::fs::metadata("/proc/self/ns/mnt").map(|it| it.ino());
    if kernel_version() < FIRST_KERNEL {
        Some("Linux 6.18")
    } else if !creds::is_root() {
        Some("root")
    } else if namespace.ok() != Some(FIRST_MOUNT_NAMESPACE) {
        // The end of such a mount waits for the guard's answer. A guard that was the last process
        // of a namespace would wait for its own as it died, and could never be killed.
        Some("a guard outside any container")
    } else if !Path::new("/dev/loop-control").exists() {
        Some("loop devices")
    } else {
        None
    }
}

/// Whether `syncfs` flushes at this resolved path, under its guard or under one mounted from here.
pub fn passes_syncfs(path: &Path) -> bool {
    let table = mounts::all().unwrap_or_default();
    match mounts::around(&table, path).filter(|mount| mount.is_guard()) {
        Some(guard) => guard.fs_type == mounts::BLOCK_GUARD_TYPE,
        None => obstacle().is_none(),
    }
}

/// The mount table shows `name` as the source, which has to lead to a block device. So for a
/// moment it is a link in `scratch`, and that is the working directory. It is the root afterwards.
pub fn mount(
    (scratch, name): (&Path, &str),
    dir: &Path,
    flags: MountFlags,
    options: &CStr,
) -> io::Result<()> {
    crate::fault::step("mount.block")?;
    let (device, link) = (LoopDevice::new()?, scratch.join(name));
    let block_size = format!(",blksize={}", loop_device::BYTES);
    let options = CString::new([options.to_bytes(), block_size.as_bytes()].concat())?;
    symlink(&device.path, &link)?;
    let mounted = std::env::set_current_dir(scratch).and_then(|()| {
        Ok(rustix::mount::mount(name, dir, mounts::BLOCK_GUARD_TYPE, flags, &*options)?)
    });
    let _ = (std::env::set_current_dir("/"), std::fs::remove_file(link));
    mounted
}

/// The first two numbers of the kernel's release.
pub fn kernel_version() -> (u32, u32) {
    let release = rustix::system::uname().release().to_string_lossy().into_owned();
    let mut numbers = release.split(|c: char| !c.is_ascii_digit()).map(|n| n.parse().unwrap_or(0));
    numbers.next().zip(numbers.next()).unwrap_or_default()
}
