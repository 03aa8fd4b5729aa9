//! The names in large directories, kept current so that no delete has to list one again.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::sys::{self, Dir};

pub type Names = Arc<BTreeSet<OsString>>;

/// A smaller directory is read from disk every time.
const LARGE: usize = 256;
const MAX_KEPT: usize = 32;
/// Bounds how long a change that went round the mount stays unseen.
const FRESH_FOR: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Listings {
    /// Held while a directory is read, so that a change is either in the listing or applied to it.
    kept: Mutex<Vec<Listing>>,
    /// How often a large directory has been read.
    pub large_reads: AtomicU64,
}

struct Listing {
    dir: PathBuf,
    suffix: Vec<u8>,
    read: Instant,
    names: Names,
}

impl Listings {
    /// The names in `dir` that end with `suffix`. A missing directory has none.
    pub fn names(&self, root: &Dir, dir: &Path, suffix: &[u8]) -> io::Result<Names> {
        let mut kept = self.kept.lock();
        kept.retain(|listing| listing.read.elapsed() < FRESH_FOR);
        if let Some(listing) =
            kept.iter().find(|listing| listing.dir == dir && listing.suffix == suffix)
        {
            return Ok(listing.names.clone());
        }
        let all = sys::optional(root.subdir(dir).and_then(|dir| dir.list()))?.unwrap_or_default();
        let is_large = all.len() >= LARGE;
        let hidden = |name: &OsStr| dir.as_os_str().is_empty() && name == crate::quarantine::NAME;
        let wanted = all
            .into_iter()
            .map(|(name, _)| name)
            .filter(|name| name.as_bytes().ends_with(suffix) && !hidden(name));
        let names: Names = Arc::new(wanted.collect());
        if is_large {
            self.large_reads.fetch_add(1, Relaxed);
            kept.truncate(MAX_KEPT - 1);
            kept.insert(
                0,
                Listing {
                    dir: dir.into(),
                    suffix: suffix.into(),
                    read: Instant::now(),
                    names: names.clone(),
                },
            );
        }
        Ok(names)
    }

    pub fn is_empty(&self) -> bool {
        self.kept.lock().is_empty()
    }

    /// Call this after `path` has come or gone, with whatever was below it.
    pub fn note(&self, path: &Path, exists: bool) {
        self.kept.lock().retain(|listing| !listing.dir.starts_with(path));
        self.set(path, exists);
    }

    /// Call this for a path that may or may not be new.
    pub fn note_present(&self, path: &Path) {
        self.set(path, true);
    }

    fn set(&self, path: &Path, exists: bool) {
        let (dir, name) = sys::split(path);
        let mut kept = self.kept.lock();
        for listing in kept
            .iter_mut()
            .filter(|listing| listing.dir == dir && name.as_bytes().ends_with(&listing.suffix))
        {
            let names = Arc::make_mut(&mut listing.names);
            if exists {
                names.insert(name.to_owned());
            } else {
                names.remove(name);
            }
        }
    }

    pub fn clear(&self) {
        self.kept.lock().clear();
    }
}
