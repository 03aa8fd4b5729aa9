//! Mending the quarantine's folders, small files and lock, and finding damaged receipts.

use std::ffi::OsString;
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::time::{Duration, SystemTime};

use rustc_hash::FxHashMap;
use rustix::fs::{Access, AtFlags};

use super::dir::{FOLDERS, JOURNAL, LOCK, RESTORES};
use super::staging::STAGING;
use super::{Damage, QuarantineDir};
use crate::sys::{self, Stat};

/// Whoever has a lock for longer waits for the disk, and must not keep `check` waiting too.
pub(super) const PATIENCE: Duration = Duration::from_millis(250);

/// What one look leaves for the next.
#[derive(Default)]
pub(super) struct Mender {
    /// In place of the supervisor's, whose file is gone.
    lock: Option<OwnedFd>,
    /// By name: the ctime that each receipt had when it was read, and what was wrong with it.
    receipts: FxHashMap<OsString, (SystemTime, Option<Damage>)>,
}

impl Mender {
    /// A guard notes its mount in the lock file, so an empty one is not the supervisor's.
    pub fn keep_lock(&mut self, home: &QuarantineDir) -> io::Result<()> {
        let found = home.dir.find(LOCK)?;
        if found.is_none_or(|it| it.size == 0 && self.lock.is_none()) {
            self.lock = home.lock(Duration::ZERO).map_err(io::Error::other)?;
        }
        Ok(())
    }

    pub fn read_receipts(&mut self, home: &QuarantineDir) -> Vec<Damage> {
        let mut known = std::mem::take(&mut self.receipts);
        let mut all = Vec::new();
        for name in home.receipt_names().unwrap_or_default() {
            let path = Path::new(RESTORES).join(&name);
            let Ok(Stat { ctime, .. }) = home.dir.stat(&path) else { continue };
            let read = || {
                let error = sys::optional(home.read_receipt(&name)).err()?;
                let found = format_args!("is damaged ({error}), so its restore cannot be undone");
                let fix = "delete it with nothing mounted, or let it expire after keep_unsafe";
                let is_hidden = error.kind() == io::ErrorKind::PermissionDenied;
                (!is_hidden).then(|| Damage::note(&home.path.join(&path), found).with_fix(fix))
            };
            let unchanged = known.remove(&name).filter(|(then, _)| *then == ctime);
            let damage = unchanged.map_or_else(read, |(_, damage)| damage);
            all.extend(damage.clone());
            self.receipts.insert(name, (ctime, damage));
        }
        all
    }
}

impl QuarantineDir {
    /// Returns what is wrong with the folders that cannot be made or written to.
    pub(super) fn mend_folders(&self) -> Vec<Damage> {
        let of_host =
            self.host.iter().flat_map(|it| [STAGING, JOURNAL].map(|name| (&it.home, name)));
        let folders = FOLDERS.iter().map(|&(name, _)| (self, name)).chain(of_host);
        let mend = |home: &Self, name| {
            if sys::optional(home.dir.subdir(name))?.is_none() {
                home.spending_reserve(|| home.folder(name))?;
            }
            home.require_writable(name)
        };
        folders.filter_map(|(home, name)| home.unwritable(name, mend(home, name))).collect()
    }

    /// Likewise for the small files. Only for the holder of the lock.
    pub fn mend_files(&self) -> Vec<Damage> {
        let mended = self.own_files().filter_map(|(home, file, copy)| {
            let _writer = copy.writer.try_lock_for(PATIENCE)?;
            let mended = home.write_again(file.name, file.mode, copy);
            home.unwritable(file.name, mended.and_then(|()| home.require_writable(file.name)))
        });
        mended.collect()
    }

    fn require_writable(&self, name: &str) -> io::Result<()> {
        let asked = rustix::fs::accessat(&self.dir, name, Access::WRITE_OK, AtFlags::empty());
        sys::optional(asked.map_err(io::Error::from)).map(drop)
    }

    pub(super) fn unwritable(&self, name: &str, outcome: io::Result<()>) -> Option<Damage> {
        let found = format!("cannot be written: {}", outcome.err()?);
        let fix = "see whether its disk is full or read-only, `lsattr -d` shows an i, or another kind \
                   of file has its name; this ends by itself once it can be written";
        Some(Damage::problem(&self.path.join(name), found).with_fix(fix))
    }
}
