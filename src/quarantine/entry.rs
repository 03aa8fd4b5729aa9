//! Entries and incidents, and the folder names that say what they are.

use std::ffi::OsStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;
use serde::{Deserialize, Serialize};

use crate::policy::{Op, Verdict};

const TIME_FORMAT: &str = "%Y-%m-%dT%H-%M-%SZ";
const TIME_LENGTH: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tier {
    Unsafe,
    Routine,
}

impl Tier {
    pub const ALL: [Self; 2] = [Self::Unsafe, Self::Routine];

    pub const fn folder(self) -> &'static str {
        match self {
            Self::Unsafe => "unsafe",
            Self::Routine => "routine",
        }
    }

    pub fn verdict(self) -> Verdict {
        match self {
            Self::Unsafe => Verdict::Unsafe,
            Self::Routine => Verdict::Routine,
        }
    }
}

/// The process behind an incident. Without the journal, only `pid` and `program` are known.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Who {
    pub pid: u32,
    pub uid: Option<u32>,
    pub program: String,
    pub command: String,
    pub parent_pid: Option<u32>,
    pub parent: Option<String>,
    pub unit: Option<String>,
}

/// One actor's run of deletes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Incident {
    /// `TIME-PROGRAM-PID-RANDOM`. The random part keeps it unique across hosts.
    pub id: Arc<str>,
    pub started: Timestamp,
    pub who: Who,
}

impl Incident {
    pub fn new(started: Timestamp, who: Who) -> Self {
        let plain = |c: char| if c.is_ascii_alphanumeric() || "._-".contains(c) { c } else { '_' };
        let program: String = who.program.chars().map(plain).take(32).collect();
        let (time, random) = (started.strftime(TIME_FORMAT), fastrand::u32(..1 << 24));
        Self { id: format!("{time}-{program}-{}-{random:06x}", who.pid).into(), started, who }
    }

    /// What an id says by itself.
    pub(super) fn from_id(id: &str) -> Option<Self> {
        let (time, rest) = id.split_at_checked(TIME_LENGTH)?;
        let started = Offset::UTC.to_timestamp(DateTime::strptime(TIME_FORMAT, time).ok()?).ok()?;
        let (rest, _random) = rest.strip_prefix('-')?.rsplit_once('-')?;
        let (program, pid) = rest.rsplit_once('-')?;
        let who = Who {
            pid: pid.parse().ok()?,
            program: program.into(),
            command: program.into(),
            ..Who::default()
        };
        let plain = id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
        plain.then(|| Self { id: id.into(), started, who })
    }
}

/// One of an incident's folders: `INCIDENT[+LAYER][+dirsDEPTH]`.
#[derive(Clone, Debug)]
pub struct Folder {
    pub incident: Arc<Incident>,
    /// From 1. A path that is taken in one layer starts the next, so no entry replaces another.
    pub layer: u32,
    /// If not zero, the directories this deep are entries. All others only lead to entries.
    pub dirs_depth: u32,
}

impl Folder {
    pub(super) fn parse(
        name: &str,
        incident: impl FnOnce(&str) -> Option<Arc<Incident>>,
    ) -> Option<Self> {
        let mut parts = name.split('+');
        let mut folder = Self { incident: incident(parts.next()?)?, layer: 1, dirs_depth: 0 };
        for part in parts {
            match part.strip_prefix("dirs") {
                Some(depth) => folder.dirs_depth = depth.parse().ok()?,
                None => folder.layer = part.parse().ok()?,
            }
        }
        (folder.to_string() == name).then_some(folder)
    }

    /// Relative to the quarantine directory.
    pub fn path(&self, tier: Tier) -> PathBuf {
        format!("{}/{self}", tier.folder()).into()
    }
}

impl fmt::Display for Folder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.incident.id)?;
        if self.layer > 1 {
            write!(f, "+{}", self.layer)?;
        }
        if self.dirs_depth > 0 {
            write!(f, "+dirs{}", self.dirs_depth)?;
        }
        Ok(())
    }
}

/// A hash of folder and path, so the layout alone gives it, and a change of tier keeps it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct EntryId(pub u64);

impl EntryId {
    pub fn new(folder: &Folder, path: &Path) -> Self {
        Self(crate::memory::key([folder.to_string().as_bytes(), path.as_os_str().as_bytes()]))
    }

    pub fn parse(text: &str) -> Option<Self> {
        u64::from_str_radix(text, 16).ok().map(Self)
    }
}

impl fmt::Display for EntryId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// Why something was saved. This is what the journal adds to the layout.
#[derive(Clone, Debug)]
pub struct Cause {
    pub op: Op,
    pub time: Timestamp,
    /// The names of the leases that covered it then.
    pub leases: Box<[String]>,
    /// An operator has said that this delete was meant, so nothing puts it back unasked.
    pub meant: bool,
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub id: EntryId,
    pub tier: Tier,
    pub folder: Folder,
    pub(super) path: Arc<OsStr>,
    pub is_dir: bool,
    pub cause: Cause,
    /// In microseconds: when it came into its tier, which is what expiry counts from.
    pub(super) since: i64,
    pub ino: u64,
    pub size: u64,
    /// The bytes of disk that it takes up.
    pub allocated: u64,
}

impl Entry {
    /// Where it belongs, relative to DIR.
    pub fn path(&self) -> &Path {
        Path::new(&*self.path)
    }

    /// Where it is, relative to the quarantine directory.
    pub fn stored(&self) -> PathBuf {
        self.folder.path(self.tier).join(self.path())
    }

    pub fn incident(&self) -> &Arc<Incident> {
        &self.folder.incident
    }

    /// Sorts the versions of one path from oldest to newest.
    pub fn order(&self) -> (Timestamp, u32) {
        (self.cause.time, self.folder.layer)
    }
}
