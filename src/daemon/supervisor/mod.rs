//! Owns the mount, and sees that it has a worker.

mod adopt;
mod child;
mod exec;
mod record;
mod start;
mod store;
mod watch;
mod watchdog;
mod workers;

pub use exec::is_resuming;
pub use start::run;
