//! A cluster's data directory, which is outside DIR when only `pg_wal` is guarded.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use jiff::{SignedDuration, Timestamp};
use rustix::fs::{FileType, readlinkat};

use super::control::{self, Control, HEAD_BYTES};
use super::names::Segment;
use crate::lease::{Doubt, Evidence};
use crate::sys::{self, Dir, Errno, Stat, creds};
use crate::text::inert;

const CONTROL: &str = "global/pg_control";
const LABEL: &str = "backup_label";
/// The server rewrites `pg_control` in place, so a read can catch it half written.
const CONTROL_READS: usize = 3;
const MAX_SYMLINKS: usize = 40;
/// How far a file's times can lag behind the clock.
const CLOCK_TICK: SignedDuration = SignedDuration::from_millis(10);

pub struct DataDir<'a> {
    dir: Dir,
    /// Relative to DIR if it is inside, and absolute if not.
    path: PathBuf,
    place: Place<'a>,
}

enum Place<'a> {
    Inside(Evidence<'a>),
    Outside { mount: &'a Path },
}

impl<'a> DataDir<'a> {
    pub fn inside(evidence: &Evidence<'a>, path: &Path) -> Result<Self, Doubt> {
        let dir = evidence.root.subdir(path).map_err(|error| Doubt::unreadable(path, &error))?;
        Ok(Self { dir, path: path.to_owned(), place: Place::Inside(*evidence) })
    }

    /// Opened anew for each question, since a rebuild may have replaced it.
    pub fn outside(path: &Path, mount: &'a Path) -> Result<Self, Doubt> {
        let (dir, path) = walk(path, mount).map_err(|error| Doubt::unreadable(path, &error))?;
        Ok(Self { dir, path, place: Place::Outside { mount } })
    }

    pub fn control(&self) -> Result<Control, Doubt> {
        let read = || {
            let bytes = self.head(CONTROL)?.ok_or_else(|| self.doubt(CONTROL, "is missing"))?;
            Control::parse(&bytes).map_err(|why| self.doubt(CONTROL, &why))
        };
        (1..CONTROL_READS).fold(read(), |outcome, _| outcome.or_else(|_| read()))
    }

    /// Until a restored backup has been started, its label overrides `pg_control`.
    pub fn start_of_backup(&self) -> Result<Option<Segment>, Doubt> {
        let parse = |label: Vec<u8>| {
            control::start_of_backup(&label).ok_or_else(|| self.doubt(LABEL, "names no segment"))
        };
        self.head(LABEL)?.map(parse).transpose()
    }

    /// Fails if the cluster may have been rebuilt, rewound or swapped since `then`.
    ///
    /// A rebuilt replica has the old one's system identifier and segment names. What gives it away
    /// is times that a running server never changes.
    pub fn vouch_same_since(&self, then: Timestamp) -> Result<(), Doubt> {
        let find = |name| self.look(name, |dir| dir.stat(name));
        let written = |stat: Stat| Timestamp::try_from(stat.mtime).ok();
        // Anything but a symlink may be the mount itself.
        let is_linked = readlinkat(&self.dir, "pg_wal", Vec::new()).is_ok();
        let link = if is_linked { self.dir.stat("pg_wal").ok() } else { None };
        let witnesses = [
            (CONTROL, find(CONTROL)?.and_then(|stat| stat.born())),
            ("PG_VERSION", find("PG_VERSION")?.map(|stat| stat.changed())),
            ("pg_wal", link.map(|stat| stat.changed())),
            (LABEL, find(LABEL)?.and_then(written)),
            ("backup_label.old", find("backup_label.old")?.and_then(written)),
        ];
        let is_newer = |time: Timestamp| then.duration_since(time) < CLOCK_TICK;
        match witnesses.into_iter().find(|(_, time)| time.is_some_and(is_newer)) {
            Some((name, _)) => {
                Err(self.doubt(name, "is newer than the delete, so the cluster may be another"))
            }
            None => Ok(()),
        }
    }

    fn head(&self, name: &str) -> Result<Option<Vec<u8>>, Doubt> {
        self.look(name, |dir| dir.read(name, HEAD_BYTES))
    }

    /// Reads something of one file, if it exists and can be trusted.
    fn look<T>(
        &self,
        name: &str,
        read: impl FnOnce(&Dir) -> io::Result<T>,
    ) -> Result<Option<T>, Doubt> {
        let path = self.path.join(name);
        if matches!(self.place, Place::Outside { mount } if path.starts_with(mount)) {
            return Err(self.doubt(name, "is in the guarded directory"));
        }
        let found =
            sys::optional(read(&self.dir)).map_err(|error| Doubt::unreadable(&path, &error))?;
        if let Place::Inside(evidence) = self.place {
            evidence.vouch(&path)?;
        }
        Ok(found)
    }

    fn doubt(&self, name: &str, why: &str) -> Doubt {
        Doubt::about(&self.path.join(name), why)
    }
}

/// Opens an absolute path one name at a time, and returns where it led. It stops short of `mount`,
/// where the guard would wait for itself, and at a symlink that another user could have planted.
fn walk(path: &Path, mount: &Path) -> io::Result<(Dir, PathBuf)> {
    let names = |path: &Path| path.iter().rev().map(OsStr::to_owned).collect::<Vec<OsString>>();
    let root = Dir::open(Path::new("/"))?;
    let (mut dir, mut reached) = (root.clone(), PathBuf::from("/"));
    let (mut pending, mut symlinks) = (names(path), 0);
    while let Some(name) = pending.pop() {
        let next = match name.as_bytes() {
            b"." => continue,
            b"/" => {
                (dir, reached) = (root.clone(), name.into());
                continue;
            }
            b".." => reached.parent().unwrap_or(&reached).to_owned(),
            _ => reached.join(&name),
        };
        if next == mount {
            return Err(io::Error::other("the way there leads through the guarded directory"));
        }
        let pinned = dir.pin(&name)?;
        let stat = Stat::of(&pinned)?;
        match stat.kind {
            FileType::Directory => (dir, reached) = (pinned.into(), next),
            FileType::Symlink if symlinks == MAX_SYMLINKS => return Err(Errno::LOOP.into()),
            FileType::Symlink if stat.uid == 0 || stat.uid == creds::me().uid => {
                let target = readlinkat(&pinned, "", Vec::new())?;
                pending.extend(names(Path::new(OsStr::from_bytes(target.as_bytes()))));
                symlinks += 1;
            }
            FileType::Symlink => {
                let why =
                    format!("{} is another user's symlink, and is not followed", inert(&next));
                return Err(io::Error::other(why));
            }
            _ => return Err(Errno::NOTDIR.into()),
        }
    }
    Ok((dir, reached))
}
