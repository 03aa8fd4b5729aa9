//! Locks, which no rule minds.

use std::io;

use super::Volume;
use crate::backing::LockRequest;

impl Volume {
    /// Fails with `EAGAIN` on a conflict.
    pub fn set_lock(&self, request: &LockRequest) -> io::Result<()> {
        self.backing.locks.set(&self.backing.handles, request)?;
        if request.mode.is_some() {
            // The last holder may have changed the real file, behind the kernel's back.
            self.invalidate(self.backing.node_of(request.node));
        }
        Ok(())
    }
}
