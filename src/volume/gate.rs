//! What the start gate remembers. A new worker begins afresh.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use dashmap::{DashMap, DashSet};
use jiff::Timestamp;
use parking_lot::Mutex;
use rustc_hash::{FxBuildHasher, FxHashSet};

#[derive(Default)]
pub struct Gate {
    /// Held while one starter is dealt with, so that the next sees all that came back. It has the
    /// incidents for which a start has raised the alarm.
    pub turn: Mutex<FxHashSet<Arc<str>>>,
    /// When each actor was last let through.
    pub passed: DashMap<u64, Timestamp, FxBuildHasher>,
    /// Some daemons take any error for a missing file, and would go on to write a new one.
    pub refused: DashSet<u64, FxBuildHasher>,
    pub has_refused: AtomicBool,
}
