//! Files that were leased when a directory above them was renamed.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::unshared::{Fact, Unshared};
use crate::memory::{Memory, Region, Table};
use crate::sys::{self, Dir, Stat};
use crate::text::exact;

#[derive(Clone, Serialize, Deserialize)]
pub struct MovedFile {
    /// The inode's birth time, which tells it from a later file with its number.
    pub born: Option<Timestamp>,
    pub time: Timestamp,
    /// The old path of the directory that was renamed.
    #[serde(with = "exact")]
    pub dir: PathBuf,
    #[serde(with = "exact")]
    pub was: PathBuf,
    #[serde(with = "exact")]
    pub now: PathBuf,
    /// The rules that leased it.
    pub rules: Vec<String>,
}

impl MovedFile {
    /// The highest directory, at or below [`Self::dir`], that would bring it back if it were moved
    /// back: its old path and its present one.
    pub fn way_back(&self) -> (&Path, &Path) {
        let (mut was, mut now) = (&*self.was, &*self.now);
        while was != self.dir
            && was.file_name() == now.file_name()
            && let Some(parents) = was.parent().zip(now.parent())
            && parents.1 != Path::new("")
        {
            (was, now) = parents;
        }
        (was, now)
    }
}

/// By inode.
pub struct MovedAside {
    files: Table<MovedFile>,
    /// Each one's [`MovedFile::now`], so that a rename costs only what it moves.
    places: Mutex<BTreeSet<(PathBuf, u64)>>,
    pub(super) changed: AtomicBool,
    unshared: Arc<Unshared>,
}

impl MovedAside {
    pub(super) fn open(memory: &Memory, unshared: Arc<Unshared>) -> io::Result<Self> {
        let files: Table<MovedFile> = memory.table(Region::MovedAside)?;
        let places = files.entries().into_iter().map(|(ino, file)| (file.now, ino)).collect();
        Ok(Self { files, places: Mutex::new(places), changed: false.into(), unshared })
    }

    pub fn is_empty(&self) -> bool {
        self.files.len() == 0
    }

    pub fn has_inode(&self, ino: u64) -> bool {
        self.files.contains(ino)
    }

    pub fn of(&self, stat: &Stat) -> Option<MovedFile> {
        self.files.get(stat.ino).filter(|file| file.born == stat.born())
    }

    pub fn all(&self) -> Vec<(u64, MovedFile)> {
        self.files.entries()
    }

    /// Those that are now at or below `dir`.
    pub fn below(&self, dir: &Path) -> Vec<(u64, MovedFile)> {
        let places = self.places.lock();
        let below = places.range((dir.into(), 0)..).take_while(|(path, _)| path.starts_with(dir));
        below.filter_map(|(_, ino)| Some((*ino, self.files.get(*ino)?))).collect()
    }

    pub(super) fn get(&self, ino: u64) -> Option<MovedFile> {
        self.files.get(ino)
    }

    pub fn add(&self, files: Vec<(u64, MovedFile)>) -> io::Result<()> {
        let add =
            |(ino, file)| self.set(ino, Some(file)).map(|()| self.unshared.add(Fact::Moved(ino)));
        files.into_iter().try_for_each(add)
    }

    pub fn forget(&self, ino: u64) {
        if self.has_inode(ino) && self.set(ino, None).is_ok() {
            self.unshared.add(Fact::Moved(ino));
        }
    }

    pub(super) fn set(&self, ino: u64, file: Option<MovedFile>) -> io::Result<()> {
        let (mut places, now) = (self.places.lock(), file.as_ref().map(|it| it.now.clone()));
        let old = self.files.update(ino, |slot| std::mem::replace(slot, file))?;
        old.map(|old| places.remove(&(old.now, ino)));
        places.extend(now.map(|now| (now, ino)));
        self.changed.store(true, Relaxed);
        Ok(())
    }

    /// Follows directories that have been renamed at once. A file that is back is forgotten.
    pub fn follow(&self, root: &Dir, renames: &[(&Path, &Path)]) -> io::Result<()> {
        let mut moved = Vec::new();
        for (from, to) in renames {
            for (ino, file) in self.below(from) {
                // An exchange that is sent again after a crash may have been followed already.
                let has_stayed = root.stat(&file.now).is_ok_and(|stat| stat.ino == ino);
                match sys::rebase(&file.now, from, to).filter(|_| !has_stayed) {
                    Some(now) if now == file.was => self.forget(ino),
                    Some(now) => moved.push((ino, MovedFile { now, ..file })),
                    None => {}
                }
            }
        }
        self.add(moved)
    }
}
