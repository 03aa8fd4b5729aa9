//! `restore --to`. The copying is done here, with the caller's own rights, and not by the worker:
//! that may be root, and must not write to wherever it is told.

use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;

use super::outcomes::Bar;
use crate::admin::{Command, EntryView, Outcome, Selection};
use crate::daemon::client::Target;
use crate::error::{Cannot, Result};
use crate::policy::{Op, Verdict};
use crate::recovery::best_version;
use crate::sys::attrs::{self, SetTime};
use crate::sys::{self, Dir, Stat};
use crate::text::escaped;

const OTHER_VERSIONS: &str = "other-versions";

pub fn run(
    target: &Target,
    selection: Selection,
    to: &Path,
    dry_run: bool,
) -> Result<Vec<Outcome>> {
    let entries = arrange(target.collect(Command::List(selection))?);
    if dry_run || entries.is_empty() {
        let check = |it: &Planned| Dir::open(to).map_or(Ok(()), |to| require_free(&to, it));
        return Ok(entries.iter().map(|it| it.outcome(check(it))).collect());
    }
    let opened = std::fs::create_dir_all(to).and_then(|()| Dir::open(to));
    let to = opened.cannot(format_args!("use {}", escaped(to)))?;
    let mut export = Export { quarantine: target.open_quarantine()?, to, made: Vec::new() };
    let bar = Bar::new();
    bar.set_total(entries.len() as u64);
    let copy = |planned: &Planned| {
        bar.advance();
        planned.outcome(export.copy(planned))
    };
    let outcomes = entries.iter().map(copy).collect();
    export.finish().cannot("make the copies durable")?;
    Ok(outcomes)
}

struct Planned {
    entry: EntryView,
    /// Where its original path starts, relative to the target.
    top: PathBuf,
}

impl Planned {
    fn outcome(&self, result: io::Result<()>) -> Outcome {
        let place = (self.top != Path::new(""))
            .then(|| format!("this version goes below {}", escaped(&self.top)));
        let damage = self
            .entry
            .overwritten
            .then(|| "it was overwritten in place before it was saved".into());
        let note = place.into_iter().chain(damage).reduce(|a, b| format!("{a}; {b}"));
        Outcome { note, ..Outcome::new(self.entry.clone(), result) }
    }
}

/// The version that a restore would choose gets its own path, and each other one a directory.
fn arrange(mut entries: Vec<EntryView>) -> Vec<Planned> {
    entries.sort_by(|a, b| a.exact_path().cmp(b.exact_path()));
    let (mut planned, mut last_file) = (Vec::new(), None::<&Path>);
    for versions in entries.chunk_by(|a, b| a.exact_path() == b.exact_path()) {
        let rank = |it: &EntryView| (it.op != Op::Displace, it.verdict == Verdict::Unsafe);
        let is_free =
            |it: &&EntryView| !last_file.is_some_and(|file| it.exact_path().starts_with(file));
        let best = best_version(versions.iter(), rank, |it| &it.incident).filter(is_free);
        last_file = best.filter(|it| !it.is_dir()).map(EntryView::exact_path).or(last_file);
        for entry in versions {
            let is_plain =
                best.is_some_and(|best| best.id == entry.id || (best.is_dir() && entry.is_dir()));
            let top =
                if is_plain { PathBuf::new() } else { Path::new(OTHER_VERSIONS).join(&entry.id) };
            planned.push(Planned { entry: entry.clone(), top });
        }
    }
    planned
}

struct Export {
    quarantine: Dir,
    to: Dir,
    made: Vec<(PathBuf, Stat)>,
}

impl Export {
    fn copy(&mut self, planned @ Planned { entry, top }: &Planned) -> io::Result<()> {
        require_free(&self.to, planned)?;
        let mut to =
            top.iter().try_fold(self.to.clone(), |dir, name| dir.ensure_dir(name, 0o700))?;
        let (mut from, mut so_far) = (self.quarantine.subdir(&entry.folder)?, top.clone());
        let (parent, name) = sys::split(entry.exact_path());
        for name in parent {
            (from, so_far) = (from.subdir(name)?, so_far.join(name));
            to = self.ensure_dir(&from, &to, &so_far)?;
        }
        if !entry.is_dir() {
            return copy_file(&from, &to, name);
        }
        let stored = entry.exact_stored().ok_or(io::ErrorKind::NotFound)?;
        self.ensure_dir(&self.quarantine.subdir(stored)?, &to, &so_far.join(name)).map(drop)
    }

    /// Opens `path`, which is in `parent`, and first makes it like `model` if need be.
    fn ensure_dir(&mut self, model: &Dir, parent: &Dir, path: &Path) -> io::Result<Dir> {
        let name = sys::split(path).1;
        if parent.find(name)?.is_none() {
            sys::copy::without_contents(model, parent, name)?;
            self.made.push((path.into(), Stat::of(model)?));
        }
        parent.subdir(name)
    }

    fn finish(&self) -> io::Result<()> {
        self.made.iter().try_for_each(|(path, stat)| {
            attrs::set_times(
                self.to.subdir(path)?,
                SetTime::To(stat.atime),
                SetTime::To(stat.mtime),
            )
        })?;
        // The entries may be purged next.
        Ok(rustix::fs::syncfs(self.to.readable()?)?)
    }
}

fn require_free(to: &Dir, Planned { entry, top }: &Planned) -> io::Result<()> {
    match to.find(top.join(entry.exact_path()))? {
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
    let copied = sys::copy::contents(&original, &copy, |_| Ok(()))
        .and_then(|()| attrs::mirror(&original, &copy))
        .and_then(|()| copy.sync_all());
    copied.inspect_err(|_| drop(to.unlink(name)))
}
