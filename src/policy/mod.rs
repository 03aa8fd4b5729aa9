//! The policy file and its rules. Pure: facts and the time go in, a verdict and reasons come out.

pub mod anchors;
mod file;
pub mod pattern;
mod profiles;
mod rule;
mod spelling;
pub mod units;
mod verdict;

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use file::{MAX_FILE_BYTES, ReaderSpec, Source};
use pattern::Pattern;
pub use profiles::{PROFILES, profile_text};
pub use rule::{Condition, Facts, Finding, Rule, RuleReport, Truth};
use units::Amount;
pub use verdict::{Case, Effect, Hold, Op, Verdict};

/// The settings under one `[reader.NAME]`.
pub type ReaderSettings = BTreeMap<String, String>;

#[derive(Debug)]
pub struct Policy {
    pub profile: String,
    pub mode: Mode,
    pub on_alarm: Vec<String>,
    pub quarantine: Retention,
    pub rules: Vec<Rule>,
    /// Stretches of `rules` that have the same `covers`, which is then matched once for them all.
    by_path: anchors::Anchors<Range<usize>>,
    pub readers: BTreeMap<String, ReaderSettings>,
}

/// The `[quarantine]` table.
#[derive(Debug)]
pub struct Retention {
    pub keep_routine: Duration,
    pub keep_unsafe: Duration,
    pub max_size: Amount,
    pub min_free: Amount,
    /// Bounds the worker's memory where files are many and small.
    pub max_entries: u64,
    pub ignore: Vec<Pattern>,
    pub dir: Option<PathBuf>,
}

impl Default for Retention {
    fn default() -> Self {
        Self {
            keep_routine: Duration::from_secs(3600),
            keep_unsafe: Duration::from_secs(7 * 86_400),
            max_size: Amount::Percent(10.0),
            min_free: Amount::Percent(5.0),
            max_entries: 2_000_000,
            ignore: Vec::new(),
            dir: None,
        }
    }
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
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    #[default]
    Recovery,
    Archive,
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
display_as_serialized!(Mode, Kind, Op, Verdict, Truth);

impl Policy {
    /// Every rule's conditions, each with its rule.
    pub fn conditions(&self) -> impl Iterator<Item = (&Rule, &Condition)> {
        self.rules.iter().flat_map(|rule| rule.conditions.iter().map(move |each| (rule, each)))
    }

    /// Whether an `except_by` names this program, which makes it the daemon and no stranger.
    pub fn trusts(&self, program: &std::ffi::OsStr) -> bool {
        self.conditions().any(|(_, condition)| {
            matches!(condition, Condition::ExceptBy(names) if names.iter().any(|name| program == name.as_str()))
        })
    }
}

#[cfg(test)]
mod tests;
