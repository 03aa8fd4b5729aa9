//! The real files, as conditions and readers see them. Never through the mount.

use std::ffi::OsStr;
use std::io;
use std::ops::Bound;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::listings::{Listings, Names};
use crate::policy::Finding;
use crate::policy::pattern::{Part, Pattern};
use crate::quarantine::{Store, Tier};
use crate::sys::{self, Dir, Stat};
use crate::text::inert;

/// Why evidence cannot be trusted, as inert text. Doubt means needed.
#[derive(Debug)]
pub struct Doubt(pub String);

impl Doubt {
    pub fn about(path: &Path, why: impl std::fmt::Display) -> Self {
        Self(format!("{} {why}", inert(path)))
    }

    pub fn unreadable(path: &Path, error: &io::Error) -> Self {
        Self::about(path, format_args!("cannot be read: {error}"))
    }
}

impl From<Doubt> for Finding {
    fn from(Doubt(why): Doubt) -> Self {
        Self::doubt(why)
    }
}

/// Paths are relative to DIR, and no symlink is followed.
#[derive(Clone, Copy)]
pub struct Evidence<'a> {
    pub root: &'a Dir,
    pub listings: &'a Listings,
    /// Knows what was deleted unsafely. A test of a reader can do without.
    pub store: Option<&'a Store>,
}

impl Evidence<'_> {
    fn unsafe_entries(&self) -> Result<Option<&Store>, Doubt> {
        self.store
            .map(|store| store.await_scan(Tier::Unsafe).map(|()| store).map_err(Doubt))
            .transpose()
    }

    /// Fails while an unsafe entry has this path: whatever has the name now is not the evidence.
    pub fn vouch(&self, path: &Path) -> Result<(), Doubt> {
        match self.unsafe_entries()? {
            Some(store) if store.has_unsafe_at(path) => {
                Err(Doubt::about(path, "was itself deleted unsafely"))
            }
            _ => Ok(()),
        }
    }

    pub fn find(&self, path: &Path) -> Result<Option<Stat>, Doubt> {
        // The disk comes first: a file that leaves it is in the index by the time that we look.
        let found = self.root.find(path).map_err(|error| Doubt::unreadable(path, &error))?;
        self.vouch(path).map(|()| found)
    }

    /// A whole file. One that is longer than `limit` is a doubt.
    pub fn read(&self, path: &Path, limit: u64) -> Result<Option<Vec<u8>>, Doubt> {
        let bytes = sys::optional(self.root.read(path, limit + 1))
            .map_err(|error| Doubt::unreadable(path, &error))?;
        if bytes.as_ref().is_some_and(|bytes| bytes.len() as u64 > limit) {
            return Err(Doubt::about(path, format_args!("is over {limit} bytes long")));
        }
        self.vouch(path).map(|()| bytes)
    }

    /// The sorted names in `dir` that end with `suffix`. Cheap even for a very large directory.
    pub fn names(&self, dir: &Path, suffix: impl AsRef<[u8]>) -> Result<Names, Doubt> {
        self.listings
            .names(self.root, dir, suffix.as_ref())
            .map_err(|error| Doubt::unreadable(dir, &error))
    }

    /// The paths below `dir` that were deleted unsafely and that `wanted` picks.
    pub fn lost_below(
        &self,
        dir: &Path,
        wanted: impl Fn(&Path) -> bool,
    ) -> Result<Vec<PathBuf>, Doubt> {
        let entries = self
            .unsafe_entries()?
            .map(|store| store.below(Tier::Unsafe, dir, |entry| wanted(entry.path())));
        Ok(entries.iter().flatten().map(|entry| entry.path().to_owned()).collect())
    }

    /// Whether anything matches.
    pub fn exists(&self, pattern: &Pattern) -> Result<Finding, Doubt> {
        if let Some(path) = self.first_match(pattern, &|_| true)? {
            return Ok(Finding::yes(format!("{} exists", inert(&path))));
        }
        for parts in pattern.branches() {
            let fixed: PathBuf = parts.iter().map_while(literal).collect();
            if parts.iter().all(|part| literal(part).is_some()) {
                self.vouch(&fixed)?;
            } else if let Some(lost) =
                self.lost_below(&fixed, |path| pattern.matches(path))?.first()
            {
                self.vouch(lost)?;
            }
        }
        Ok(Finding::no("it does not exist"))
    }

    /// The first path that matches and that `wanted` picks.
    pub fn first_match(
        &self,
        pattern: &Pattern,
        wanted: &dyn Fn(&Path) -> bool,
    ) -> Result<Option<PathBuf>, Doubt> {
        // Each item is a directory, and what is left to match below it.
        let mut pending: Vec<(PathBuf, &[Part])> =
            pattern.branches().iter().map(|parts| (PathBuf::new(), &parts[..])).collect();
        while let Some((dir, parts)) = pending.pop() {
            let Some((part, rest)) = parts.split_first() else { continue };
            let mut reached = |path: PathBuf| match rest {
                [] => wanted(&path).then_some(path),
                _ => {
                    pending.push((path, rest));
                    None
                }
            };
            let found = match (part, literal(part)) {
                (_, Some(name)) if name == "." || name == ".." => None,
                (_, Some(name)) => {
                    let path = dir.join(name);
                    let there = !rest.is_empty()
                        || self
                            .root
                            .find(&path)
                            .map_err(|error| Doubt::unreadable(&path, &error))?
                            .is_some();
                    if there { reached(path) } else { None }
                }
                (Part::Name(name), None) => {
                    let (prefix, suffix) = name.affixes();
                    let names = self.names(&dir, if prefix.is_empty() { suffix } else { &[] })?;
                    let from = (Bound::Included(OsStr::from_bytes(prefix)), Bound::Unbounded);
                    let near = names
                        .range::<OsStr, _>(from)
                        .take_while(|found| found.as_bytes().starts_with(prefix));
                    near.filter(|found| name.matches(found))
                        .find_map(|found| reached(dir.join(found)))
                }
                (Part::AnyDepth, None) => {
                    pending
                        .extend(self.names(&dir, "")?.iter().map(|name| (dir.join(name), parts)));
                    pending.push((dir, rest));
                    None
                }
            };
            if found.is_some() {
                return Ok(found);
            }
        }
        Ok(None)
    }
}

fn literal(part: &Part) -> Option<&OsStr> {
    match part {
        Part::Name(name) => name.literal(),
        Part::AnyDepth => None,
    }
}
