//! Taken leases: a table in memory, behind a store. That is a file, or in a cluster etcd.

mod change;
mod file;
mod leases;
mod store;
mod table;
mod terms;

pub use change::Change;
pub use file::{LeaseFile, STAND_IN};
pub use leases::Leases;
pub use store::LeaseStore;
pub use table::{LeaseTable, Revision};
pub use terms::{Lease, Move, Process};
