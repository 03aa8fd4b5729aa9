//! Fencing. In a cluster, a host's knowledge of the leases counts only while its permit exists.
//!
//! A permit is an empty directory, made before the host reads the leases. Whoever changes a lease
//! or takes over the sweeping removes all permits. An entry is destroyed by a rename into the
//! permit, so the filesystem itself stops a host that was paused between its decision and its act.

use std::io;

use rustix::fs::RenameFlags;

use super::dir::PERMITS;
use super::{QuarantineDir, Staged};
use crate::sys::{Dir, Errno, ErrorExt, Stat};

/// A sweeper has one entry at a time in its permit, and only for a moment.
const MAX_ATTEMPTS: usize = 1000;

pub struct Permit(pub(super) Dir);

impl Permit {
    pub fn is_valid(&self) -> bool {
        Stat::afresh(&self.0).is_ok_and(|stat| stat.nlink > 0)
    }

    /// Takes what has been renamed into it away, to be deleted when that is dropped.
    pub(super) fn take(&self, quarantine: &Dir, name: &str) -> io::Result<Staged> {
        let doomed = Staged::new(quarantine)?;
        match self.0.rename(name.as_ref(), &doomed.dir, doomed.name(), RenameFlags::empty()) {
            Err(error) if !error.has_vanished() => self.0.unlink(name).map(|()| doomed),
            _ => Ok(doomed),
        }
    }
}

impl QuarantineDir {
    pub fn new_permit(&self) -> io::Result<Permit> {
        let permits = self.private_dir(&self.dir, PERMITS)?;
        let host = self.host_name().unwrap_or_default();
        self.private_dir(&permits, &format!("{host}.{:016x}", fastrand::u64(..))).map(Permit)
    }

    pub fn revoke_permits(&self) -> io::Result<()> {
        let permits = self.private_dir(&self.dir, PERMITS)?;
        for name in permits.names_afresh()? {
            match self.revoke(&permits, &name) {
                Err(error) if !error.has_vanished() => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }

    fn revoke(&self, permits: &Dir, name: &str) -> io::Result<()> {
        for _ in 0..MAX_ATTEMPTS {
            match permits.rmdir(name) {
                Err(error) if error.is(Errno::NOTEMPTY) => {}
                removed => return removed,
            }
            let permit = Permit(permits.subdir(name)?);
            for doomed in permit.0.names_afresh()? {
                permit.take(&self.dir, &doomed)?;
            }
        }
        Err(Errno::NOTEMPTY.into())
    }
}
