//! `restore --to`. The copying is done here, with the caller's own rights, and not by the worker:
//! that may be root, and must not write to wherever it is told.

use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;

use super::outcomes::Bar;
use crate::daemon::client::Target;
use crate::error::{Cannot, Result};
use crate::guard::commands::{Command, EntryView, Outcome, Selection};
use crate::sys::attrs::{self, SetTime};
use crate::sys::{self, Dir, Stat};
use crate::text::inert;

pub fn run(
    target: &Target,
    selection: Selection,
    to: &Path,
    dry_run: bool,
) -> Result<Vec<Outcome>> {
    let entries: Vec<EntryView> = target.collect(Command::Choose(selection))?;
    if dry_run || entries.is_empty() {
        let check = |entry: &EntryView| Dir::open(to).map_or(Ok(()), |to| require_free(&to, entry));
        return Ok(entries.iter().map(|entry| Outcome::new(entry.clone(), check(entry))).collect());
    }
    let opened = std::fs::create_dir_all(to).and_then(|()| Dir::open(to));
    let to = opened.cannot(format_args!("use {}", inert(to)))?;
    let mut export = Export { quarantine: target.open_quarantine()?, to, made: Vec::new() };
    let bar = Bar::new();
    bar.set_total(entries.len() as u64);
    let copy = |entry: EntryView| {
        let result = export.copy(&entry);
        bar.advance();
        Outcome::new(entry, result)
    };
    let outcomes = entries.into_iter().map(copy).collect();
    export.finish().cannot("set the times of the copied directories")?;
    Ok(outcomes)
}

struct Export {
    quarantine: Dir,
    to: Dir,
    made: Vec<(PathBuf, Stat)>,
}

impl Export {
    fn copy(&mut self, entry: &EntryView) -> io::Result<()> {
        require_free(&self.to, entry)?;
        let (mut from, mut to) = (self.quarantine.subdir(&entry.folder)?, self.to.clone());
        let (parent, name) = sys::split(entry.exact_path());
        let mut so_far = PathBuf::new();
        for name in if entry.is_dir() { entry.exact_path() } else { parent } {
            (from, so_far) = (from.subdir(name)?, so_far.join(name));
            if to.find(name)?.is_none() {
                sys::copy::without_contents(&from, &to, name)?;
                self.made.push((so_far.clone(), Stat::of(&from)?));
            }
            to = to.subdir(name)?;
        }
        if entry.is_dir() { Ok(()) } else { copy_file(&from, &to, name) }
    }

    fn finish(&self) -> io::Result<()> {
        self.made.iter().try_for_each(|(path, stat)| {
            attrs::set_times(
                self.to.subdir(path)?,
                SetTime::To(stat.atime),
                SetTime::To(stat.mtime),
            )
        })
    }
}

fn require_free(to: &Dir, entry: &EntryView) -> io::Result<()> {
    match to.find(entry.exact_path())? {
        Some(stat) if !(stat.is_dir() && entry.is_dir()) => Err(io::Error::other(
            "that name exists already in the target; choose an empty directory",
        )),
        _ => Ok(()),
    }
}

fn copy_file(from: &Dir, to: &Dir, name: &OsStr) -> io::Result<()> {
    let original = from.pin(name)?;
    if !Stat::of(&original)?.is_file() {
        return sys::copy::without_contents(original, to, name);
    }
    let (original, copy) = (sys::reopen(original, OFlags::RDONLY)?, to.create(name, 0o600)?);
    let copied = sys::copy::contents(&original, &copy)
        .and_then(|()| attrs::mirror(&original, &copy))
        .and_then(|()| copy.sync_all());
    copied.inspect_err(|_| drop(to.unlink(name)))
}
