//! Directories that were moved aside with leased files in them.

use std::collections::BTreeMap;
use std::path::Path;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::engine::Sources;
use crate::error::{Result, fail};
use crate::evidence::MovedFile;
use crate::quarantine::{Event, Record};
use crate::sys::{self, Dir};
use crate::text::{self, escaped, readable, shell_word};
use crate::volume::Volume;

/// The field names are the public JSON.
#[derive(Debug, Serialize, Deserialize)]
pub struct MovedDir {
    pub was: String,
    pub now: String,
    pub time: Timestamp,
    /// How many of its files the daemon would start without.
    pub files: u64,
    pub leases: Vec<String>,
    /// The command that moves it back, if there is a simple one.
    pub restore: Option<String>,
    /// The command that says that it was meant.
    pub dismiss: String,
}

pub fn list(volume: &Volume) -> Vec<MovedDir> {
    let files = volume.engine().missing_files();
    let mut dirs = BTreeMap::new();
    for file in &files {
        let dir = dirs.entry(file.way_back()).or_insert_with(|| describe(volume, file));
        dir.files += 1;
        dir.leases.extend(file.rules.iter().cloned());
        dir.leases.sort_unstable();
        dir.leases.dedup();
    }
    dirs.into_values().collect()
}

fn describe(volume: &Volume, file: &MovedFile) -> MovedDir {
    let (Sources { site, backing, .. }, (was, now)) = (volume.sources(), file.way_back());
    let full = |path: &Path| shell_word(&site.dir.join(path));
    MovedDir {
        was: readable(was),
        now: readable(now),
        time: file.time,
        files: 0,
        leases: Vec::new(),
        restore: way_back(&backing.root, was, now, full),
        dismiss: format!("walguard dismiss {} --moved {}", shell_word(&site.dir), full(now)),
    }
}

/// The commands that move a directory back, and overwrite nothing.
fn way_back(root: &Dir, was: &Path, now: &Path, full: impl Fn(&Path) -> String) -> Option<String> {
    let (parent, spare) = (sys::split(was).0, was.with_added_extension("new"));
    let first = match root.find(was).ok().filter(|_| !now.starts_with(was))? {
        None => root.subdir(parent).ok().map(|_| String::new())?,
        Some(_) if root.subdir(was).and_then(|dir| dir.is_empty()).unwrap_or(false) => {
            String::new()
        }
        Some(_) if root.find(&spare).ok()?.is_some() => return None,
        Some(_) => format!("mv -T {} {} && ", full(was), full(&spare)),
    };
    Some(format!("{first}mv -T {} {}", full(now), full(was)))
}

/// Ends the leases that the files at or below `path` have brought along. Returns how many they are.
pub fn dismiss(volume: &Volume, path: &Path) -> Result<u64> {
    let Sources { site, quarantine, observed, .. } = volume.sources();
    let moved_aside = &observed.history.moved_aside;
    let files = moved_aside.below(path);
    if files.is_empty() {
        let (path, dir) = (escaped(path), shell_word(&site.dir));
        fail!("nothing that was leased has been moved to {path}; see `walguard check {dir}`");
    }
    files.iter().for_each(|(ino, _)| moved_aside.forget(*ino));
    let count = text::count(files.len() as u64, "leased file", "leased files");
    let note = format!("the move of {count} to {} was meant", escaped(path));
    quarantine.journal.add(&Record::note(Event::Dismiss, note));
    Ok(files.len() as u64)
}
