//! What has happened to an incident since its deletes: `notes/INCIDENT+WHAT`.
//!
//! Each note is a symlink to the path that it is about. So it takes no block, comes into being in
//! one step, and the first stays. Its order is that of the events, whatever the clock says.
//!
//! A guard also remembers the notes on its alarms, since a heal that missed one could undo an edit.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;

use super::{Damage, Quarantine};
use crate::sys::{self, Dir, Errno, ErrorExt};

pub(super) const NOTES: &str = "notes";
/// The least that any filesystem takes in a symlink.
const MAX_TARGET: usize = 1000;

/// By each note's name, the bytes of its path.
type Remembered = BTreeMap<String, Vec<u8>>;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Note {
    /// One of its files has gone for good.
    Missing,
    /// Another than the daemon has put a file into DIR.
    Placed,
    /// Likewise, but it is no file that a rule would hold for the daemon.
    Stray,
    /// Another than the daemon has written into a file, and left its size as it was.
    Patched,
    /// Another than the daemon has cut a file part way.
    Cut,
    /// The clock has gone back past it, so times no longer say what came later.
    ClockWentBack,
}

impl Note {
    fn on(self, incident: &str) -> String {
        let what = match self {
            Self::Missing => "missing",
            Self::Placed => "placed",
            Self::Stray => "stray",
            Self::Patched => "patched",
            Self::Cut => "cut",
            Self::ClockWentBack => "clock",
        };
        format!("{incident}+{what}")
    }
}

impl Quarantine {
    /// The path that the note is about, if the incident has one.
    pub fn note_on(&self, incident: &str, note: Note) -> Option<PathBuf> {
        let name = note.on(incident);
        let remembered = || Some(OsStr::from_bytes(self.remembered_notes().get(&name)?).into());
        self.read_note(&name).or_else(remembered)
    }

    fn read_note(&self, name: &str) -> Option<PathBuf> {
        self.home.dir.subdir(NOTES).ok()?.read_link(name.as_ref()).ok()?
    }

    /// Never fails the call that it describes. Returns whether the note is there.
    pub fn add_note(&self, incident: &str, note: Note, path: &Path) -> bool {
        let path =
            if path.as_os_str().len() < MAX_TARGET { path } else { sys::split(path).1.as_ref() };
        let name = note.on(incident);
        let written = self.write_note(&name, path);
        if self.is_alarmed(incident) {
            self.remember_notes(|notes| {
                notes.entry(name.clone()).or_insert_with(|| path.as_os_str().as_bytes().into());
            });
        }
        let warn = |it: &_| log::warn!("cannot note what has happened to {incident}: {it}");
        written.inspect_err(warn).is_ok()
    }

    fn write_note(&self, name: &str, path: &Path) -> io::Result<()> {
        let write = || match rustix::fs::symlinkat(path, self.notes_dir()?, name) {
            Err(Errno::EXIST) => Ok(()),
            made => Ok(made.map(|()| self.unsynced.add(Path::new(NOTES)))?),
        };
        self.home.spending_reserve(write)
    }

    /// Adds a note to each incident that has an open alarm. Only a new alarm makes that any work.
    pub fn add_note_to_alarms(&self, note: Note, path: &Path) {
        let _ = self.scanned.wait(super::Tier::Unsafe);
        let (revision, noted) = (self.unsafe_revision(), &self.noted[note as usize]);
        if self.has_unsafe()
            && noted.load(Relaxed) != revision
            && self.unsafe_sample(0).1.iter().all(|incident| self.add_note(incident, note, path))
        {
            noted.store(revision, Relaxed);
        }
    }

    /// Removes the notes of the incidents that `is_over`, and that have no entry left.
    pub fn prune_notes(&self, is_over: impl Fn(&str) -> bool) -> io::Result<()> {
        let Some(dir) = sys::optional(self.home.dir.subdir(NOTES))? else { return Ok(()) };
        for (name, _) in dir.list()? {
            let incident = incident_of(name.to_str().unwrap_or_default());
            if self.count_entries(incident) == 0 && is_over(incident) {
                sys::optional(dir.unlink(&name))?;
            }
        }
        Ok(())
    }

    /// Makes the notes on alarms the same on disk and in memory, by adding to either.
    pub(super) fn mend_notes(&self) -> io::Result<()> {
        let known = self.remembered_notes();
        if (known.is_empty() && !self.has_unsafe()) || !self.scanned.is_over() {
            return Ok(());
        }
        let listing = sys::optional(self.home.dir.subdir(NOTES).and_then(|dir| dir.list()))?;
        let names = listing.into_iter().flatten().filter_map(|(it, _)| it.into_string().ok());
        let matters = |name: &String| self.is_alarmed(incident_of(name));
        let read = |name: String| {
            let path = self.read_note(&name)?;
            Some((name, path.into_os_string().into_encoded_bytes()))
        };
        let stored: Remembered = names.filter(matters).filter_map(read).collect();
        let is_lost = |(name, _): &(&String, _)| matters(name) && !stored.contains_key(*name);
        self.remember_notes(|notes| {
            notes.retain(|name, _| matters(name));
            notes.extend(stored.clone());
        });
        for (name, path) in known.iter().filter(is_lost) {
            self.write_note(name, OsStr::from_bytes(path).as_ref())?;
            let found = "lacked a note, which has been written again from memory";
            self.home.report(Damage::note(&self.home.path.join(NOTES), found));
        }
        Ok(())
    }

    fn remembered_notes(&self) -> Remembered {
        let json = self.home.copies.as_ref().and_then(|copies| copies.notes.get());
        json.and_then(|json| serde_json::from_slice(&json).ok()).unwrap_or_default()
    }

    fn remember_notes(&self, change: impl FnOnce(&mut Remembered)) {
        let Some(copies) = &self.home.copies else { return };
        let (_writer, mut notes) = (copies.notes.writer.lock(), self.remembered_notes());
        change(&mut notes);
        copies.notes.set(&serde_json::to_vec(&notes).unwrap_or_default());
    }

    fn notes_dir(&self) -> io::Result<Dir> {
        match self.home.dir.subdir(NOTES) {
            Err(error) if error.is_absent() => {
                let dir = self.home.dir.ensure_dir(NOTES, 0o700)?;
                self.home.adopt(&dir).map(|()| dir)
            }
            dir => dir,
        }
    }
}

fn incident_of(name: &str) -> &str {
    name.split('+').next().unwrap_or_default()
}
