//! `needed_by`: readers of a daemon's own checkpoint or manifest. A file for each daemon.

mod etcd;
mod postgres;
mod redis;
mod snapshots;
mod zookeeper;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{Doubt, Evidence};
use crate::policy::{Condition, Finding, Policy, ReaderSettings, ReaderSpec};
use crate::quarantine::{Entry, Tier};
use crate::text::exact;

fn built_in() -> impl Iterator<Item = &'static BuiltIn> {
    [postgres::READERS, etcd::READERS, zookeeper::READERS, redis::READERS].into_iter().flatten()
}

struct BuiltIn {
    spec: ReaderSpec,
    /// Runs at every start of a worker and at every reload, perhaps while the mount is waiting
    /// for that worker. So it must not open a path at or below [`Site::dir`].
    open: fn(&ReaderSettings, &Site) -> Opened,
}

/// A reader, or why its settings will not do.
type Opened = Result<Box<dyn Reader>, String>;

trait Reader: Send + Sync {
    /// Whether the daemon still needs the file. Only a plain yes lets an entry be put back.
    fn need(&self, evidence: &Evidence<'_>, subject: &Subject<'_>) -> Result<Finding, Doubt>;

    /// Refuses a mount or a reload under which the reader would be blind. Says how to fix it.
    fn check_site(&self, _evidence: &Evidence<'_>) -> Result<(), String> {
        Ok(())
    }

    /// Files that the daemon has made for want of this entry, and cannot use beside it.
    fn usurpers(&self, _evidence: &Evidence<'_>, _entry: &Entry) -> Vec<PathBuf> {
        Vec::new()
    }
}

/// Where the guard is. All paths are absolute.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Site {
    /// The mount point, with symlinks resolved.
    #[serde(with = "exact")]
    pub dir: PathBuf,
    /// The mount point as the operator spelled it, which may be a symlink in a data directory.
    #[serde(with = "exact")]
    pub given: PathBuf,
    /// The real files: `dir` itself, unless there is a `--backing`.
    #[serde(with = "exact")]
    pub real: PathBuf,
}

/// The file in question.
pub struct Subject<'a> {
    pub path: &'a Path,
    /// Set if the file is in quarantine, where [`Entry::stored`] leads to it.
    pub entry: Option<&'a Entry>,
}

pub fn specs() -> Vec<ReaderSpec> {
    built_in().map(|reader| reader.spec).collect()
}

/// The readers that one policy's rules name.
#[derive(Default)]
pub struct Readers(BTreeMap<&'static str, Box<dyn Reader>>);

impl Readers {
    pub fn open(policy: &Policy, site: &Site) -> Result<Self, String> {
        let is_named = |reader: &&BuiltIn| {
            policy.conditions().any(
                |(_, each)| matches!(each, Condition::NeededBy(name) if name == reader.spec.name),
            )
        };
        let open = |reader: &BuiltIn| {
            let settings = policy.readers.get(reader.spec.name).cloned().unwrap_or_default();
            Ok((reader.spec.name, (reader.open)(&settings, site)?))
        };
        built_in().filter(is_named).map(open).collect::<Result<_, String>>().map(Self)
    }

    pub fn check_site(&self, evidence: &Evidence<'_>) -> Result<(), String> {
        self.0.values().try_for_each(|reader| reader.check_site(evidence))
    }

    /// What `restore --replace` must set aside with this entry, whether or not its name is taken.
    pub fn usurpers(&self, evidence: &Evidence<'_>, entry: &Entry) -> Vec<PathBuf> {
        let readers = self.0.values().filter(|_| entry.tier == Tier::Unsafe);
        readers.flat_map(|reader| reader.usurpers(evidence, entry)).collect()
    }

    pub fn need(&self, name: &str, evidence: &Evidence<'_>, subject: &Subject<'_>) -> Finding {
        match self.0.get(name) {
            Some(reader) => reader.need(evidence, subject).unwrap_or_else(Finding::from),
            None => Finding::doubt("there is no such reader"),
        }
    }
}
