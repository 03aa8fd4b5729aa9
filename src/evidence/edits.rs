//! The files that others than the daemon are writing. Writes bypass the guard, so only a file's
//! state at its close shows whether there were any.

use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;

use dashmap::DashMap;
use rustc_hash::FxBuildHasher;

use crate::backing::HandleId;
use crate::sys::Stat;

/// A new worker begins afresh.
#[derive(Default)]
pub struct Edits {
    /// Each file as it was when it was opened, or last closed.
    pub open: DashMap<HandleId, Stat, FxBuildHasher>,
    /// How much they have put here since the daemon last ran.
    pub bytes: AtomicU64,
    /// Whether DIR had any before this worker.
    pub had_files: OnceLock<bool>,
}
