//! The words that a verdict is given in.

use std::ops::Range;
use std::path::Path;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// The ways in which a file's bytes can be lost.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Op {
    Unlink,
    Rmdir,
    /// Another file is renamed over it.
    Replace,
    /// It is renamed away, perhaps to be overwritten.
    Rename,
    Truncate,
    Punch,
    /// A restore or an undo moved it out of the way, or kept a copy of it.
    Displace,
    /// It is opened only to be written, in place. Only a rule that names this call judges it.
    Overwrite,
}

impl Op {
    /// Those that a caller makes, and that a rule can name.
    pub const CALLS: [Self; 7] = [
        Self::Unlink,
        Self::Rmdir,
        Self::Replace,
        Self::Rename,
        Self::Truncate,
        Self::Punch,
        Self::Overwrite,
    ];

    /// Whether the file keeps its name, and loses bytes.
    pub fn is_in_place(self) -> bool {
        matches!(self, Self::Truncate | Self::Punch | Self::Overwrite)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Unsafe,
    Denied,
    Routine,
    Passed,
}

/// A call that would destroy something.
#[derive(Clone, Copy)]
pub struct Case<'a> {
    pub op: Op,
    pub path: &'a Path,
    pub is_dir: bool,
    /// For [`Op::Rename`].
    pub new_path: Option<&'a Path>,
    /// For [`Op::Replace`]: the file that takes its name.
    pub replacement: Option<&'a Path>,
    /// For [`Op::Truncate`] and [`Op::Punch`]: the bytes that would go.
    pub range: Option<&'a Range<u64>>,
    pub now: Timestamp,
}

impl<'a> Case<'a> {
    /// A plain unlink or rmdir.
    pub fn delete(path: &'a Path, is_dir: bool, now: Timestamp) -> Self {
        let op = if is_dir { Op::Rmdir } else { Op::Unlink };
        Self { op, path, is_dir, new_path: None, replacement: None, range: None, now }
    }

    /// Where a truncate would end the file, unless that empties it.
    pub fn trims_at(&self) -> Option<u64> {
        self.range.map(|range| range.start).filter(|&start| self.op == Op::Truncate && start > 0)
    }
}

/// What a lease does to a delete, weakest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Effect {
    Quiet,
    Alarm,
    Deny,
}

/// A live lease on a file.
#[derive(Clone, Debug, PartialEq)]
pub struct LeaseMatch {
    pub name: String,
    /// `None` if a rule inferred it.
    pub holder: Option<String>,
    pub kind: Kind,
    pub effect: Effect,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    #[default]
    Enforce,
    /// Verdicts are journalled, and every call goes through as if there were no guard.
    Observe,
}

/// What a lease keeps a file for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    #[default]
    Recovery,
    /// An archive only grows, so its later files say nothing against putting back an earlier one.
    Archive,
}

/// What a restore would risk, least first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Safety {
    /// The daemon will come up whole.
    #[default]
    Safe,
    /// It has started or written since, and nobody knows the effect.
    Overtaken,
    /// It lacks a file that went in the same incident.
    Incomplete,
    /// It is known to do harm.
    Harmful,
}

/// What happens to a daemon that starts while an unsafe entry remains.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Otherwise {
    Alarm,
    Refuse,
}

/// Displays an enum as it is spelled in policy files and JSON.
macro_rules! display_as_serialized {
    ($($kind:ty),*) => {$(
        impl std::fmt::Display for $kind {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                self.serialize(f)
            }
        }
    )*};
}
display_as_serialized!(Mode, Kind, Op, Otherwise, Safety, Verdict);
