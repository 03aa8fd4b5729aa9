//! Putting a file into quarantine.

use std::ffi::OsStr;
use std::io;
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::Arc;

use jiff::Timestamp;
use rustix::fs::OFlags;

use super::home::Staged;
use super::{Cause, Entry, EntryId, Folder, Incident, State, Store, Tier};
use crate::fault;
use crate::sys::attrs::{self, ACCESS_ACL};
use crate::sys::creds::{self, User};
use crate::sys::{self, Dir, Errno, ErrorExt, Stat};

const MAX_OPEN_SHELVES: usize = 32;
const MAX_LAYER_ATTEMPTS: u32 = 20;

/// How the bytes get here.
#[derive(Clone, Copy)]
pub enum Source<'a> {
    /// The inode itself leaves its name. Whoever has it open goes on writing to it.
    Move(&'a Dir, &'a OsStr),
    /// The inode keeps its name for now, because a rename is about to replace it.
    Link(&'a Dir, &'a OsStr),
    /// The inode lives on, and may be overwritten. The copy's space counts as this user's.
    Copy(&'a dyn AsFd, User),
}

/// The entry to make.
pub struct Saving<'a> {
    pub tier: Tier,
    pub incident: &'a Arc<Incident>,
    pub path: &'a Path,
    pub is_dir: bool,
    pub cause: Cause,
    /// A tree that has the parents of `path`. The directories above the entry copy their
    /// permissions, so the quarantine shows a file only to those who could see it before.
    pub model: &'a Dir,
    /// Stays the same for as long as the permissions in `model` do.
    pub model_version: Option<u64>,
}

impl Store {
    pub fn save(&self, saving: &Saving<'_>, source: Source<'_>) -> io::Result<Arc<Entry>> {
        match source {
            Source::Move(dir, name) => {
                self.shelve(&mut self.state.lock(), saving, None, |shelf, new| {
                    fault::step("save.move")?;
                    dir.move_to(name, shelf, new)
                })
            }
            Source::Link(dir, name) => {
                let pinned = dir.pin(name)?;
                let linked = self.shelve(&mut self.state.lock(), saving, None, |shelf, new| {
                    fault::step("save.link")?;
                    sys::link(&pinned, shelf, new)
                });
                match linked {
                    // A directory, someone else's file, or a filesystem without hard links.
                    Err(error)
                        if error.is(Errno::PERM)
                            || error.is(Errno::MLINK)
                            || error.is(Errno::NOTSUP) =>
                    {
                        self.save(saving, Source::Copy(&pinned, creds::me()))
                    }
                    linked => linked,
                }
            }
            Source::Copy(original, user) => {
                let copy = self.stage_copy(original, user, saving.cause.leases.is_empty())?;
                let entry = self.save(saving, Source::Move(&copy.dir, copy.name()))?;
                if !saving.cause.leases.is_empty() {
                    self.sync_entry(&entry).inspect_err(|_| drop(self.destroy(&entry)))?;
                }
                Ok(entry)
            }
        }
    }

    /// Only a leased file's copy is worth making its caller wait for the disk.
    fn stage_copy(&self, original: &dyn AsFd, user: User, unleased: bool) -> io::Result<Staged> {
        let staged = self.home.stage()?;
        if Stat::of(original)?.is_file() {
            let from = sys::reopen(original, OFlags::RDONLY)?;
            let to = staged.dir.create(staged.name(), 0o600)?;
            fault::step("copy.write")?;
            creds::acting_as(user, || sys::copy::contents(&from, &to))?;
            attrs::mirror(&from, &to)?;
            fault::step("copy.sync")?;
            if !unleased {
                to.sync_all()?;
            }
        } else {
            sys::copy::without_contents(original, &staged.dir, staged.name())?;
        }
        Ok(staged)
    }

    fn sync_entry(&self, entry: &Entry) -> io::Result<()> {
        fault::step("copy.sync_dirs")?;
        let stored = entry.stored();
        stored.ancestors().skip(1).try_for_each(|dir| self.home.dir.subdir(dir)?.sync())
    }

    /// Moves an unsafe entry to the routine tier, where its time starts afresh.
    pub fn dismiss(&self, entry: &Entry) -> io::Result<Arc<Entry>> {
        let mut state = self.state.lock();
        if !state.is_current(entry) {
            return Err(Errno::NOENT.into());
        }
        let model = self.home.dir.subdir(entry.folder.path(entry.tier))?;
        let (parent, name) = sys::split(entry.path());
        let from = model.subdir(parent)?;
        let saving = Saving {
            tier: Tier::Routine,
            incident: entry.incident(),
            path: entry.path(),
            is_dir: entry.is_dir,
            cause: Cause { meant: true, ..entry.cause.clone() },
            model: &model,
            model_version: None,
        };
        let moved = self.shelve(&mut state, &saving, Some(entry), |shelf, new| {
            fault::step("dismiss.move")?;
            from.move_to(name, shelf, new)
        })?;
        if moved.id != entry.id {
            state.index.remove(entry.id);
        }
        self.prune(&mut state, sys::split(&entry.stored()).0);
        Ok(moved)
    }

    /// Finds a layer in which the path is free, and lets `put` place the file there.
    fn shelve(
        &self,
        state: &mut State,
        saving: &Saving<'_>,
        former: Option<&Entry>,
        put: impl Fn(&Dir, &OsStr) -> io::Result<()>,
    ) -> io::Result<Arc<Entry>> {
        let (parent, name) = sys::split(saving.path);
        let mut folder = Folder {
            incident: saving.incident.clone(),
            layer: former.map_or_else(
                || state.index.last_layer(&saving.incident.id),
                |entry| entry.folder.layer,
            ),
            dirs_depth: if saving.is_dir { saving.path.components().count() as u32 } else { 0 },
        };
        for attempt in 0..MAX_LAYER_ATTEMPTS {
            let id = EntryId::new(&folder, saving.path);
            let shelf_path = folder.path(saving.tier).join(parent);
            let placed = if former.is_none_or(|entry| entry.id != id)
                && self.is_taken(state, id, &folder, saving.path)
            {
                Err(Errno::EXIST.into())
            } else {
                self.shelf(state, saving, &shelf_path)
                    .and_then(|shelf| put(&shelf, name).map(|()| shelf))
            };
            match placed {
                Ok(shelf) => {
                    // The file is safe now, so nothing below may fail the call.
                    let _ = fault::step("save.index");
                    let stat = shelf.stat(name).ok();
                    let since = if former.is_some() { Timestamp::now() } else { saving.cause.time };
                    let entry = Arc::new(Entry {
                        id,
                        tier: saving.tier,
                        folder,
                        path: saving.path.as_os_str().into(),
                        is_dir: saving.is_dir,
                        cause: saving.cause.clone(),
                        since: since.as_microsecond(),
                        ino: stat.map_or(0, |stat| stat.ino),
                        size: stat.filter(|stat| !stat.is_dir()).map_or(0, |stat| stat.size),
                        allocated: stat.map_or(0, |stat| stat.allocated()),
                    });
                    state.index.insert(entry.clone());
                    if !saving.cause.leases.is_empty() {
                        self.unsynced.lock().insert(shelf_path);
                    }
                    return Ok(entry);
                }
                // Growing steps, since a new worker does not know at first how many layers there are.
                Err(error) if error.is(Errno::EXIST) => {
                    folder.layer = folder.layer.saturating_add(1 << attempt)
                }
                Err(error) => {
                    self.prune(state, &shelf_path);
                    state.shelves.clear();
                    return Err(error);
                }
            }
        }
        Err(Errno::IO.into())
    }

    /// Whether either tier has an entry with this id.
    fn is_taken(&self, state: &State, id: EntryId, folder: &Folder, path: &Path) -> bool {
        let on_disk = |tier: &Tier| self.home.dir.stat(folder.path(*tier).join(path)).is_ok();
        state.index.get(id).is_some() || (state.departed.is_some() && Tier::ALL.iter().any(on_disk))
    }

    /// Opens the directory that an entry goes into, making what is missing. `EEXIST` means that
    /// this layer will not do: a file is in the way, or a directory has other permissions.
    fn shelf(&self, state: &mut State, saving: &Saving<'_>, path: &Path) -> io::Result<Dir> {
        if let Some((version, shelf)) = state.shelves.get(path)
            && Some(*version) == saving.model_version
        {
            return Ok(shelf.clone());
        }
        let mut shelf = self.home.dir.subdir(saving.tier.folder())?;
        let mut model = Some(saving.model.clone());
        // Past the tier come the folder, which stands for the root, and then the parents.
        for (depth, name) in path.iter().skip(1).enumerate() {
            if depth > 0 {
                model = model.and_then(|dir| dir.subdir(name).ok());
            }
            shelf = match shelf.find(name)? {
                None => make_like(&shelf, name, model.as_ref())?,
                Some(stat) if !stat.is_dir() => return Err(Errno::EXIST.into()),
                Some(_) => {
                    let existing = shelf.subdir(name)?;
                    match &model {
                        Some(model)
                            if creds::is_root()
                                && permissions(model)? != permissions(&existing)? =>
                        {
                            return Err(Errno::EXIST.into());
                        }
                        _ => existing,
                    }
                }
            };
        }
        if state.shelves.len() >= MAX_OPEN_SHELVES {
            state.shelves.clear();
        }
        if let Some(version) = saving.model_version {
            state.shelves.insert(path.to_owned(), (version, shelf.clone()));
        }
        Ok(shelf)
    }
}

fn make_like(parent: &Dir, name: &OsStr, model: Option<&Dir>) -> io::Result<Dir> {
    fault::step("save.mkdir")?;
    parent.mkdir(name, 0o700)?;
    let dir = parent.subdir(name)?;
    fault::step("save.mirror")?;
    if let Some(model) = model {
        attrs::mirror(model, &dir)?;
    }
    if !creds::is_root() {
        attrs::chmod(&dir, Stat::of(&dir)?.mode | 0o700)?;
    }
    Ok(dir)
}

fn permissions(dir: &Dir) -> io::Result<impl PartialEq> {
    let stat = Stat::of(dir)?;
    Ok((stat.uid, stat.gid, stat.mode, attrs::find_xattr(dir, ACCESS_ACL)?))
}
