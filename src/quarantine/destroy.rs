//! The only code by which an entry's bytes go for good.

use std::ffi::OsStr;
use std::io;
use std::os::fd::OwnedFd;

use rustix::fs::RenameFlags;

use super::notices::Notice;
use super::{Entry, Permit, Quarantine, Staged};
use crate::fault;
use crate::sys::{self, Dir, Errno};

/// A destroyed entry. Its blocks are freed when this is dropped, which for a large file is slow.
#[derive(Default)]
pub struct Remains {
    /// With those of the directories that only led to it.
    pub bytes: u64,
    /// Whether the file has no other name, here or in the tree.
    pub was_last_name: bool,
    _inode: Option<OwnedFd>,
    _doomed: Option<Staged>,
}

impl Quarantine {
    /// Deletes an entry for good. `None` if it had gone already.
    pub fn destroy(&self, entry: &Entry) -> io::Result<Option<Remains>> {
        self.destroy_by(entry, |dir, name| {
            // On NFS a file that is held keeps a name, and with that its folder.
            let inode = self.home.host.is_none().then(|| dir.pin(name)).transpose()?;
            dir.remove(name, entry.is_dir)?;
            Ok(Remains { _inode: inode, ..Remains::default() })
        })
    }

    /// Like [`Self::destroy`], and fails with `ESTALE` if the permit has been revoked.
    pub fn destroy_under(&self, permit: &Permit, entry: &Entry) -> io::Result<Option<Remains>> {
        self.destroy_by(entry, |dir, name| {
            fault::step("purge.permit")?;
            let doomed = format!("{:016x}", fastrand::u64(..));
            let moved = dir.rename(name, &permit.0, doomed.as_ref(), RenameFlags::empty());
            moved.map_err(|error| if permit.is_valid() { error } else { Errno::STALE.into() })?;
            Ok(Remains { _doomed: permit.take(&self.home.dir, &doomed).ok(), ..Remains::default() })
        })
    }

    fn destroy_by(
        &self,
        entry: &Entry,
        remove: impl FnOnce(&Dir, &OsStr) -> io::Result<Remains>,
    ) -> io::Result<Option<Remains>> {
        let mut folders = self.folders.lock();
        if !self.is_current(entry) {
            return Ok(None);
        }
        fault::step("purge.unlink")?;
        self.outbox.post(|| Notice::departure(entry));
        let name = sys::split(entry.path()).1;
        let removed = self.holder_of(entry).and_then(|dir| {
            let was_last_name = entry.is_dir || dir.stat(name)?.nlink == 1;
            Ok(Remains { was_last_name, ..remove(&dir, name)? })
        });
        let remains = sys::optional(removed)?;
        let bytes = entry.allocated + self.depart(&mut folders, entry);
        // In a cluster, another host has most likely restored it.
        let remains = remains.or_else(|| self.home.host.is_none().then(Remains::default));
        Ok(remains.map(|remains| Remains { bytes, ..remains }))
    }
}
