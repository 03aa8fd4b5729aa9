//! Whether a wipe is the first step of a rebuild. Only what follows it can show that.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use super::facts::FileFacts;
use super::{Decision, DestructiveOp, Engine};
use crate::evidence::{Awaited, MovedFile};
use crate::identity::Actor;
use crate::lease::Process;
use crate::policy::units::age;
use crate::quarantine::Incident;
use crate::readers::{Deleter, PossibleRebuild, Rebuild};

/// A wipe may take several commands, and look like a plain delete between them.
const BETWEEN_COMMANDS: Duration = Duration::from_secs(2);

/// A copy that was killed looks like one that is under way.
const LONGEST_COPY: Duration = Duration::from_secs(24 * 3600);

pub enum RebuildStatus {
    Waiting,
    /// With the evidence, as escaped text.
    Rebuilt(String),
    NoRebuild,
}

impl Engine<'_> {
    /// What to wait for, if the alarm for this unsafe call can wait.
    pub fn awaited(&self, decision: &Decision, incident: &Incident) -> Option<Awaited> {
        let for_reader = || Awaited {
            incident: incident.id.to_string(),
            dir: PathBuf::new(),
            home: decision.op.path.clone(),
            since: self.now,
            deleter: None,
            deadline: Awaited::UNTIL_READ,
            verdicts: BTreeMap::new(),
            record: None,
            is_raised: false,
        };
        self.await_rebuild(decision, incident).or_else(|| decision.awaits_reader.then(for_reader))
    }

    fn await_rebuild(&self, decision: &Decision, incident: &Incident) -> Option<Awaited> {
        if decision.leases.iter().any(|lease| lease.holder.is_some()) {
            return None;
        }
        let (op, PossibleRebuild { dir, patience }) =
            (&decision.op, self.possible_rebuild(&decision.op)?);
        let moved = self.sources.observed.history.moved_aside.of(&op.stat);
        let (home, since) = moved.map_or((op.path.clone(), self.now), |file| (file.was, file.time));
        Some(Awaited {
            incident: incident.id.to_string(),
            dir,
            home,
            since,
            deleter: Process::of(op.actor?.process),
            deadline: self.now.checked_add(patience).ok()?,
            verdicts: BTreeMap::new(),
            record: None,
            is_raised: false,
        })
    }

    /// Before a directory's rename: whether it is worth a page that this file goes with it.
    pub fn is_alarming_move(&self, file: &MovedFile, mover: Actor) -> bool {
        let Ok(stat) = self.sources.backing.root.stat(&file.was) else { return false };
        let op = DestructiveOp::delete(file.was.clone(), stat, Some(mover));
        !self.is_observing()
            && !FileFacts::of_op(self, &op).is_daemon()
            && self.possible_rebuild(&op).is_none()
    }

    fn possible_rebuild(&self, op: &DestructiveOp) -> Option<PossibleRebuild> {
        self.rules.readers.may_be_rebuilt(&self.evidence(), &FileFacts::of_op(self, op).subject())
    }

    pub fn rebuild_status(&self, awaited: &Awaited) -> RebuildStatus {
        // Asked first: a deleter that has ended since has left all its evidence.
        let is_at_work = age(self.now, awaited.since) < BETWEEN_COMMANDS
            || awaited.deleter.is_some_and(|deleter| deleter.is_alive());
        match self.rules.readers.rebuild(&self.evidence(), &awaited.home, awaited.since) {
            Some(Rebuild::Done(sign)) => RebuildStatus::Rebuilt(sign),
            Some(Rebuild::Copying) if age(self.now, awaited.since) < LONGEST_COPY => {
                RebuildStatus::Waiting
            }
            state if (is_at_work || state.is_some()) && self.now < awaited.deadline => {
                RebuildStatus::Waiting
            }
            _ => RebuildStatus::NoRebuild,
        }
    }

    /// The evidence that a file which was moved aside is a replica's, and that is being rebuilt.
    pub fn why_replaced(&self, file: &MovedFile) -> Option<String> {
        let rebuild = self.rules.readers.rebuild(&self.evidence(), &file.was, file.time)?;
        let Rebuild::Done(sign) = rebuild else { return None };
        let stat = self.sources.backing.root.stat(&file.now).ok()?;
        self.possible_rebuild(&DestructiveOp::delete(file.now.clone(), stat, None)).map(|_| sign)
    }
}
