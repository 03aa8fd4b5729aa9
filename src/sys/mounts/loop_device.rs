//! A block device with nothing on it, for a mount that has to name one.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::PathBuf;

use rustix::fs::{MemfdFlags, memfd_create};

use crate::sys::{Errno, ErrorExt};

const LOOP_CTL_GET_FREE: libc::Ioctl = 0x4C82;
const LOOP_CONFIGURE: libc::Ioctl = 0x4C0A;
const LO_FLAGS_AUTOCLEAR: u32 = 4;
/// Another process may take the free device first.
const ATTEMPTS: usize = 100;

/// Its one sector. Programs align direct I/O by that, and every real disk takes this size.
pub const BYTES: u32 = 4096;

/// `struct loop_config`, with only the fields that are used told apart.
#[repr(C, align(8))]
struct Config {
    fd: i32,
    block_size: u32,
    before_flags: [u32; 13],
    flags: u32,
    after_flags: [u32; 60],
}

const _: () = assert!(size_of::<Config>() == 304);

/// The kernel frees it once this is dropped and nothing has it mounted, however the process ends.
pub struct LoopDevice {
    pub path: PathBuf,
    _open: File,
}

impl LoopDevice {
    pub fn new() -> io::Result<Self> {
        let open = |path: &PathBuf| File::options().read(true).write(true).open(path);
        let control = open(&"/dev/loop-control".into())?;
        let contents = File::from(memfd_create("walguard", MemfdFlags::CLOEXEC)?);
        contents.set_len(BYTES.into())?;
        let config = Config {
            fd: contents.as_raw_fd(),
            block_size: BYTES,
            before_flags: [0; _],
            flags: LO_FLAGS_AUTOCLEAR,
            after_flags: [0; _],
        };
        for _ in 0..ATTEMPTS {
            // SAFETY: this request has no argument.
            let number = checked(unsafe { libc::ioctl(control.as_raw_fd(), LOOP_CTL_GET_FREE) })?;
            let path = format!("/dev/loop{number}").into();
            let device = open(&path)?;
            // SAFETY: this one reads a `loop_config` through the pointer, which outlives the call.
            match checked(unsafe { libc::ioctl(device.as_raw_fd(), LOOP_CONFIGURE, &config) }) {
                Err(error) if error.is(Errno::BUSY) => {}
                result => return result.map(|_| Self { path, _open: device }),
            }
        }
        Err(Errno::BUSY.into())
    }
}

fn checked(result: i32) -> io::Result<i32> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}
