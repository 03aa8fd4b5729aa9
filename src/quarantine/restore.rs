//! Putting entries back where they were.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::Timestamp;
use rustix::fs::RenameFlags;

use super::{Cause, Entry, Saving, Source, Store, Tier};
use crate::fault;
use crate::policy::Op;
use crate::sys::attrs::{self, SetTime};
use crate::sys::{self, Dir, Errno, Stat, creds};
use crate::text::inert;

/// Why an entry stays in quarantine.
#[derive(Debug, thiserror::Error)]
pub enum Obstacle {
    #[error(
        "that name exists already; add --replace to move what has it into quarantine, or use --to DIR"
    )]
    Occupied,
    #[error("a directory with files in it has that name; move it away, or use --to DIR")]
    Directory,
    #[error("{} is no longer a directory, and a symlink is never followed; move it away, or use --to DIR", inert(.0))]
    Parent(PathBuf),
    #[error("{} has another owner than it had then, so only root may restore there", inert(.0))]
    Owner(PathBuf),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// One run of restores. The caller keeps deletes and renames out while each call lasts.
pub struct Restorer<'a> {
    store: &'a Store,
    root: &'a Dir,
    /// False when root acts for a user, who could arrange directories to be given others' files.
    trusted: bool,
    /// Directories that came back, with the times that their children are about to disturb.
    rebuilt: Vec<(PathBuf, Stat)>,
    changed: BTreeSet<PathBuf>,
    /// What has come back so far, directories on the way included. The caller may drain it.
    pub restored: Vec<Arc<Entry>>,
    /// What was pushed aside. The caller may drain it.
    pub displaced: Vec<Arc<Entry>>,
}

impl<'a> Restorer<'a> {
    pub fn new(store: &'a Store, root: &'a Dir, asker: u32) -> Self {
        Self {
            store,
            root,
            trusted: asker == 0 || asker == creds::me().uid,
            rebuilt: Vec::new(),
            changed: BTreeSet::new(),
            restored: Vec::new(),
            displaced: Vec::new(),
        }
    }

    /// What has the entry's name now, if that may be replaced. Changes nothing.
    pub fn check(&self, entry: &Entry, replace: bool) -> Result<Option<Stat>, Obstacle> {
        let Some(occupant) = self.root.find(entry.path())? else {
            let is_file = |path: &&Path| self.root.stat(path).is_ok_and(|stat| !stat.is_dir());
            let blocker = entry.path().ancestors().skip(1).find(is_file);
            return blocker.map_or(Ok(None), |path| Err(Obstacle::Parent(path.to_owned())));
        };
        match occupant.is_dir() {
            _ if occupant.ino == entry.ino => Ok(Some(occupant)),
            true if entry.is_dir => Ok(Some(occupant)),
            true if !self.root.subdir(entry.path())?.is_empty()? => Err(Obstacle::Directory),
            _ if replace => Ok(Some(occupant)),
            _ => Err(Obstacle::Occupied),
        }
    }

    pub fn restore(&mut self, entry: &Arc<Entry>, replace: bool) -> Result<(), Obstacle> {
        if !self.store.is_current(entry) {
            // Another command was first, or it came back as the parent of something else.
            return if self.root.find(entry.path())?.is_some() {
                Ok(())
            } else {
                Err(io::Error::from(Errno::NOENT).into())
            };
        }
        let (parent_path, name) = sys::split(entry.path());
        let occupant = self.check(entry, replace)?;
        let parent = self.rebuild(entry, parent_path)?;
        match occupant {
            None => self.move_back(entry, &parent, false)?,
            // The same file, or a directory that is there again and may have files in it.
            Some(occupant) if occupant.ino == entry.ino || (occupant.is_dir() && entry.is_dir) => {
                if entry.is_dir && replace {
                    self.require_same_owner(entry, entry.path(), &occupant)?;
                    attrs::mirror(self.store.home.dir.subdir(entry.stored())?, parent.pin(name)?)?;
                }
                self.store.destroy(entry)?;
                self.restored.push(entry.clone());
            }
            Some(occupant) => self.replace(entry, &parent, name, &occupant)?,
        }
        Ok(())
    }

    fn replace(
        &mut self,
        entry: &Arc<Entry>,
        parent: &Dir,
        name: &OsStr,
        occupant: &Stat,
    ) -> io::Result<()> {
        // Between two files, the name is never absent.
        let over = !occupant.is_dir() && !entry.is_dir;
        let source = if over { Source::Link(parent, name) } else { Source::Move(parent, name) };
        let displaced = self.displace(entry, entry.path(), occupant.is_dir(), source)?;
        let moved = self.move_back(entry, parent, over);
        if moved.is_err() && over {
            self.store.destroy(&displaced)?;
        } else {
            self.displaced.push(displaced);
        }
        moved
    }

    /// Moves a file of another name out of the entry's way.
    pub fn set_aside(&mut self, entry: &Entry, path: &Path) -> io::Result<()> {
        let (parent_path, name) = sys::split(path);
        let parent = self.root.subdir(parent_path)?;
        let displaced = self.displace(entry, path, false, Source::Move(&parent, name))?;
        self.displaced.push(displaced);
        self.changed.insert(parent_path.to_owned());
        Ok(())
    }

    /// Saves what is at `path` as a routine entry of the incident that is being restored.
    fn displace(
        &self,
        entry: &Entry,
        path: &Path,
        is_dir: bool,
        source: Source<'_>,
    ) -> io::Result<Arc<Entry>> {
        let cause =
            Cause { op: Op::Displace, time: Timestamp::now(), leases: Box::default(), meant: true };
        let saving = Saving {
            tier: Tier::Routine,
            incident: entry.incident(),
            path,
            is_dir,
            cause,
            model: self.root,
            model_version: None,
        };
        self.store.save(&saving, source)
    }

    fn move_back(&mut self, entry: &Arc<Entry>, parent: &Dir, over: bool) -> io::Result<()> {
        let stored = entry.stored();
        let (shelf, name) = sys::split(&stored);
        let mut state = self.store.state.lock();
        let shelf = self.store.home.dir.subdir(shelf)?;
        let stat = shelf.stat(name)?;
        fault::step("restore.move")?;
        if over {
            shelf.rename(name, parent, name, RenameFlags::empty())?;
        } else {
            shelf.move_to(name, parent, name)?;
        }
        self.store.depart(&mut state, entry);
        self.arrived(entry.path(), stat);
        self.restored.push(entry.clone());
        Ok(())
    }

    fn arrived(&mut self, path: &Path, stat: Stat) {
        self.changed.insert(sys::split(path).0.to_owned());
        if stat.is_dir() {
            self.rebuilt.push((path.to_owned(), stat));
        }
    }

    /// Opens the directory at `path`. One that is missing comes back from its own entry, or else
    /// is made like the copy of it that leads to `entry`.
    fn rebuild(&mut self, entry: &Entry, path: &Path) -> Result<Dir, Obstacle> {
        let (mut dir, mut so_far) = (self.root.clone(), PathBuf::new());
        for name in path {
            so_far.push(name);
            if dir.find(name)?.is_none() {
                let saved = self.store.versions(&so_far).into_iter().filter(|saved| saved.is_dir);
                match saved.max_by_key(|saved| saved.incident().id == entry.incident().id) {
                    Some(saved) => self.move_back(&saved, &dir, false)?,
                    None => {
                        let model = self
                            .store
                            .home
                            .dir
                            .subdir(entry.folder.path(entry.tier).join(&so_far))?;
                        let staged = self.store.home.stage()?;
                        fault::step("restore.mkdir")?;
                        sys::copy::without_contents(&model, &staged.dir, staged.name())?;
                        staged.dir.move_to(staged.name(), &dir, name)?;
                        self.arrived(&so_far, dir.stat(name)?);
                    }
                }
            }
            dir = dir.subdir(name)?;
            self.require_same_owner(entry, &so_far, &Stat::of(&dir)?)?;
        }
        Ok(dir)
    }

    /// Compares a live directory with the one that stands for it in the entry's folder.
    fn require_same_owner(&self, entry: &Entry, path: &Path, live: &Stat) -> Result<(), Obstacle> {
        let then = || self.store.home.dir.stat(entry.folder.path(entry.tier).join(path));
        if self.trusted || then()?.uid == live.uid {
            Ok(())
        } else {
            Err(Obstacle::Owner(path.into()))
        }
    }

    /// The directories that have gained names so far.
    pub fn changed_dirs(&self) -> impl Iterator<Item = &Path> {
        self.changed.iter().map(PathBuf::as_path)
    }

    /// Gives directories their times back, and makes it all durable.
    pub fn finish(&self) -> io::Result<()> {
        let open = |path: &Path| sys::optional(self.root.subdir(path));
        for (path, stat) in &self.rebuilt {
            if let Some(dir) = open(path)? {
                attrs::set_times(dir, SetTime::To(stat.atime), SetTime::To(stat.mtime))?;
            }
        }
        fault::step("restore.sync")?;
        self.changed.iter().try_for_each(|path| open(path)?.map_or(Ok(()), |dir| dir.sync()))
    }
}
