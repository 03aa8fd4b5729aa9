//! `why`: what deleting a path would do, or who deleted it.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{EntryView, LeaseView};
use crate::error::{Cannot, Error, Result};
use crate::guard::Guard;
use crate::guard::door::Threat;
use crate::guard::facts::FileFacts;
use crate::policy::{Mode, Op, RuleReport, Verdict};
use crate::quarantine::{Event, Position, Record, Tier};
use crate::text::{inert, readable};

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Explanation {
    pub path: String,
    pub exists: bool,
    pub mode: Mode,
    /// For a delete by a process that no rule makes an exception for.
    pub verdict: Option<Verdict>,
    /// The names of the live leases.
    pub leases: Vec<String>,
    /// Each rule that covers the path, live or not.
    pub rules: Vec<RuleReport>,
    pub taken: Vec<LeaseView>,
    pub allow: Option<String>,
    /// Its versions in quarantine.
    pub entries: Vec<EntryView>,
    /// For a path that is neither there nor in quarantine: what the journal last saw of it.
    pub last_delete: Option<Record>,
}

impl Guard {
    pub(super) fn explain(&self, path: &Path) -> Result<Explanation> {
        Tier::ALL
            .iter()
            .try_for_each(|&tier| self.store.await_scan(tier))
            .map_err(Error::Failed)?;
        let (now, rules) = (self.clock.now(), self.rules());
        let stat = self.backing.root.find(path).cannot(format_args!("examine {}", inert(path)))?;
        let mut explanation = Explanation {
            path: readable(path),
            exists: stat.is_some(),
            mode: rules.policy.mode,
            allow: self.leases.allowance(now),
            entries: self.store.versions(path).iter().map(|entry| self.view(entry)).collect(),
            ..Explanation::default()
        };
        if let Some(stat) = stat {
            let threat =
                Threat::new(if stat.is_dir() { Op::Rmdir } else { Op::Unlink }, path.into(), stat);
            let (case, facts) = (threat.case(now), FileFacts::of_file(self, &rules, path, &stat));
            let holds = self.holds(&rules, &case, &facts, explanation.allow.is_some());
            let has_room = || self.store.has_room(&rules.policy.quarantine, stat.allocated());
            explanation.verdict = Some(rules.policy.verdict(&case, &holds, has_room));
            explanation.leases = holds.into_iter().map(|hold| hold.name).collect();
            explanation.rules =
                rules.policy.rules.iter().filter_map(|rule| rule.explain(&case, &facts)).collect();
            let taken = self
                .leases
                .list(now)
                .into_iter()
                .filter(|lease| explanation.leases.contains(&lease.id));
            explanation.taken = taken.map(LeaseView::from).collect();
        } else if explanation.entries.is_empty() {
            let records = self.store.journal.read(&mut Position::default()).into_iter().flatten();
            let deleted = |record: &Record| record.event == Event::Delete && record.path == path;
            explanation.last_delete = records.filter(deleted).last();
        }
        Ok(explanation)
    }
}
