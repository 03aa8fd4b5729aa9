//! The names in large directories, kept current so that no delete has to list one again.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use imbl::OrdSet;
use parking_lot::Mutex;

use crate::sys::{self, Dir, clock};

/// Cheap to clone, and to change while a clone is in use.
pub type Names = OrdSet<OsString>;

/// A smaller directory is read from disk every time.
const LARGE: usize = 256;
const MAX_KEPT: usize = 32;
/// Bounds how long a change that went round the mount stays unseen.
const FRESH_FOR: Duration = Duration::from_secs(60);
/// The same where other hosts make changes. A slow listing lasts ten times as long as it took.
const SHARED_FRESH_FOR: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Listings {
    kept: Mutex<Vec<Listing>>,
    next_id: AtomicU64,
    is_shared: bool,
    /// How often a large directory has been read.
    pub large_reads: AtomicU64,
}

struct Listing {
    id: u64,
    dir: PathBuf,
    wanted: Wanted,
    read: Instant,
    fresh_for: Duration,
    content: Content,
}

/// Which of a directory's names a listing has.
#[derive(Clone, PartialEq)]
pub enum Wanted {
    Suffix(Vec<u8>),
    Infix(&'static str),
}

impl Wanted {
    fn has(&self, name: &OsStr) -> bool {
        match self {
            Self::Suffix(suffix) => name.as_bytes().ends_with(suffix),
            Self::Infix(infix) => name.to_str().is_some_and(|name| name.contains(infix)),
        }
    }
}

enum Content {
    /// The directory is being read, with no lock. These names have come or gone meanwhile.
    Reading(Vec<(OsString, bool)>),
    Ready(Names),
}

impl Listings {
    pub(super) fn new(is_shared: bool) -> Self {
        Self { is_shared, ..Self::default() }
    }

    /// A missing directory has none.
    pub fn names(&self, root: &Dir, dir: &Path, wanted: &Wanted) -> io::Result<Names> {
        self.discard(|listing| clock::since(listing.read) >= listing.fresh_for);
        let id = self.next_id.fetch_add(1, Relaxed);
        {
            let mut kept = self.kept.lock();
            for listing in kept.iter().filter(|it| it.dir == dir && it.wanted == *wanted) {
                if let Content::Ready(names) = &listing.content {
                    return Ok(names.clone());
                }
            }
            let (dir, wanted, content) = (dir.into(), wanted.clone(), Content::Reading(Vec::new()));
            let (read, fresh_for) = (clock::instant(), FRESH_FOR);
            kept.push(Listing { id, dir, wanted, read, fresh_for, content });
        }
        let all = sys::optional(root.subdir(dir).and_then(|dir| dir.list()));
        let all =
            all.inspect_err(|_| self.discard(|listing| listing.id == id))?.unwrap_or_default();
        let is_large = all.len() >= LARGE;
        let hidden = |name: &OsStr| dir.as_os_str().is_empty() && name == crate::quarantine::NAME;
        let all = all.into_iter().map(|(name, _)| name);
        let mut names = all.filter(|it| wanted.has(it) && !hidden(it)).collect();
        self.finish(id, &mut names, is_large);
        Ok(names)
    }

    /// Adds the changes that came during the reading, and keeps a large directory's names.
    fn finish(&self, id: u64, names: &mut Names, is_large: bool) {
        self.large_reads.fetch_add(is_large.into(), Relaxed);
        let mut kept = self.kept.lock();
        if let Some(listing) = kept.iter_mut().find(|listing| listing.id == id) {
            if let Content::Reading(changes) = &listing.content {
                changes.iter().for_each(|(name, exists)| set(names, name, *exists));
            }
            listing.content = Content::Ready(names.clone());
            if self.is_shared {
                listing.fresh_for =
                    (10 * clock::since(listing.read)).clamp(SHARED_FRESH_FOR, FRESH_FOR);
            }
        }
        let ready = kept.iter().filter(|listing| matches!(listing.content, Content::Ready(_)));
        let oldest = ready.clone().next().filter(|_| ready.count() > MAX_KEPT).map(|it| it.id);
        drop(kept);
        if let Some(unwanted) = if is_large { oldest } else { Some(id) } {
            self.discard(|listing| listing.id == unwanted);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.kept.lock().is_empty()
    }

    /// Call this after `path` has come or gone, with whatever was below it.
    pub fn note(&self, path: &Path, exists: bool) {
        self.discard(|listing| listing.dir.starts_with(path));
        self.note_name(path, exists);
    }

    /// Call this for a name alone, which may or may not have changed.
    pub fn note_name(&self, path: &Path, exists: bool) {
        let (dir, name) = sys::split(path);
        let has_it = |it: &&mut Listing| it.dir == dir && it.wanted.has(name);
        for listing in self.kept.lock().iter_mut().filter(has_it) {
            match &mut listing.content {
                Content::Reading(changes) => changes.push((name.into(), exists)),
                Content::Ready(names) => set(names, name, exists),
            }
        }
    }

    pub fn clear(&self) {
        self.discard(|_| true);
    }

    fn discard(&self, unwanted: impl Fn(&Listing) -> bool) {
        // Freeing a million names takes a while, and so comes after the lock.
        let discarded: Vec<_> = self.kept.lock().extract_if(.., |it| unwanted(it)).collect();
        drop(discarded);
    }
}

fn set(names: &mut Names, name: &OsStr, exists: bool) {
    if exists {
        names.insert(name.into());
    } else {
        names.remove(name);
    }
}
