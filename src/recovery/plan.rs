//! What a restore or an undo would do, and how safe that is.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::policy::Safety;
use crate::quarantine::{Entry, Incident, Move};
use crate::sys::Stat;

const REASONS_GIVEN: usize = 3;

#[derive(Default)]
pub struct Plan {
    pub safety: Safety,
    /// Why it has that safety, as escaped text.
    pub reasons: Vec<String>,
    /// By path, so parents come first.
    pub steps: Vec<(Arc<Entry>, Action)>,
    /// What goes into quarantine before any step, each with the incident that it will belong to.
    pub set_aside: BTreeMap<PathBuf, Arc<Incident>>,
    /// Those, and whatever has an entry's name.
    pub displaced: BTreeMap<PathBuf, Stat>,
    /// Files that stay, and that the daemon may then damage. Each is copied first.
    pub endangered: BTreeMap<PathBuf, Stat>,
    /// The directories that are renamed.
    pub moves: Vec<Move>,
    /// Readers know that the daemon takes every file back.
    pub is_vouched_for: bool,
    /// What a log would be replayed over has gone on without it.
    pub is_outrun: bool,
    /// The only harm is that a file to be displaced is open for writing.
    pub awaits_writer: bool,
}

/// The texts are escaped.
#[derive(Clone, PartialEq)]
pub enum Action {
    Restore,
    /// A copy of a file that has not changed. It stays held, for the undo's own undo.
    KeepHeld,
    /// It is rightly left alone.
    Leave(String),
    Blocked(String),
}

/// A plan in numbers. The field names are the public JSON.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Summary {
    pub safety: Safety,
    pub reasons: Vec<String>,
    /// Entries that are put back.
    pub restores: u64,
    /// Files that go into quarantine.
    pub displaces: u64,
    /// Files of which a copy is kept.
    pub keeps: u64,
    pub keeps_bytes: u64,
}

impl Plan {
    pub fn restored(&self) -> impl Iterator<Item = &Arc<Entry>> {
        self.steps.iter().filter(|(_, action)| *action == Action::Restore).map(|(entry, _)| entry)
    }

    pub fn summary(&self) -> Summary {
        Summary {
            safety: self.safety,
            reasons: self.reasons.clone(),
            restores: (self.restored().count() + self.moves.len()) as u64,
            displaces: self.displaced.len() as u64,
            keeps: self.endangered.len() as u64,
            keeps_bytes: self.endangered.values().map(Stat::allocated).sum(),
        }
    }

    /// Notes a risk. Only the reasons for the worst are kept.
    pub(super) fn risk(&mut self, safety: Safety, reason: impl FnOnce() -> String) {
        if safety > self.safety {
            (self.safety, self.reasons) = (safety, Vec::new());
        }
        if safety == self.safety && self.reasons.len() < REASONS_GIVEN {
            self.reasons.push(reason());
        }
    }
}

/// Of one path's versions, oldest first: the state from before the latest incident. `rank` puts
/// some kinds before others, and `incident` names each one's.
pub fn best_version<'a, T, R: Ord>(
    versions: impl Iterator<Item = &'a T> + Clone,
    rank: impl Fn(&T) -> R,
    incident: impl Fn(&T) -> &str,
) -> Option<&'a T> {
    let latest = versions.clone().max_by_key(|version| rank(version))?;
    versions.into_iter().find(|it| rank(it) == rank(latest) && incident(it) == incident(latest))
}
