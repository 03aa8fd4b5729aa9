//! `restore_on_lookup`: putting a file back when the daemon looks for it.
//!
//! This is never general, since a revived marker or manifest can itself destroy data.

use std::path::Path;
use std::sync::Arc;

use jiff::Timestamp;

use super::counts::Tally;
use super::{Guard, Rules, actors};
use crate::backing::Caller;
use crate::policy::{Rule, Truth};
use crate::quarantine::{Entry, Event, Record, Restorer, Tier};
use crate::text::inert;

impl Guard {
    /// A later file of this name has gone too. Its entry, if it has one, will not last as long as
    /// the unsafe one, which must not be taken for the newest then.
    pub(super) fn note_outlived(&self, path: &Path, now: Timestamp) {
        if self
            .store
            .versions(path)
            .iter()
            .any(|entry| entry.tier == Tier::Unsafe && entry.cause.time < now)
        {
            let _ = self.history.sight(outlived_key(path), now);
        }
    }

    /// Returns whether anything came back. The kernel asks only for the first missing name, so
    /// `path` may also be a deleted directory above the file that is wanted.
    pub(super) fn heal(&self, caller: &Caller, rules: &Rules, path: &Path, now: Timestamp) -> bool {
        let concerns = |rule: &&Rule| {
            let leads_there =
                || rule.covers.iter().any(|pattern| !pattern.positions_below(path).is_empty());
            rule.restore_on_lookup
                && (rule.captures(path, rule.for_dirs).is_some() || leads_there())
        };
        let healing: Vec<&Rule> = rules.policy.rules.iter().filter(concerns).collect();
        if healing.is_empty() || self.leases.allowance(now).is_some() {
            return false;
        }
        let tiers = if healing.iter().any(|rule| rule.starts_late()) {
            &Tier::ALL[..]
        } else {
            &[Tier::Unsafe]
        };
        let mut candidates = Vec::new();
        for &tier in tiers.iter().filter(|&&tier| self.store.await_scan(tier).is_ok()) {
            let covered = |entry: &Entry| {
                healing.iter().any(|rule| rule.captures(entry.path(), entry.is_dir).is_some())
            };
            candidates.extend(self.store.below(tier, path, covered));
        }
        candidates.extend(self.store.versions(path).pop());
        if candidates.is_empty() {
            return false;
        }

        let actor = self.actors.of(caller.thread);
        let ongoing = self.incidents.ongoing(actor, now);
        let rule_for = |entry: &Arc<Entry>| {
            // An older version was followed by a file that has had its own life and end.
            let is_newest =
                self.store.versions(entry.path()).last().is_some_and(|last| last.id == entry.id);
            let is_outlived =
                self.history.sighted(outlived_key(entry.path())) > Some(entry.cause.time);
            let is_deleter =
                ongoing.as_ref().is_some_and(|incident| incident.id == entry.incident().id);
            let is_certain = |rule: &&&Rule| self.rule_on(rules, rule, entry, now) == Truth::Yes;
            if is_newest && !is_outlived && !is_deleter {
                healing.iter().find(is_certain)
            } else {
                None
            }
        };
        let wanted: Vec<_> =
            candidates.iter().filter_map(|entry| Some((entry, rule_for(entry)?))).collect();
        if wanted.is_empty() {
            return false;
        }

        let who = actors::describe(caller, actor);
        let mut restorer = Restorer::new(&self.store, &self.backing.root, caller.user.uid);
        for (entry, rule) in wanted {
            let (shown, command) = (inert(entry.path()), inert(&who.command));
            match self.restore_one(&mut restorer, entry, false, |record| Record {
                event: Event::Heal,
                leases: vec![rule.name.clone()],
                who: Some(who.clone()),
                ..record
            }) {
                Ok(()) => {
                    self.counts.add(Tally::Healed, 1);
                    log::info!(
                        "put {shown} back under lease {}, because `{command}` looked for it",
                        rule.name
                    );
                }
                Err(obstacle) => log::warn!("cannot put {shown} back for `{command}`: {obstacle}"),
            }
        }
        if let Err(error) = self.finish_restore(&restorer) {
            log::warn!("cannot sync what was put back: {error}");
        }
        true
    }
}

fn outlived_key(path: &Path) -> u64 {
    crate::memory::key([b"outlived", path.as_os_str().as_encoded_bytes()])
}
