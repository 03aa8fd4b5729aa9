//! The directories that leased files have moved into, until those moves are durable.

use std::io;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::fault;
use crate::sys::{self, Dir};

#[derive(Default)]
pub(super) struct Unsynced(Mutex<Pending>);

#[derive(Default)]
struct Pending {
    /// Each with the number of the last move into it.
    dirs: FxHashMap<PathBuf, u64>,
    moves: u64,
}

impl Unsynced {
    pub fn add(&self, dir: &Path) {
        let pending = &mut *self.0.lock();
        pending.moves += 1;
        pending.dirs.insert(dir.into(), pending.moves);
    }

    /// A directory stays on the list until a sync of it has succeeded. So a failure is met again
    /// by the next caller, and two callers at once each do the work and neither waits.
    pub fn sync(&self, quarantine: &Dir) -> io::Result<()> {
        let (dirs, so_far) = {
            let pending = self.0.lock();
            (pending.dirs.keys().cloned().collect::<Vec<_>>(), pending.moves)
        };
        let mut synced = FxHashSet::default();
        for dir in &dirs {
            for dir in dir.ancestors().take_while(|dir| synced.insert(dir.as_os_str())) {
                fault::step("quarantine.sync")?;
                sys::optional(quarantine.subdir(dir).and_then(|dir| dir.sync()))?;
            }
        }
        self.0.lock().dirs.retain(|_, last| *last > so_far);
        Ok(())
    }
}
