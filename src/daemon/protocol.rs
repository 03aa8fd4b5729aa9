//! What goes over the control socket: one request as a line of JSON, then the lines of its answer.
//!
//! After a package upgrade, a new command talks to an old worker. So fields are only ever added.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::fuse::Latency;
use crate::guard::commands::{Command, State};
use crate::policy::Mode;

pub const MAX_REQUEST_BYTES: usize = 1 << 20;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    Status,
    Reload,
    /// To this binary, or else to the one that is now where the mount was started from.
    Upgrade(Option<PathBuf>),
    Guard(Command),
}

impl Request {
    /// Whether it may be sent again if the worker dies before it answers.
    pub fn is_repeatable(&self) -> bool {
        match self {
            Self::Status
            | Self::Reload
            | Self::Guard(Command::TakeLease { .. } | Command::RenewLease { .. }) => true,
            Self::Upgrade(_) => false,
            Self::Guard(command) => !command.changes_anything(),
        }
    }
}

/// The field names are the public JSON of `walguard status`.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Status {
    pub mounted: bool,
    #[serde(flatten)]
    pub state: State,
    pub version: String,
    pub worker_pid: Option<u32>,
    pub supervisor_pid: Option<u32>,
    pub passthrough: bool,
    /// Why not, if not.
    pub passthrough_note: Option<String>,
    /// Whether the mount would survive the worker's death.
    pub resumable: bool,
    pub resumable_note: Option<String>,
    pub restarts: u64,
    pub upgrades: u64,
    pub backing: Option<String>,
    pub policy_file: Option<String>,
    pub log: Option<String>,
    /// The address that serves `/metrics`.
    pub metrics: Option<SocketAddr>,
    pub socket: String,
    pub open_files: usize,
    pub requests: BTreeMap<String, u64>,
    pub fsync_latency: Latency,
    pub delete_latency: Latency,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Reloaded {
    pub mode: Mode,
    pub profile: String,
    pub rules: usize,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Upgraded {
    pub binary: String,
    pub version: String,
    pub worker_pid: u32,
}
