//! Telling a directory that was wiped whole, as when a replica is rebuilt, from one that lost files.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::engine::Engine;
use crate::quarantine::Entry;
use crate::sys;

pub struct Wipes<'a> {
    engine: &'a Engine<'a>,
    /// The daemon's directories, each with whether it has been found empty. They are DIR, and any
    /// that has lost a name which the daemon reaches for as it starts.
    homes: FxHashMap<PathBuf, Option<bool>>,
}

impl<'a> Wipes<'a> {
    pub fn new(engine: &'a Engine<'a>) -> Self {
        let signs =
            engine.sources.quarantine.all(|it| engine.rules.policy.signals_start(it.path()));
        // Each of PostgreSQL's databases has a `PG_VERSION` too.
        let is_nested = |entry: &&Arc<Entry>| {
            let ((dir, name), root) = (sys::split(entry.path()), &engine.sources.backing.root);
            dir.ancestors().skip(1).any(|above| root.stat(above.join(name)).is_ok())
        };
        let homes = signs
            .iter()
            .filter(|it| !is_nested(it))
            .map(|entry| sys::split(entry.path()).0)
            .chain([Path::new("")]);
        Self { engine, homes: homes.map(|dir| (dir.to_owned(), None)).collect() }
    }

    /// The directory above this entry that was wiped, if one was.
    pub fn above<'e>(&mut self, entry: &'e Entry) -> io::Result<Option<&'e Path>> {
        for dir in entry.path().ancestors().skip(1) {
            let Some(&known) = self.homes.get(dir) else { continue };
            let is_wiped = known.map_or_else(|| self.has_no_file(dir), Ok)?;
            self.homes.insert(dir.into(), Some(is_wiped));
            if is_wiped {
                return Ok(Some(dir));
            }
        }
        Ok(None)
    }

    /// Hidden names do not count, since `rm -r *` leaves them.
    fn has_no_file(&self, home: &Path) -> io::Result<bool> {
        let Some(dir) = sys::optional(self.engine.sources.backing.root.subdir(home))? else {
            return Ok(true);
        };
        let mut is_empty = true;
        dir.walk(|_, path, is_dir| {
            let counts = !sys::split(path).1.as_bytes().starts_with(b".")
                && !self.engine.rules.policy.disregards(&home.join(path));
            is_empty &= is_dir || !counts;
            Ok(is_empty && counts)
        })?;
        Ok(is_empty)
    }
}
