//! A cluster's data directory, which is outside DIR when only `pg_wal` is guarded.

use std::io;
use std::path::{Path, PathBuf};

use jiff::{SignedDuration, Timestamp};
use rustix::fs::readlinkat;

use super::control::{self, Control, HEAD_BYTES};
use super::names::Segment;
use crate::evidence::{Doubt, Evidence};
use crate::sys::{self, Dir, Stat, trusted};

pub const CONTROL: &str = "global/pg_control";
const RETIRED_CONTROL: &str = "global/pg_control.old";
pub const LABEL: &str = "backup_label";
pub const OLD_LABEL: &str = "backup_label.old";
/// The server rewrites `pg_control` in place, so a read can catch it half written.
const CONTROL_READS: usize = 3;
/// How far a file's times can lag behind the clock.
const CLOCK_TICK: SignedDuration = SignedDuration::from_millis(10);

pub struct DataDir<'a> {
    dir: Dir,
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
        let (dir, path) =
            trusted::open(path, Some(mount)).map_err(|error| Doubt::unreadable(path, &error))?;
        Ok(Self { dir, path, place: Place::Outside { mount } })
    }

    pub fn control(&self) -> Result<Control, Doubt> {
        let read = || {
            let bytes = self.head(CONTROL)?.ok_or_else(|| self.doubt(CONTROL, "is missing"))?;
            Control::parse(&bytes).map_err(|why| self.doubt(CONTROL, &why))
        };
        (1..CONTROL_READS).fold(read(), |outcome, _| outcome.or_else(|_| read()))
    }

    /// Relative to DIR if it is inside, and absolute if not.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The version of its `pg_control`, if that is one whose layout is not known.
    pub fn unknown_version(&self) -> Option<u32> {
        control::unknown_version(&self.head(CONTROL).ok()??)
    }

    /// Whether `pg_upgrade --link` has left it behind. Its tables are the new cluster's now.
    pub fn is_retired(&self) -> bool {
        // Removing the old cluster may take this file before the segments.
        let was_there = || match self.place {
            Place::Inside(inside) => !inside.versions(&self.path.join(RETIRED_CONTROL)).is_empty(),
            Place::Outside { .. } => false,
        };
        matches!(self.head(CONTROL), Ok(None))
            && (matches!(self.head(RETIRED_CONTROL), Ok(Some(_))) || was_there())
    }

    /// Until a restored backup has been started, its label overrides `pg_control`.
    pub fn start_of_backup(&self) -> Result<Option<Segment>, Doubt> {
        let parse = |label: Vec<u8>| {
            control::start_of_backup(&label).ok_or_else(|| self.doubt(LABEL, "names no segment"))
        };
        self.head(LABEL)?.map(parse).transpose()
    }

    /// What shows that the cluster has been rebuilt or rewound since `then`, if anything.
    ///
    /// A rebuilt replica has the old one's system identifier and segment names. What gives it away
    /// is times that a running server never changes.
    pub fn rebuilt_since(&self, then: Timestamp) -> Option<String> {
        let (name, _) = self.beginnings().into_iter().find(|(_, time)| *time > Some(then))?;
        Some(format!("its {name} is newer than the delete"))
    }

    /// Fails if the cluster may have been rebuilt, rewound or swapped since `then`.
    pub fn ensure_same_since(&self, then: Timestamp) -> Result<(), Doubt> {
        let changed = |name| Ok(self.look(name, |dir| dir.stat(name))?.map(|stat| stat.changed()));
        [CONTROL, LABEL, OLD_LABEL].into_iter().try_for_each(|name| changed(name).map(drop))?;
        let weaker = [
            ("PG_VERSION", changed("PG_VERSION")?),
            ("pg_wal", self.wal_link().map(|stat| stat.changed())),
        ];
        let is_newer = |time: Timestamp| then.duration_since(time) < CLOCK_TICK;
        match self.beginnings().into_iter().chain(weaker).find(|it| it.1.is_some_and(is_newer)) {
            Some((name, _)) => {
                Err(self.doubt(name, "is newer than the delete, so the cluster may be another"))
            }
            None => Ok(()),
        }
    }

    fn beginnings(&self) -> [(&'static str, Option<Timestamp>); 4] {
        let stat = |name| self.stat(name);
        [
            (CONTROL, stat(CONTROL).and_then(|stat| stat.born())),
            ("pg_wal", self.wal_link().and_then(|stat| stat.born())),
            (LABEL, stat(LABEL).map(|stat| stat.modified())),
            (OLD_LABEL, stat(OLD_LABEL).map(|stat| stat.modified())),
        ]
    }

    /// What has this name, whether or not it can be trusted.
    pub fn stat(&self, name: &str) -> Option<Stat> {
        (!self.is_in_mount(name)).then(|| self.dir.stat(name).ok())?
    }

    /// Its `pg_control` as it is, or as it was when it was last deleted.
    pub fn last_control(&self) -> Option<Control> {
        let saved = || match self.place {
            Place::Inside(evidence) => evidence.read_saved(&self.path.join(CONTROL), HEAD_BYTES),
            Place::Outside { .. } => None,
        };
        let live = self.stat(CONTROL).and_then(|_| self.dir.read(CONTROL, HEAD_BYTES).ok());
        Control::parse(&live.or_else(saved)?).ok()
    }

    /// The directories in one of its own.
    pub fn names(&self, dir: &str) -> Result<Vec<String>, Doubt> {
        let names = self.look(dir, |top| top.subdir(dir)?.list())?.unwrap_or_default().into_iter();
        Ok(names
            .filter(|(_, is_dir)| *is_dir)
            .filter_map(|(name, _)| name.into_string().ok())
            .collect())
    }

    /// Fails while anything in one of its directories is an unsafe entry.
    pub fn ensure_whole(&self, dir: &str) -> Result<(), Doubt> {
        match self.place {
            Place::Inside(evidence) => evidence.ensure_whole(&self.path.join(dir)),
            Place::Outside { .. } => Ok(()),
        }
    }

    /// Anything but a symlink may be the mount itself.
    fn wal_link(&self) -> Option<Stat> {
        readlinkat(&self.dir, "pg_wal", Vec::new()).ok().and_then(|_| self.dir.stat("pg_wal").ok())
    }

    fn is_in_mount(&self, name: &str) -> bool {
        matches!(self.place, Place::Outside { mount } if self.path.join(name).starts_with(mount))
    }

    /// The first bytes of a file, if it exists and can be trusted.
    pub fn head(&self, name: &str) -> Result<Option<Vec<u8>>, Doubt> {
        self.look(name, |dir| dir.read(name, HEAD_BYTES))
    }

    /// Reads something of one file, if it exists and can be trusted.
    fn look<T>(
        &self,
        name: &str,
        read: impl FnOnce(&Dir) -> io::Result<T>,
    ) -> Result<Option<T>, Doubt> {
        let path = self.path.join(name);
        if self.is_in_mount(name) {
            return Err(self.doubt(name, "is in the guarded directory"));
        }
        let found =
            sys::optional(read(&self.dir)).map_err(|error| Doubt::unreadable(&path, &error))?;
        if let Place::Inside(evidence) = self.place {
            evidence.ensure_trusted(&path)?;
        }
        Ok(found)
    }

    pub fn doubt(&self, name: &str, why: &str) -> Doubt {
        Doubt::about(&self.path.join(name), why)
    }
}
