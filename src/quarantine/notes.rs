//! What has happened to an incident since its deletes: `notes/INCIDENT+WHAT`.
//!
//! Each note is a symlink to the path that it is about. So it takes no block, comes into being in
//! one step, and the first stays. Its order is that of the events, whatever the clock says.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;

use super::Quarantine;
use crate::sys::{self, Dir, Errno, ErrorExt};

const NOTES: &str = "notes";
/// The least that any filesystem takes in a symlink.
const MAX_TARGET: usize = 1000;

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
        self.home.dir.subdir(NOTES).ok()?.read_link(note.on(incident).as_ref()).ok()?
    }

    /// Never fails the call that it describes. Returns whether the note is there.
    pub fn add_note(&self, incident: &str, note: Note, path: &Path) -> bool {
        let path =
            if path.as_os_str().len() < MAX_TARGET { path } else { sys::split(path).1.as_ref() };
        let write = || match rustix::fs::symlinkat(path, self.notes_dir()?, note.on(incident)) {
            Err(Errno::EXIST) => Ok(()),
            made => Ok(made.map(|()| self.unsynced.add(Path::new(NOTES)))?),
        };
        let warn = |it: &_| log::warn!("cannot note what has happened to {incident}: {it}");
        self.home.spending_reserve(write).inspect_err(warn).is_ok()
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
            let incident =
                name.to_str().and_then(|name| name.split('+').next()).unwrap_or_default();
            if self.count_entries(incident) == 0 && is_over(incident) {
                sys::optional(dir.unlink(&name))?;
            }
        }
        Ok(())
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
