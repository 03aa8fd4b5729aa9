//! What etcd and ZooKeeper share. Each starts from its newest whole snapshot, and replays the last
//! log that begins at or before it and all later ones. File names give the positions.

mod shelf;
#[cfg(test)]
pub mod testing;

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::marker::PhantomData;
use std::ops::Bound;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use jiff::Timestamp;
use parking_lot::Mutex;
use rustix::fs::OFlags;

use super::{Opened, Reader, Site, Subject};
use crate::lease::{Doubt, Evidence};
use crate::policy::{Finding, ReaderSettings};
use crate::quarantine::Entry;
use crate::sys::{self, Stat};
use crate::text::inert;
use shelf::Shelf;

/// The daemon's data directory, for when its logs are kept apart from it.
pub const DATA_DIR: &str = "data_dir";

/// How one daemon names and writes its files.
pub trait Format: Send + Sync + 'static {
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

    fn is_whole(snapshot: &Candidate<'_>) -> io::Result<bool>;

    /// See [`Reader::usurpers`].
    fn usurpers(evidence: &Evidence<'_>, entry: &Entry) -> Vec<PathBuf>;
}

#[derive(Clone, Copy)]
pub struct Log {
    /// Its place among the logs.
    pub order: u64,
    /// The position of its first record.
    pub start: u64,
}

/// A snapshot that may be unfinished or damaged.
pub struct Candidate<'a> {
    pub name: &'a str,
    pub file: &'a File,
    pub size: u64,
    pub is_newest: bool,
}

/// A snapshot that was found whole.
#[derive(Clone)]
struct Checkpoint {
    position: u64,
    path: PathBuf,
    version: Version,
}

/// Changes whenever a file does.
type Version = (u64, u64, u64, SystemTime);

fn version(stat: Stat) -> Version {
    (stat.dev, stat.ino, stat.size, stat.ctime)
}

pub struct Replay<F> {
    /// Set by [`DATA_DIR`].
    shelf: Option<Shelf>,
    /// Spares a purge of many files from sorting and reading the snapshots for each.
    last: Mutex<Option<Checkpoint>>,
    format: PhantomData<F>,
}

impl<F: Format> Replay<F> {
    pub(super) fn open(settings: &ReaderSettings, site: &Site) -> Opened {
        let shelf = |dir: &String| Shelf::new(&Path::new(dir).join(F::SNAPSHOT_DIR), site);
        let shelf = settings.get(DATA_DIR).map(shelf).transpose();
        let shelf = shelf.map_err(|why| format!("`{DATA_DIR}` of [reader.{}] {why}", F::NAME))?;
        Ok(Box::new(Self { shelf, last: Mutex::default(), format: PhantomData }))
    }

    fn need_log(&self, evidence: &Evidence<'_>, path: &Path, log: Log) -> Result<Finding, Doubt> {
        let (dir, name) = sys::split(path);
        let is_obsolete = |position| {
            let takes_over = |other: Log| other.order > log.order && other.start <= position;
            Ok(log.start <= position && Self::any_later_log(evidence, dir, name, takes_over)?)
        };
        let finding = self.at_snapshots(evidence, dir, |shelved, snapshot_dir| {
            self.need_unless(shelved, snapshot_dir, is_obsolete)
        })?;
        if F::CHAINS_LOGS && !finding.holds.is_live() {
            let oldest = evidence.names(dir, "")?.iter().find_map(|name| F::log(name.to_str()?));
            if oldest.is_some_and(|oldest| oldest.order < log.order) {
                return Ok(Finding::yes("an older log is still there, and a gap stops the start"));
            }
        }
        Ok(finding)
    }

    /// The answer is nearly always the very next name, however many there are.
    fn any_later_log(
        evidence: &Evidence<'_>,
        dir: &Path,
        name: &OsStr,
        wanted: impl Fn(Log) -> bool,
    ) -> Result<bool, Doubt> {
        let names = evidence.names(dir, "")?;
        let after = names.range::<OsStr, _>((Bound::Excluded(name), Bound::Unbounded));
        // Without padding, a larger number can sort first.
        let longer = names.iter().filter(|other| other.len() > name.len());
        Ok(after.chain(longer).filter_map(|name| F::log(name.to_str()?)).any(wanted))
    }

    /// Shows `look` the directory with the snapshots that go with these logs.
    fn at_snapshots<T>(
        &self,
        evidence: &Evidence<'_>,
        log_dir: &Path,
        look: impl FnOnce(&Evidence<'_>, &Path) -> Result<T, Doubt>,
    ) -> Result<T, Doubt> {
        match &self.shelf {
            Some(shelf) => shelf.visit(evidence, look),
            None => look(evidence, &F::snapshots_for(log_dir)),
        }
    }

    /// A file is needed unless a whole snapshot in `dir` has a position that makes it obsolete.
    fn need_unless(
        &self,
        evidence: &Evidence<'_>,
        dir: &Path,
        is_obsolete: impl Fn(u64) -> Result<bool, Doubt>,
    ) -> Result<Finding, Doubt> {
        let last = self.last.lock().clone().filter(|last| {
            sys::split(&last.path).0 == dir
                && evidence.find(&last.path).is_ok_and(|now| now.map(version) == Some(last.version))
        });
        let checkpoint = match last {
            Some(last) if is_obsolete(last.position)? => Some(last),
            _ => self.newest_whole(evidence, dir, last)?,
        };
        let Some(Checkpoint { position, path, .. }) = checkpoint else {
            return Ok(Finding::yes("there is no whole snapshot to start from"));
        };
        Ok(if is_obsolete(position)? {
            Finding::no(format!("{} makes it obsolete", inert(&path)))
        } else {
            Finding::yes(format!("the next start is from {}", inert(&path)))
        })
    }

    /// Passes over what cannot be trusted, since an older snapshot only makes more files needed.
    fn newest_whole(
        &self,
        evidence: &Evidence<'_>,
        dir: &Path,
        known: Option<Checkpoint>,
    ) -> Result<Option<Checkpoint>, Doubt> {
        let is_unknown =
            |position: &u64| known.as_ref().is_none_or(|known| *position > known.position);
        let names = evidence.names(dir, "")?;
        let newer = names.iter().filter_map(|name| {
            let name = name.to_str()?;
            Some((F::snapshot(name).filter(is_unknown)?, name.to_owned()))
        });
        let newer: BTreeSet<_> = newer.collect();
        drop(names);
        let found =
            newer.iter().rev().enumerate().find_map(|(rank, (position, name))| {
                let path = dir.join(name);
                let file = evidence.root.open_file(&path, OFlags::RDONLY).ok()?;
                let stat = Stat::of(&file).ok()?;
                let candidate =
                    Candidate { name, file: &file, size: stat.size, is_newest: rank == 0 };
                (F::is_whole(&candidate).ok()? && evidence.vouch(&path).is_ok())
                    .then(|| Checkpoint { position: *position, path, version: version(stat) })
            });
        let found = found.or(known);
        self.last.lock().clone_from(&found);
        Ok(found)
    }

    fn has_snapshots(evidence: &Evidence<'_>, dir: &Path) -> Result<(), Doubt> {
        let names = evidence.names(dir, "")?;
        let found = if F::ALWAYS_HAS_SNAPSHOT {
            names.iter().any(|name| name.to_str().and_then(F::snapshot).is_some())
        } else {
            !names.is_empty()
        };
        found.then_some(()).ok_or_else(|| Doubt("there are none where they should be".into()))
    }
}

impl<F: Format> Reader for Replay<F> {
    fn need(&self, evidence: &Evidence<'_>, subject: &Subject<'_>) -> Result<Finding, Doubt> {
        let (dir, name) = sys::split(subject.path);
        let name = name.to_str().unwrap_or_default();
        if let Some(log) = F::log(name) {
            self.need_log(evidence, subject.path, log)
        } else if let Some(own) = F::snapshot(name) {
            self.need_unless(evidence, dir, |position| Ok(position > own))
        } else {
            Ok(Finding::no("that is not the name of a log or a snapshot"))
        }
    }

    fn check_site(&self, evidence: &Evidence<'_>) -> Result<(), String> {
        let mut log_dirs = BTreeSet::new();
        // A directory that cannot be listed is no reason to go unguarded.
        let _ = evidence.root.walk(|_, path, _| {
            let (dir, name) = sys::split(path);
            if name.to_str().and_then(F::log).is_some() {
                log_dirs.insert(dir.to_owned());
            }
            Ok(name != crate::quarantine::NAME)
        });
        log_dirs.iter().try_for_each(|dir| {
            self.at_snapshots(evidence, dir, Self::has_snapshots).map_err(|Doubt(why)| {
                format!(
                    "cannot find the snapshots for the logs in {}: {why}; set `{DATA_DIR}` under \
                     [reader.{}] to the directory that has {} in it, or, if they were deleted, \
                     run `walguard check`",
                    inert(&Path::new(".").join(dir)),
                    F::NAME,
                    F::SNAPSHOT_DIR
                )
            })
        })
    }

    fn usurpers(&self, evidence: &Evidence<'_>, entry: &Entry) -> Vec<PathBuf> {
        F::usurpers(evidence, entry)
    }
}

/// Whether the file at `path` came into being after the entry was deleted.
pub fn was_made_since(evidence: &Evidence<'_>, entry: &Entry, path: &Path) -> bool {
    let made = |stat: Stat| stat.born().or_else(|| Timestamp::try_from(stat.mtime).ok());
    evidence.root.stat(path).ok().and_then(made).is_some_and(|made| made > entry.cause.time)
}

/// Runs a checksum over everything that is left to read.
pub fn checksum(bytes: impl Read, mut sum: u32, add: fn(u32, &[u8]) -> u32) -> io::Result<u32> {
    let mut bytes = BufReader::with_capacity(1 << 16, bytes);
    loop {
        let chunk = bytes.fill_buf()?;
        if chunk.is_empty() {
            return Ok(sum);
        }
        let length = chunk.len();
        sum = add(sum, chunk);
        bytes.consume(length);
    }
}

/// A number with nothing else to it, not even a sign.
pub fn hex(digits: &str) -> Option<u64> {
    u64::from_str_radix(digits, 16).ok().filter(|_| !digits.starts_with('+'))
}
