//! Locks, which no rule minds.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::Volume;
use crate::backing::LockRequest;

impl Volume {
    /// Fails with `EAGAIN` on a conflict.
    pub fn set_lock(&self, request: &LockRequest) -> io::Result<()> {
        self.backing.locks.set(&self.backing.handles, request)?;
        if request.mode.is_some() {
            // The last holder may have changed the real file, behind the kernel's back.
            self.invalidate(self.backing.node_of(request.node));
            let others = self.backing.path(request.node).ok().and_then(|it| locked_through(&it));
            let stats = others.iter().flatten().flat_map(|path| self.backing.root.stat(path));
            stats.for_each(|stat| self.invalidate(stat.ino));
        }
        Ok(())
    }
}

/// SQLite locks `-shm` for the database and its log, and goes by their sizes.
fn locked_through(path: &Path) -> Option<[PathBuf; 2]> {
    let database = path.as_os_str().as_bytes().strip_suffix(b"-shm")?;
    Some([&b""[..], b"-wal"].map(|suffix| OsStr::from_bytes(&[database, suffix].concat()).into()))
}
