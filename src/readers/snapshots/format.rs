//! What a daemon has to say of its files, and helpers for saying it.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use crate::evidence::Evidence;
use crate::quarantine::Entry;
use crate::readers::Subject;

/// How one daemon names and writes its files.
pub trait Format: Default + Send + Sync + 'static {
    /// The reader's name.
    const NAME: &str;
    /// Where the snapshots are, below the data directory.
    const SNAPSHOT_DIR: &str;
    /// Whether a log that is obsolete must still stay until all older ones have gone.
    const CHAINS_LOGS: bool;
    /// Whether there is a snapshot from the very first start on.
    const ALWAYS_HAS_SNAPSHOT: bool;

    fn log(name: &str) -> Option<Log>;

    /// The position up to which the snapshot of this name holds everything.
    fn snapshot(name: &str) -> Option<u64>;

    /// Where the snapshots are by default, given where the logs are.
    fn snapshots_for(log_dir: &Path) -> PathBuf;

    fn is_whole(name: &str, snapshot: &File) -> io::Result<bool>;

    /// Why this call on a log or a snapshot is part of the daemon's normal work, if it is.
    fn excuse(&self, evidence: &Evidence<'_>, subject: &Subject<'_>) -> Option<&'static str>;

    /// Whether the logs in `dir` record a snapshot at or after `position`, which no file stands for.
    fn has_recorded_snapshot(&self, _evidence: &Evidence<'_>, _dir: &Path, _position: u64) -> bool {
        false
    }

    /// For any other file: the position of the snapshot that it belongs to.
    fn companion(_name: &str) -> Option<u64> {
        None
    }

    /// See [`crate::readers::Reader::conflicting_files`].
    fn conflicting_files(evidence: &Evidence<'_>, entry: &Entry) -> Vec<PathBuf>;
}

#[derive(Clone, Copy)]
pub struct Log {
    /// Its place among the logs.
    pub order: u64,
    /// The position of its first record.
    pub start: u64,
}

/// A number with nothing else to it, not even a sign.
pub fn hex(digits: &str) -> Option<u64> {
    u64::from_str_radix(digits, 16).ok().filter(|_| !digits.starts_with('+'))
}
