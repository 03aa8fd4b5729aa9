//! Who is calling, and what they are here: the daemon, one of its tools, or a stranger.

mod actors;
mod backup;
mod programs;
mod role;

pub use actors::{Actor, Actors, describe};
pub use backup::BackupTool;
pub use programs::{Utility, is_same_program};
pub use role::{Conduct, Identity, Role};
