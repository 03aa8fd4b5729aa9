//! Accumulo. Its profile is rules alone.

use super::{Daemon, profile};

pub const DAEMON: Daemon = Daemon {
    profiles: &[profile!("accumulo")],
    recognise: |name| (name == "instance_id").then_some("accumulo"),
    ..Daemon::PLAIN
};
