//! The other directories of a daemon that has several, by the settings that it was last started with.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{Judgement, Restoring};
use crate::quarantine::QuarantineDir;
use crate::sys::{self, Dir, proc, trusted};
use crate::text::escaped;

const FILE: &str = "launch.json";
/// A class path can be very long.
const MAX_BYTES: u64 = 1 << 20;

/// Only what can name a directory, since other arguments may be secrets.
#[derive(Serialize, Deserialize)]
struct Launch {
    /// Java's properties files, which are read afresh: a move comes with a change in them.
    files: Vec<PathBuf>,
    overrides: Vec<String>,
}

/// For a process that starts as the daemon. One with no such file is a tool, or has no use for this.
pub fn note_launch(quarantine: &QuarantineDir, pid: u32) {
    let line = proc::command_line(pid, MAX_BYTES).unwrap_or_default();
    let (line, dir) = (line.to_string_lossy(), proc::working_dir(pid).map(|it| it.path));
    let words = line.split(' ').filter(|word| !word.starts_with('-'));
    let files =
        words.clone().filter(|word| word.ends_with(".properties") || word.ends_with(".cfg"));
    let sets_dir = |word: &&str| word.split_once('=').is_some_and(|(key, _)| key.contains("dir"));
    let launch = Launch {
        files: files.map(|file| dir.clone().unwrap_or_default().join(file)).collect(),
        overrides: words.filter(sets_dir).map(String::from).collect(),
    };
    if let Some(json) = serde_json::to_vec(&launch).ok().filter(|_| !launch.files.is_empty()) {
        let _ = quarantine.own().write(FILE, &json, 0o600);
    }
}

/// Whether the entry's `FOLDER/FILE` is now in another directory that these settings name.
pub fn moved(restoring: &Restoring<'_>, keys: &[&str]) -> Option<Judgement> {
    let (Restoring { entry, evidence, site, .. }, path) = (restoring, restoring.entry.path());
    let launch: Launch =
        serde_json::from_slice(&evidence.quarantine?.home.own().read(FILE).ok()??).ok()?;
    let open = |dir: &Path| -> Option<Dir> {
        match site.relative(dir) {
            Some(inside) => evidence.root.subdir(inside).ok(),
            None => Some(trusted::open(dir, Some(&site.dir)).ok()?.0),
        }
    };
    let read = |file: &PathBuf| {
        let (dir, name) = sys::split(file);
        Some(String::from_utf8_lossy(&open(dir)?.read(name, MAX_BYTES).ok()?).into_owned())
    };
    let texts: Vec<_> = launch.files.iter().filter_map(read).chain(launch.overrides).collect();
    let settings = texts.iter().flat_map(|text| text.lines()).filter_map(|it| it.split_once('='));
    let values = settings.filter(|(key, _)| keys.contains(&key.trim())).map(|(_, value)| value);
    let dirs = values.flat_map(|value| value.split(',')).map(|dir| Path::new(dir.trim()));
    // DIR may itself be the folder.
    let own = site.dir.join(path);
    let place = Path::new(own.parent()?.file_name()?).join(own.file_name()?);
    let is_own = |dir: &Path| site.relative(&dir.join(&place)) == Some(entry.path());
    let has_it = |dir: &&Path| open(dir).is_some_and(|dir| dir.stat(&place).is_ok());
    let other = dirs.filter(|dir| dir.is_absolute() && !is_own(dir)).find(has_it)?;
    Some(Judgement::Harmful(format!("the daemon has it in {} now", escaped(other))))
}
