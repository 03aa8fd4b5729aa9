//! What etcd and ZooKeeper share. Each starts from its newest whole snapshot, and replays the last
//! log that begins at or before it and all later ones. File names give the positions.

mod format;
mod replay;

pub use format::{Format, Log, hex};
pub use replay::{DATA_DIR, Replay};
