//! What a daemon's reader is asked about a restore, and what it can answer.

use std::path::{Path, PathBuf};

use jiff::Timestamp;

use crate::evidence::{Evidence, Site};
use crate::policy::{Op, Policy};
use crate::quarantine::Entry;
use crate::sys::Stat;

pub struct Restoring<'a> {
    pub entry: &'a Entry,
    pub evidence: Evidence<'a>,
    pub site: &'a Site,
    pub policy: &'a Policy,
    /// A writer died with the file open.
    pub has_crashed: &'a dyn Fn() -> bool,
    /// Whether the reader of this name is in use, and is sure that the daemon needs the entry.
    pub is_needed_by: &'a dyn Fn(&str) -> bool,
    /// The daemon has been seen to start since the delete.
    pub has_started: bool,
    /// The daemon itself deleted it, in its normal work.
    pub was_let_go: bool,
}

impl Restoring<'_> {
    pub fn is_unsafe(&self) -> bool {
        self.entry.is_unsafe()
    }

    /// Whether the entry is the very inode that was deleted, and nothing has its name.
    pub fn is_free(&self) -> bool {
        self.entry.cause.op == Op::Unlink
            && self.evidence.stat(self.entry.path()).is_ok_and(|live| live.is_none())
    }

    pub fn is_read_by(&self, reader: &str) -> bool {
        self.policy.rules.iter().any(|rule| rule.reader() == Some(reader))
    }

    /// Whether the guard would have seen the daemon start, and anything else put files here.
    pub fn is_watched(&self) -> bool {
        !self.policy.start.by.is_empty()
    }

    /// `[restore] safe_until_start`: a daemon that was running has it open, or has not missed it.
    pub fn is_intact(&self) -> bool {
        self.policy.restore.safe_until_start
            && self.is_watched()
            && !self.has_started
            && self.is_free()
    }

    pub fn is_made_since(&self, path: &Path) -> bool {
        was_made_since(&self.evidence, self.entry, path)
    }

    /// Whether a file has been written since the delete, and is not empty.
    pub fn has_data_since(&self, path: &Path) -> bool {
        let stat = self.evidence.root.stat(path);
        stat.is_ok_and(|it| it.size > 0 && it.modified() > self.entry.cause.time)
    }
}

pub enum Judgement {
    /// The daemon takes it back, whatever it has written since.
    Safe,
    /// Likewise, but a directory that has lost this and all else was wiped, and is not healed.
    Intact,
    /// The daemon has begun again without it, and has put nothing into its new files.
    Unopposed,
    /// What has its name, and all that was written with that, is the accident's own work.
    Reverts,
    /// If the daemon has moved on, it may replay the entry over this file.
    Endangers(PathBuf),
    /// It may do so even if nothing has been written since. With the reason, as escaped text.
    Doubtful(PathBuf, String),
    /// With the reason, as escaped text.
    Harmful(String),
}

/// Whether the file at `path` came into being after the entry was deleted.
pub fn was_made_since(evidence: &Evidence<'_>, entry: &Entry, path: &Path) -> bool {
    let made = |stat: Stat| stat.born().or_else(|| Timestamp::try_from(stat.mtime).ok());
    evidence.root.stat(path).ok().and_then(made).is_some_and(|made| made > entry.cause.time)
}
