//! An incident whose alarm waits: for a rebuild to follow, or for a reader to read a large file.

use std::collections::BTreeMap;
use std::path::PathBuf;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::hash;
use crate::lease::Process;
use crate::text::exact;

#[derive(Clone, Serialize, Deserialize)]
pub struct Awaited {
    pub incident: String,
    /// The daemon's directory. All the incident's unsafe entries are from there.
    #[serde(with = "exact")]
    pub dir: PathBuf,
    /// Where the first of them was while the daemon had it.
    #[serde(with = "exact")]
    pub home: PathBuf,
    /// When that was deleted, or moved aside.
    pub since: Timestamp,
    pub deleter: Option<Process>,
    pub deadline: Timestamp,
    /// The unsafe verdicts that are not counted yet, by rule.
    pub verdicts: BTreeMap<String, u64>,
    /// The journal's record of the first, as JSON.
    pub record: Option<String>,
    /// The wait is over. A later rebuild still settles it.
    pub is_raised: bool,
}

impl Awaited {
    /// The deadline of a wait for a reader, which ends with its answer.
    pub const UNTIL_READ: Timestamp = Timestamp::MAX;

    pub fn is_for_reader(&self) -> bool {
        self.deadline == Self::UNTIL_READ
    }

    pub fn key(incident: &str) -> u64 {
        hash::key([incident.as_bytes()])
    }
}
