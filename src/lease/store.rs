//! What it takes to keep leases.

use std::io;

use super::{Change, LeaseTable};

pub trait LeaseStore: Send {
    /// Brings the table up to date, if others change the store too. Changes are planned after this.
    fn refresh(&mut self) -> io::Result<()> {
        Ok(())
    }

    /// Stores the changes so that they survive a power cut, and then makes them in the table.
    /// Returns false if someone else has changed one of those leases, and they must be planned again.
    fn apply(&mut self, changes: Vec<Change>, table: &LeaseTable) -> io::Result<bool>;
}
