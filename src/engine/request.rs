//! What the engine is asked, and what it answers.

use std::ops::Range;
use std::path::PathBuf;

use jiff::Timestamp;

use crate::identity::Actor;
use crate::policy::{Case, Kind, LeaseMatch, Op, Verdict};
use crate::sys::Stat;

/// What a call is about to do to one file.
#[derive(Clone)]
pub struct DestructiveOp {
    pub op: Op,
    pub path: PathBuf,
    pub stat: Stat,
    /// `None` for a question from an operator, to whom no rule's exception applies.
    pub actor: Option<Actor>,
    /// For [`Op::Rename`].
    pub new_path: Option<PathBuf>,
    /// For [`Op::Replace`].
    pub replacement: Option<PathBuf>,
    /// For [`Op::Truncate`] and [`Op::Punch`]: the bytes that would go.
    pub range: Option<Range<u64>>,
}

impl DestructiveOp {
    pub fn new(op: Op, path: PathBuf, stat: Stat, actor: Option<Actor>) -> Self {
        Self { op, path, stat, actor, new_path: None, replacement: None, range: None }
    }

    /// A plain unlink or rmdir.
    pub fn delete(path: PathBuf, stat: Stat, actor: Option<Actor>) -> Self {
        Self::new(if stat.is_dir() { Op::Rmdir } else { Op::Unlink }, path, stat, actor)
    }

    pub(super) fn case(&self, now: Timestamp) -> Case<'_> {
        let (new_path, range) = (self.new_path.as_deref(), self.range.as_ref());
        let (is_dir, replacement) = (self.stat.is_dir(), self.replacement.as_deref());
        Case { op: self.op, path: &self.path, is_dir, new_path, replacement, range, now }
    }
}

pub struct Decision {
    pub op: DestructiveOp,
    pub verdict: Verdict,
    pub leases: Vec<LeaseMatch>,
    /// The inode lives on, and may be overwritten. So the entry cannot be the inode itself.
    pub needs_copy: bool,
    /// Every lease is there because the file is open, and nobody who has it open can write to it.
    pub is_only_read: bool,
    /// Every lease is from a reader, and a large file that may end them has yet to be read.
    pub awaits_reader: bool,
    /// The file is leased, and this deleter is expected. So its entry raises no alarm.
    pub is_expected: bool,
    /// It is part of a meant wipe.
    pub is_meant: bool,
    /// A single host would have passed it. In a cluster only the sweeper destroys.
    pub is_short_lived: bool,
}

impl Decision {
    pub fn is_for_archive(&self) -> bool {
        !self.leases.is_empty() && self.leases.iter().all(|lease| lease.kind == Kind::Archive)
    }

    pub fn lease_names(&self) -> impl Iterator<Item = String> {
        self.leases.iter().map(|lease| lease.name.clone())
    }
}
