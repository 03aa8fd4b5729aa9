//! A cluster as `status` shows it. The field names are the public JSON.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ClusterState {
    /// Its keys in etcd are below `/walguard/ID/`.
    pub id: String,
    /// This one.
    pub host: String,
    /// The member that it is connected to.
    pub etcd: Option<String>,
    /// Why there is none, as escaped text.
    pub etcd_error: Option<String>,
    /// Its first attempt is still under way.
    #[serde(rename = "connecting")]
    pub is_connecting: bool,
    /// When it last got etcd or lost it.
    pub etcd_since: Timestamp,
    pub etcd_requests: u64,
    pub sweeper: Option<String>,
    /// Whether a host that has not stopped runs another policy than this one.
    pub policies_differ: bool,
    pub hosts: Vec<HostView>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HostView {
    pub name: String,
    pub state: HostState,
    pub version: String,
    /// By this host's clock.
    pub last_heard: Timestamp,
    /// A hash of its policy, short of comments, layout and `[cluster]`.
    pub policy: String,
    /// How far its clock is ahead of the one that gives files their times.
    pub clock_offset_seconds: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HostState {
    Up,
    /// It has lost etcd, and is still heard through the filesystem.
    CutOff,
    /// It has not been heard either way for `lost_after`.
    Lost,
    /// Its guard was unmounted.
    Stopped,
}

impl HostState {
    pub const ALL: [Self; 4] = [Self::Up, Self::CutOff, Self::Lost, Self::Stopped];
}

impl fmt::Display for HostState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
