//! What can happen to the taken leases.

use super::{Lease, Move};

pub enum Change {
    /// Adds a lease, or replaces the one with its id.
    Put(Lease),
    /// Gives a lease these terms, and these moves beside those that it has and does not drop.
    Amend {
        lease: Lease,
        dropped: Vec<Move>,
    },
    Remove(Vec<String>),
}
