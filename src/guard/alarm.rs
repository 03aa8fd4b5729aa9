//! Telling people about an unsafe delete.

use super::Guard;
use super::actors::Actor;
use super::incidents::Once;
use crate::policy::Op;
use crate::quarantine::{Entry, Event, Record, Tier};
use crate::text::{inert, shell_word};

/// Stands for the leases of an entry whose worker died before it could name them.
const UNRECORDED: &str = "(unrecorded)";

impl Guard {
    /// `what` says who did what to which file.
    pub(super) fn raise_alarm(&self, actor: Actor, what: &str, entry: &Entry, record: &Record) {
        let is_taken = matches!(entry.cause.op, Op::Replace | Op::Truncate | Op::Punch);
        let (dir, replace) = (shell_word(&self.site.dir), if is_taken { " --replace" } else { "" });
        log::warn!(
            "{} {what}; to put it back: walguard restore {dir} --id {}{replace}",
            entry.tier.verdict(),
            entry.id
        );
        if let Some(hooks) = self.hooks.get()
            && self.incidents.is_first(actor, Once::Alarm)
        {
            (hooks.alarm)(record);
        }
    }

    /// For entries that the last worker saved in the moment before it died.
    pub(super) fn raise_lost_alarms(&self) {
        let unsafe_entries = self.store.entries(Tier::Unsafe);
        for entry in unsafe_entries.iter().filter(|entry| entry.cause.leases.is_empty()) {
            let Some((actor, incident)) = self.incidents.recent(&entry.incident().id) else {
                continue;
            };
            let record = Record {
                time: entry.cause.time,
                op: Some(entry.cause.op),
                leases: vec![UNRECORDED.into()],
                who: Some(incident.who.clone()),
                ..Record::about(Event::Delete, entry)
            };
            self.store.journal.add(&record);
            let (path, command) = (inert(entry.path()), inert(&incident.who.command));
            self.raise_alarm(
                actor,
                &format!("delete of {path} by `{command}` (pid {})", actor.process),
                entry,
                &record,
            );
        }
    }
}
