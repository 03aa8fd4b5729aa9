//! Where files are built before they are moved into place.

use std::ffi::OsStr;
use std::io;
use std::os::fd::AsFd;

use jiff::Timestamp;
use rustix::fs::OFlags;

use super::margin::CopyRoom;
use crate::fault;
use crate::sys::creds::{self, User};
use crate::sys::{self, Dir, ErrorExt, Stat, attrs};

pub(super) const STAGING: &str = "staging";

/// Removes what a crash left half built. None of it was the only copy of anything.
pub(super) fn clear(quarantine: &Dir) -> io::Result<()> {
    let staging = quarantine.subdir(STAGING)?;
    staging.list()?.iter().try_for_each(|(name, is_dir)| staging.remove(name, *is_dir))
}

/// In a cluster, where a newer file may be another host's.
pub fn clear_older_than(quarantine: &Dir, time: Timestamp) -> io::Result<()> {
    let staging = quarantine.subdir(STAGING)?;
    let is_old = |name: &OsStr| staging.stat(name).is_ok_and(|stat| stat.changed() < time);
    let mut old = staging.list()?.into_iter().filter(|(name, _)| is_old(name));
    old.try_for_each(|(name, is_dir)| staging.remove(&name, is_dir))
}

/// Whatever still has this name is removed when it is dropped.
pub struct Staged {
    pub dir: Dir,
    name: String,
}

impl Staged {
    /// A free name.
    pub fn new(quarantine: &Dir) -> io::Result<Self> {
        let dir = quarantine.subdir(STAGING).or_else(|_| quarantine.ensure_dir(STAGING, 0o700))?;
        Ok(Self { dir, name: format!("{:016x}", fastrand::u64(..)) })
    }

    /// A copy of any kind of file. Its space counts as `user`'s. One that would crowd out other
    /// writers fails as on a full disk, before it takes a block.
    pub fn copy(quarantine: &Dir, original: impl AsFd, user: User) -> io::Result<Self> {
        let staged = Self::new(quarantine)?;
        if Stat::of(&original)?.is_file() {
            let from = sys::reopen(original, OFlags::RDONLY)?;
            let to = staged.dir.create(staged.name(), 0o600)?;
            fault::step("copy.write")?;
            let room = CopyRoom::of(&from)?;
            let has_room = |copied| room.require(quarantine, copied);
            creds::acting_as(user, || sys::copy::contents(&from, &to, has_room))?;
            attrs::mirror(&from, &to)?;
        } else {
            sys::copy::without_contents(original, &staged.dir, staged.name())?;
        }
        Ok(staged)
    }

    pub fn sync(&self) -> io::Result<()> {
        fault::step("copy.sync")?;
        if self.dir.stat(self.name())?.is_file() {
            self.dir.open_file(self.name(), OFlags::RDONLY)?.sync_all()?;
        }
        Ok(())
    }

    pub fn name(&self) -> &OsStr {
        OsStr::new(&self.name)
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        if self.dir.unlink(&self.name).is_err_and(|error| !error.is_absent()) {
            let _ = self.dir.rmdir(&self.name);
        }
    }
}
