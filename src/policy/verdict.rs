//! From the leases on a file to what becomes of it.

use std::path::Path;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Facts, Policy};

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
    /// It was in the way of `restore --replace`.
    Displace,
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
    pub now: Timestamp,
}

/// What a lease does to a delete, weakest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Effect {
    Quiet,
    Alarm,
    Deny,
}

/// A live lease on a file.
#[derive(Clone, Debug)]
pub struct Hold {
    pub name: String,
    /// `None` if a rule inferred it.
    pub holder: Option<String>,
    pub effect: Effect,
}

impl Policy {
    /// The leases that the rules infer.
    pub fn holds(&self, case: &Case<'_>, facts: &dyn Facts) -> Vec<Hold> {
        let mut stretches: Vec<_> = self.by_path.candidates(case.path).collect();
        stretches.sort_unstable_by_key(|stretch| stretch.start);
        stretches.dedup();
        let mut holds = Vec::new();
        for alike in stretches.into_iter().map(|stretch| &self.rules[stretch.clone()]) {
            let Some(captures) = alike[0].match_covers(case.path) else { continue };
            for rule in alike {
                if rule.judge_covered(&captures, case, facts).is_live() {
                    holds.push(Hold { name: rule.name.clone(), holder: None, effect: rule.effect });
                }
            }
        }
        holds
    }

    /// `has_room` is asked only if the answer matters.
    pub fn verdict(
        &self,
        case: &Case<'_>,
        holds: &[Hold],
        has_room: impl FnOnce() -> bool,
    ) -> Verdict {
        let ignored = || self.quarantine.ignore.iter().any(|glob| glob.matches(case.path));
        match holds.iter().map(|hold| hold.effect).max() {
            // Hadoop answers a refused rename with a copy and a delete.
            Some(Effect::Deny) if !matches!(case.op, Op::Rename | Op::Replace) => Verdict::Denied,
            Some(Effect::Deny | Effect::Alarm) => Verdict::Unsafe,
            Some(Effect::Quiet) => Verdict::Routine,
            None if self.quarantine.keep_routine.is_zero() || ignored() || !has_room() => {
                Verdict::Passed
            }
            None => Verdict::Routine,
        }
    }
}
