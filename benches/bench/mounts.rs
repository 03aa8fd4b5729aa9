//! Mounts other than walguard's: the peers, and scratch disks.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::mount::{UnmountFlags, unmount};

use crate::{Bench, Result, run};

/// No second page cache, and no lookup of `security.capability` before each write. Neither peer
/// gets the writeback cache, which would lose acknowledged writes when its process dies.
pub const MERGERFS: &str = "-o allow_other,use_ino,cache.files=off,xattr=nosys,minfreespace=1M";
/// Not `--multithreaded`, which its manual calls a security risk.
pub const BINDFS: &str = "--xattr-none -o direct_io,big_writes";

/// Unmounted when dropped.
pub struct Mount {
    pub dir: PathBuf,
}

impl Mount {
    /// Shows `real` at `dir` through another FUSE layer.
    pub fn peer(program: &str, options: &str, real: &Path, dir: &Path) -> Result<Self> {
        run::output(Command::new(program).args(options.split(' ')).args([real, dir]))?;
        Ok(Self { dir: dir.into() })
    }

    /// A journalled ext4 image with room for this many small files. Dropping it deletes them all.
    pub fn disk(bench: &Bench, name: &str, files: usize) -> Result<Self> {
        let dir = bench.dir(name)?;
        let image = dir.with_extension("img");
        // Sparse, and so roomy that the default limits of a quarantine evict nothing.
        let inodes = files as u64 * 5 / 4 + 100_000;
        File::create_new(&image)?.set_len(inodes * (64 << 10))?;
        run::output(
            Command::new("mkfs.ext4")
                .args(["-q", "-N", &inodes.to_string(), "-J", "size=256"])
                .args(["-E", "lazy_itable_init=1,lazy_journal_init=1"])
                .arg(&image),
        )?;
        run::output(Command::new("mount").args(["-o", "loop,noinit_itable"]).args([&image, &dir]))?;
        let mount = Self { dir };
        // The loop device keeps the image until the unmount.
        fs::remove_file(image)?;
        Ok(mount)
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        if unmount(&self.dir, UnmountFlags::empty()).is_err() {
            abort(&self.dir);
        }
    }
}

/// Unmounts, whoever is inside. Calls that wait for a FUSE server fail.
pub fn abort(dir: &Path) {
    let _ = unmount(dir, UnmountFlags::FORCE | UnmountFlags::DETACH);
}

/// Aborts the FUSE mounts below a directory.
pub fn abort_all_below(scratch: &Path) {
    for line in fs::read_to_string("/proc/self/mounts").unwrap_or_default().lines() {
        if let [_, dir, kind, ..] = line.split(' ').collect::<Vec<_>>()[..] {
            let dir = PathBuf::from(dir.replace(r"\040", " "));
            if kind.starts_with("fuse") && dir.starts_with(scratch) {
                abort(&dir);
            }
        }
    }
}
