//! The two processes of a guard, and the way that commands reach them.
//!
//! The supervisor owns the mount and `/dev/fuse`, and does nothing that could crash it. The worker
//! serves, and can be replaced at any moment while callers wait.

mod alarm;
pub mod client;
mod control;
mod link;
pub mod logging;
mod metrics;
pub mod mountpoint;
mod preflight;
mod protocol;
mod setup;
pub mod supervisor;
mod sweeper;
pub mod worker;

pub use preflight::processes_inside;
pub use protocol::{Reloaded, Request, Status, Upgraded};
pub use setup::{MountOptions, read_policy};

/// Starts a thread that lives as long as the process.
fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> std::io::Result<()> {
    std::thread::Builder::new().name(name.into()).spawn(work).map(drop)
}
