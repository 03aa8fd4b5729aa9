//! The files that others than the daemon are writing. Writes bypass the guard, so only a file's
//! state at its close shows whether there were any.

use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;

use dashmap::DashMap;
use rustc_hash::FxBuildHasher;

use crate::backing::HandleId;
use crate::sys::Stat;

/// A new worker begins afresh.
#[derive(Default)]
pub struct Edits {
    /// Each file as it was when it was opened, and whether the daemon could take it for its own.
    pub open: DashMap<HandleId, (Stat, bool), FxBuildHasher>,
    /// Whether the daemon has written here.
    pub has_daemon_run: AtomicBool,
    /// Whether DIR had any files before this worker.
    pub had_files: OnceLock<bool>,
}
