//! Moving files into the quarantine, within it and out of it. Nothing here copies or syncs.

use std::ffi::OsStr;
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;

use jiff::Timestamp;
use rustix::fs::RenameFlags;

use super::RestoreId;
use super::folders::Folders;
use super::notices::{Notice, Place};
use super::{Cause, Contents, Entry, Folder, Incident, Model, Quarantine, Staged, State, Tier};
use crate::fault;
use crate::sys::{self, Dir, Errno, ErrorExt, attrs};

const MAX_LAYER_ATTEMPTS: u32 = 20;
const MAX_RETRIES: u32 = 8;

/// How a file gets here.
#[derive(Clone, Copy)]
pub enum Transfer<'a> {
    /// The inode itself leaves its name. Whoever has it open goes on writing to it.
    Move(&'a Dir, &'a OsStr),
    /// The inode keeps its name for now, because a rename is about to replace it.
    Link(&'a OwnedFd),
}

/// What can happen to an entry while it stays here.
#[derive(Clone)]
pub enum Change {
    /// An operator ends its alarm.
    Dismiss,
    /// Evidence ends its alarm.
    Settle,
    /// Its leases have been learnt of late.
    Alarm(Cause),
    /// A later restore takes it over from the one that holds it.
    Hold(RestoreId),
}

pub struct NewEntry<'a> {
    pub state: State,
    pub incident: &'a Arc<Incident>,
    pub path: &'a Path,
    pub is_dir: bool,
    pub cause: Cause,
    pub model: Model<'a>,
    /// The restore or undo that makes it.
    pub held_for: Option<RestoreId>,
    /// Its time in that state counts from then.
    pub since: Timestamp,
}

impl NewEntry<'_> {
    /// Whether it must be made, and be durable, or else the call must fail.
    pub fn is_promised(&self) -> bool {
        !self.cause.leases.is_empty() || self.held_for.is_some()
    }
}

impl Quarantine {
    pub fn add(&self, new: &NewEntry<'_>, transfer: Transfer<'_>) -> io::Result<Arc<Entry>> {
        let mut folders = self.folders.lock();
        let _arriving = (new.state.tier() == Tier::Unsafe).then(|| Arriving::new(self, new.path));
        self.place(&mut folders, new, None, |dir, name| match transfer {
            Transfer::Move(from, old) => {
                fault::step("save.move").and_then(|()| from.move_to(old, dir, name))
            }
            Transfer::Link(file) => fault::step("save.link").and_then(|()| dir.link(file, name)),
        })
    }

    /// Gives an entry its next state, in which its time starts afresh.
    pub fn change(&self, entry: &Entry, change: Change, now: Timestamp) -> io::Result<Arc<Entry>> {
        let (state, cause, held_for) = match change {
            Change::Dismiss => (State::Dismissed, entry.cause.clone(), None),
            Change::Settle => (State::Settled, entry.cause.clone(), None),
            Change::Alarm(cause) => (State::Alarmed, cause, None),
            Change::Hold(id) => (State::held_in(entry.tier()), entry.cause.clone(), Some(id)),
        };
        let mut folders = self.folders.lock();
        let from = self.holder_of(entry)?;
        let root = &self.home.dir.subdir(entry.folder.path())?;
        let new = NewEntry {
            state,
            held_for,
            since: now,
            incident: entry.incident(),
            path: entry.path(),
            is_dir: entry.is_dir,
            cause,
            model: Model {
                root,
                parent: Some(&root.subdir(sys::split(entry.path()).0)?),
                version: None,
            },
        };
        let moved = self.place(&mut folders, &new, Some(entry), |dir, name| {
            fault::step("dismiss.move").and_then(|()| from.move_to(name, dir, name))
        })?;
        if moved.id != entry.id {
            self.index.lock().depart(entry.id);
        }
        folders.prune(sys::split(&entry.stored()).0);
        Ok(moved)
    }

    /// Moves an entry out to `name` in `to`. Only with `over` may that replace a file.
    pub fn take_out(&self, entry: &Entry, to: &Dir, name: &OsStr, over: bool) -> io::Result<()> {
        let mut folders = self.folders.lock();
        let (from, old) = (self.holder_of(entry)?, sys::split(entry.path()).1);
        self.outbox.post(|| Notice::departure(entry));
        if over {
            from.rename(old, to, name, RenameFlags::empty())?;
        } else {
            from.move_to(old, to, name)?;
        }
        self.depart(&mut folders, entry);
        Ok(())
    }

    /// Puts a copy of an entry in its place. The caller syncs both.
    pub fn replace(&self, entry: &Entry, copy: &Staged) -> io::Result<()> {
        let _folders = self.folders.lock();
        let (dir, name) = (self.holder_of(entry)?, sys::split(entry.path()).1);
        let stat = copy.dir.stat(copy.name())?;
        copy.dir.rename(copy.name(), &dir, name, RenameFlags::empty())?;
        // Afterwards, since the others would take the old file for the new.
        self.outbox.post(|| Notice::arrival(entry));
        self.index.lock().insert(Arc::new(entry.clone().on(&stat)));
        self.unsynced.add(sys::split(&entry.stored()).0);
        Ok(())
    }

    /// The directory that has the entry's name, if it is still here.
    pub(super) fn holder_of(&self, entry: &Entry) -> io::Result<Dir> {
        if !self.is_current(entry) {
            return Err(Errno::NOENT.into());
        }
        self.home.dir.subdir(sys::split(&entry.stored()).0)
    }

    /// Forgets an entry whose file has left. Returns the bytes of the directories that go with it.
    pub(super) fn depart(&self, folders: &mut Folders, entry: &Entry) -> u64 {
        self.index.lock().depart(entry.id);
        fault::step("entry.prune").map_or(0, |()| folders.prune(sys::split(&entry.stored()).0))
    }

    /// Finds a layer in which the path is free, and lets `put` place the file there.
    fn place(
        &self,
        folders: &mut Folders,
        new: &NewEntry<'_>,
        former: Option<&Entry>,
        put: impl Fn(&Dir, &OsStr) -> io::Result<()>,
    ) -> io::Result<Arc<Entry>> {
        let last_layer = || self.index.lock().last_layer(&new.incident.id);
        let mut folder = Folder {
            incident: new.incident.clone(),
            layer: former.map_or_else(last_layer, |entry| entry.folder.layer),
            contents: Contents::for_entry(new.path, new.is_dir),
            held_for: new.held_for,
            state: new.state,
        };
        for attempt in 0..MAX_LAYER_ATTEMPTS {
            let (cause, since) = (new.cause.clone(), new.since.as_microsecond());
            let entry = Entry::new(folder.clone(), new.path, cause, since);
            if former.is_some_and(|it| it.id == entry.id) || !self.is_taken(&entry) {
                let leaves = || former.map(Place::of);
                self.outbox.post(|| Notice { leaves: leaves(), ..Notice::arrival(&entry) });
                match self.put_in_holder(folders, new, &entry, &put) {
                    Ok(holder) => return Ok(self.index_placed(new, entry, &holder)),
                    Err(error) if error.is(Errno::EXIST) => {}
                    Err(error) => return Err(error),
                }
            }
            // Growing steps, since a new worker does not know at first how many layers there are.
            folder.layer = folder.layer.saturating_add(1 << attempt);
        }
        Err(Errno::IO.into())
    }

    /// Returns the directory that has the entry's name.
    fn put_in_holder(
        &self,
        folders: &mut Folders,
        new: &NewEntry<'_>,
        entry: &Entry,
        put: impl Fn(&Dir, &OsStr) -> io::Result<()>,
    ) -> io::Result<Dir> {
        let stored = entry.stored();
        let (holder, name) = sys::split(&stored);
        let mut retries = if self.home.host.is_some() { MAX_RETRIES } else { 1 };
        loop {
            let opened = open_holder(folders, holder, &entry.folder, new);
            match opened.and_then(|dir| put(&dir, name).map(|()| dir)) {
                Ok(dir) => {
                    folders.measure(holder, &dir);
                    return Ok(dir);
                }
                // Another host, or a job that tidies up, may remove a directory while it is empty.
                Err(error) if error.has_vanished() && retries > 0 => folders.close_recent(),
                Err(error) if error.is(Errno::EXIST) => return Err(error),
                Err(error) => {
                    folders.prune(holder);
                    return Err(error);
                }
            }
            retries -= 1;
        }
    }

    /// The file is safe by now, so nothing here may fail the call.
    fn index_placed(&self, new: &NewEntry<'_>, entry: Entry, holder: &Dir) -> Arc<Entry> {
        let _ = fault::step("save.index");
        let entry = Arc::new(match holder.stat(sys::split(new.path).1) {
            Ok(stat) => entry.on(&stat),
            Err(_) => entry,
        });
        self.index.lock().insert(entry.clone());
        if new.is_promised() {
            self.unsynced.add(sys::split(&entry.stored()).0);
        }
        entry
    }

    /// Whether there is an entry with this id, in any state.
    fn is_taken(&self, entry: &Entry) -> bool {
        let (is_indexed, is_scanning) = {
            let index = self.index.lock();
            (index.get(entry.id).is_some(), index.departed.is_some())
        };
        // Another host may have dismissed one, and the index not show it yet.
        let is_behind = is_scanning || (self.home.host.is_some() && entry.is_unsafe());
        let place = entry.folder.place_of(entry.path());
        let stored = |state| Folder { state, ..entry.folder.clone() }.path().join(&place);
        let is_on_disk = || State::ALL.into_iter().any(|it| self.home.dir.stat(stored(it)).is_ok());
        is_indexed || (is_behind && is_on_disk())
    }
}

fn open_holder(
    folders: &mut Folders,
    holder: &Path,
    folder: &Folder,
    new: &NewEntry<'_>,
) -> io::Result<Dir> {
    let Some(wrapper) = folder.wrapper(new.path) else { return folders.open(holder, new.model) };
    let parent_path = sys::split(holder).0;
    let parent = folders.open(parent_path, new.model)?;
    let dir = parent.ensure_dir(wrapper, 0o755)?;
    folders.measure(parent_path, &parent);
    attrs::clear_acls(&dir).map(|()| dir)
}

/// Tells evidence of an unsafe entry from before its file leaves its place until it is indexed.
struct Arriving<'a>(&'a Quarantine);

impl<'a> Arriving<'a> {
    fn new(quarantine: &'a Quarantine, path: &Path) -> Self {
        quarantine.index.lock().arriving = Some(path.into());
        Self(quarantine)
    }
}

impl Drop for Arriving<'_> {
    fn drop(&mut self) {
        self.0.index.lock().arriving = None;
    }
}
