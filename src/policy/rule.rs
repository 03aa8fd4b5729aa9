//! One `[[lease]]` rule: which files it covers, and when its lease is live.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::path::Path;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::pattern::{Captures, Pattern};
use super::units::age;
use super::{Case, Effect, Kind};
use crate::text::{self, inert};

#[derive(Debug)]
pub struct Rule {
    pub name: String,
    pub kind: Kind,
    pub covers: Vec<Pattern>,
    pub except: Vec<Pattern>,
    pub for_dirs: bool,
    /// Cheapest first, since the first that fails settles it.
    pub conditions: Vec<Condition>,
    pub moves_to: Vec<Pattern>,
    pub effect: Effect,
    pub restore_on_lookup: bool,
}

#[derive(Debug)]
pub enum Condition {
    ExceptBy(Vec<String>),
    YoungerThan(Duration),
    Unread,
    AfterLookup(Pattern, Duration),
    AfterCrash(Duration),
    Exists(Pattern),
    Missing(Pattern),
    ExceptHolderOf(Pattern),
    NeededBy(String),
    Open,
}

/// Ordered so that the least of several is the truth of them all together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Truth {
    No,
    /// Keeps a lease alive, but is no ground for putting a file back.
    Doubt,
    Yes,
}

impl Truth {
    pub fn is_live(self) -> bool {
        self != Self::No
    }
}

/// An answer, with its evidence as inert text.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Finding {
    pub holds: Truth,
    pub evidence: Cow<'static, str>,
}

impl Finding {
    pub fn yes(evidence: impl Into<Cow<'static, str>>) -> Self {
        Self::when(true, evidence)
    }

    pub fn no(evidence: impl Into<Cow<'static, str>>) -> Self {
        Self::when(false, evidence)
    }

    pub fn when(holds: bool, evidence: impl Into<Cow<'static, str>>) -> Self {
        Self { holds: if holds { Truth::Yes } else { Truth::No }, evidence: evidence.into() }
    }

    pub fn doubt(evidence: impl Into<Cow<'static, str>>) -> Self {
        Self { holds: Truth::Doubt, evidence: evidence.into() }
    }

    fn negated(mut self) -> Self {
        self.holds = match self.holds {
            Truth::Yes => Truth::No,
            Truth::No => Truth::Yes,
            Truth::Doubt => Truth::Doubt,
        };
        self
    }
}

/// What is known of one file and its deleter. Each fact is gathered only if a rule asks for it.
pub trait Facts {
    /// Whether a living actor other than the deleter has it open.
    fn open_elsewhere(&self) -> Finding;
    /// When its writer last died with it open.
    fn crashed(&self) -> Option<Timestamp>;
    fn opened_by_deleter_since_crash(&self) -> bool;
    /// When it was made, if the filesystem or walguard knows.
    fn created(&self) -> Option<Timestamp>;
    /// When it, or a parent, was last moved.
    fn moved(&self) -> Option<Timestamp>;
    fn last_read(&self) -> Option<Timestamp>;
    /// When the event with this [`Condition::sighting`] last happened.
    fn sighted(&self, key: u64) -> Option<Timestamp>;
    fn exists(&self, pattern: &Pattern) -> Finding;
    fn needed_by(&self, reader: &str) -> Finding;
    fn deleter_program(&self) -> Option<&OsStr>;
    fn deleter_has_open(&self, pattern: &Pattern) -> bool;
}

/// How one rule saw a file, for `walguard why`.
#[derive(Debug, Serialize, Deserialize)]
pub struct RuleReport {
    pub name: String,
    pub kind: Kind,
    pub live: bool,
    pub conditions: Vec<ConditionReport>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ConditionReport {
    pub condition: String,
    #[serde(flatten)]
    pub finding: Finding,
}

impl Rule {
    /// The captures, if this path is one of the rule's.
    pub fn captures<'a>(&'a self, path: &'a Path, is_dir: bool) -> Option<Captures<'a>> {
        self.match_covers(path).filter(|captures| !self.leaves_out(captures, path, is_dir))
    }

    pub(super) fn match_covers<'a>(&'a self, path: &'a Path) -> Option<Captures<'a>> {
        self.covers.iter().find_map(|pattern| pattern.captures(path))
    }

    pub(super) fn covers_like(&self, other: &Self) -> bool {
        self.covers.iter().map(Pattern::text).eq(other.covers.iter().map(Pattern::text))
    }

    fn leaves_out(&self, captures: &Captures<'_>, path: &Path, is_dir: bool) -> bool {
        is_dir != self.for_dirs || any_matches(&self.except, captures, path)
    }

    /// Whether its lease can start after the file is deleted.
    pub fn starts_late(&self) -> bool {
        self.conditions.iter().any(|condition| matches!(condition, Condition::AfterLookup(..)))
    }

    /// Whether this rule holds a lease against the call.
    pub fn judge(&self, case: &Case<'_>, facts: &dyn Facts) -> Truth {
        let captures = self.match_covers(case.path);
        captures.map_or(Truth::No, |captures| self.judge_covered(&captures, case, facts))
    }

    /// [`Self::judge`], once `covers` has matched.
    pub(super) fn judge_covered(
        &self,
        captures: &Captures<'_>,
        case: &Case<'_>,
        facts: &dyn Facts,
    ) -> Truth {
        if self.leaves_out(captures, case.path, case.is_dir)
            || case.new_path.is_some_and(|path| any_matches(&self.moves_to, captures, path))
        {
            return Truth::No;
        }
        let mut truth = Truth::Yes;
        for condition in &self.conditions {
            truth = truth.min(condition.check(captures, case.now, facts, |_| String::new()).holds);
            if truth == Truth::No {
                break;
            }
        }
        truth
    }

    pub fn condition_texts(&self) -> Vec<String> {
        self.conditions.iter().map(|condition| condition.show(&Captures::default())).collect()
    }

    /// Checks every condition. `None` if the rule does not cover the path.
    pub fn explain(&self, case: &Case<'_>, facts: &dyn Facts) -> Option<RuleReport> {
        let captures = self.captures(case.path, case.is_dir)?;
        let report = |condition: &Condition| ConditionReport {
            condition: condition.show(&captures),
            finding: condition.check(&captures, case.now, facts, |words| words()),
        };
        let conditions: Vec<_> = self.conditions.iter().map(report).collect();
        let live = conditions.iter().all(|report| report.finding.holds.is_live());
        Some(RuleReport { name: self.name.clone(), kind: self.kind, live, conditions })
    }
}

fn any_matches(patterns: &[Pattern], captures: &Captures<'_>, path: &Path) -> bool {
    patterns.iter().any(|pattern| pattern.bind(captures).matches(path))
}

impl Condition {
    /// The key of the past event that this condition depends on: a lookup of its path for
    /// `after_lookup`, and the removal of its path for `while_missing`.
    pub fn sighting(&self, captures: &Captures<'_>) -> Option<u64> {
        match self {
            Self::AfterLookup(pattern, _) => Some(pattern.key("looked up", captures)),
            Self::Missing(pattern) => Some(pattern.key("removed", captures)),
            _ => None,
        }
    }

    /// `say` gives the evidence that takes formatting, which a verdict does without.
    fn check(
        &self,
        captures: &Captures<'_>,
        now: Timestamp,
        facts: &dyn Facts,
        say: impl Fn(&dyn Fn() -> String) -> String,
    ) -> Finding {
        let within = |limit: &Duration, what: &str, then: Timestamp| {
            let age = age(now, then);
            Finding::when(age < *limit, say(&|| format!("{what} {} ago", text::duration(age))))
        };
        let sighted = || facts.sighted(self.sighting(captures)?);
        match self {
            Self::Open => facts.open_elsewhere(),
            Self::AfterCrash(ttl) => match facts.crashed() {
                None => Finding::no("no writer has died with it open"),
                Some(_) if facts.opened_by_deleter_since_crash() => {
                    Finding::no("the deleter has opened it since its writer died")
                }
                Some(then) => within(ttl, "its writer died with it open", then),
            },
            Self::Exists(pattern) => facts.exists(&pattern.bind(captures)),
            // Clearing the marker away afterwards does not start the lease again.
            Self::Missing(_)
                if facts.created().zip(sighted()).is_some_and(|(made, gone)| made <= gone) =>
            {
                Finding::no("it has existed since this file was made, which ended the lease")
            }
            Self::Missing(pattern) => facts.exists(&pattern.bind(captures)).negated(),
            Self::Unread => match facts.last_read() {
                read @ Some(_) if read >= facts.moved() => {
                    Finding::no("it has been opened for reading here")
                }
                _ => Finding::yes("nobody has opened it for reading here"),
            },
            Self::YoungerThan(limit) => match facts.created().max(facts.moved()) {
                Some(then) => within(limit, "it arrived", then),
                None => Finding::doubt("its time of arrival is not known"),
            },
            Self::AfterLookup(_, ttl) => match sighted() {
                Some(then) => within(ttl, "it was looked up", then),
                None => Finding::no("nobody has looked it up"),
            },
            Self::NeededBy(reader) => facts.needed_by(reader),
            Self::ExceptBy(programs) => match facts.deleter_program() {
                Some(program) => {
                    let excepted = programs.iter().any(|name| program == name.as_str());
                    Finding::when(!excepted, say(&|| format!("the deleter is {}", inert(program))))
                }
                None => Finding::yes("the deleter is not known to be one of them"),
            },
            Self::ExceptHolderOf(pattern) if facts.deleter_has_open(&pattern.bind(captures)) => {
                Finding::no("the deleter has it open")
            }
            Self::ExceptHolderOf(_) => Finding::yes("the deleter does not have it open"),
        }
    }

    fn show(&self, captures: &Captures<'_>) -> String {
        let ttl = |ttl: &Duration| format!("(ttl {})", text::duration(*ttl));
        match self {
            Self::Open => "while_open".into(),
            Self::AfterCrash(limit) => format!("after_crash {}", ttl(limit)),
            Self::Exists(pattern) => format!("while_exists {}", pattern.show(captures)),
            Self::Missing(pattern) => format!("while_missing {}", pattern.show(captures)),
            Self::Unread => "while_unread".into(),
            Self::YoungerThan(limit) => format!("while_younger_than {}", text::duration(*limit)),
            Self::AfterLookup(pattern, limit) => {
                format!("after_lookup {} {}", pattern.show(captures), ttl(limit))
            }
            Self::NeededBy(reader) => format!("needed_by {reader}"),
            Self::ExceptBy(programs) => format!("except_by {}", inert(&programs.join(", "))),
            Self::ExceptHolderOf(pattern) => format!("except_holder_of {}", pattern.show(captures)),
        }
    }
}
