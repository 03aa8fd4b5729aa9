//! The three steps of every destroying call: judge it, save the file, and say what happened.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use jiff::Timestamp;

use super::actors::Actor;
use super::counts::Tally;
use super::facts::FileFacts;
use super::incidents::Once;
use super::{Guard, Rules};
use crate::backing::Caller;
use crate::policy::{Case, Hold, Mode, Op, Verdict};
use crate::quarantine::{Cause, Entry, Incident, Record, Saving, Source, Tier};
use crate::sys::{Errno, ErrorExt, Stat};
use crate::text::{inert, shell_word};

/// What a call is about to do to one file.
pub struct Threat {
    pub op: Op,
    pub path: PathBuf,
    pub stat: Stat,
    pub new_path: Option<PathBuf>,
    /// See [`FileFacts::cuts_deep`].
    pub cuts_deep: Option<bool>,
}

impl Threat {
    pub fn new(op: Op, path: PathBuf, stat: Stat) -> Self {
        Self { op, path, stat, new_path: None, cuts_deep: None }
    }

    pub fn case(&self, now: Timestamp) -> Case<'_> {
        Case {
            op: self.op,
            path: &self.path,
            is_dir: self.stat.is_dir(),
            new_path: self.new_path.as_deref(),
            now,
        }
    }
}

/// One call's passage through the door, which its caller holds.
pub struct Passage<'a> {
    pub guard: &'a Guard,
    pub caller: &'a Caller,
    pub rules: Arc<Rules>,
    pub actor: Actor,
    pub now: Timestamp,
    allowed: bool,
}

/// A threat with its verdict, and the entry if one was made.
pub struct Ruling {
    pub threat: Threat,
    pub verdict: Verdict,
    pub incident: Arc<Incident>,
    pub entry: Option<Arc<Entry>>,
    holds: Vec<Hold>,
}

impl<'a> Passage<'a> {
    pub fn new(guard: &'a Guard, caller: &'a Caller) -> Self {
        let now = guard.clock.now();
        let (actor, allowed) =
            (guard.actors.of(caller.thread), guard.leases.allowance(now).is_some());
        Self { guard, caller, rules: guard.rules(), actor, now, allowed }
    }

    fn is_observing(&self) -> bool {
        self.rules.policy.mode == Mode::Observe
    }

    pub fn holds(&self, threat: &Threat) -> Vec<Hold> {
        let mut facts = FileFacts::of_file(self.guard, &self.rules, &threat.path, &threat.stat);
        (facts.deleter, facts.cuts_deep) = (Some(self.actor), threat.cuts_deep);
        self.guard.holds(&self.rules, &threat.case(self.now), &facts, self.allowed)
    }

    /// Gives the verdict, and fails the call if that is to deny it.
    pub fn judge(&self, threat: Threat, holds: Vec<Hold>) -> io::Result<Ruling> {
        let policy = &self.rules.policy;
        let has_room = || self.guard.store.has_room(&policy.quarantine, threat.stat.allocated());
        let verdict = policy.verdict(&threat.case(self.now), &holds, has_room);
        let incident = self.guard.incidents.join(self.caller, self.actor, self.now);
        let ruling = Ruling { threat, verdict, incident, entry: None, holds };
        if verdict == Verdict::Denied && !self.is_observing() {
            self.conclude(&ruling);
            return Err(
                if ruling.threat.op == Op::Rmdir { Errno::NOTEMPTY } else { Errno::PERM }.into()
            );
        }
        Ok(ruling)
    }

    /// Makes the entry that the verdict calls for. If a leased file cannot be saved, this fails,
    /// and so must the call. Any other file is then passed.
    pub fn save(&self, ruling: &mut Ruling, source: Source<'_>) -> io::Result<()> {
        let tier = match ruling.verdict {
            Verdict::Unsafe if !self.is_observing() => Tier::Unsafe,
            Verdict::Routine if !self.is_observing() => Tier::Routine,
            _ => return Ok(()),
        };
        let (guard, threat) = (self.guard, &ruling.threat);
        let saving = Saving {
            tier,
            incident: &ruling.incident,
            path: &threat.path,
            is_dir: threat.stat.is_dir(),
            cause: Cause {
                op: threat.op,
                time: self.now,
                leases: ruling.lease_names().collect(),
                meant: self.allowed,
            },
            model: &guard.backing.root,
            model_version: Some(guard.backing.permission_changes()),
        };
        let save = || guard.store.save(&saving, source);
        let is_copy = matches!(source, Source::Copy(..));
        let saved = match (ruling.holds.is_empty(), is_copy) {
            (true, _) => save(),
            (false, true) => guard.evicting(threat.stat.allocated(), save),
            (false, false) => guard.at_any_cost(save),
        };
        match saved {
            Ok(entry) => {
                guard.counts.add(Tally::Copies, is_copy.into());
                ruling.entry = Some(entry);
            }
            Err(error) if ruling.holds.is_empty() => {
                if !error.is_full() {
                    log::warn!(
                        "cannot keep {}, which no lease covers: {error}",
                        inert(&threat.path)
                    );
                }
                ruling.verdict = Verdict::Passed;
            }
            Err(error) => {
                log::error!(
                    "{} is refused, because the file cannot be saved: {error}",
                    self.describe(ruling)
                );
                return Err(error);
            }
        }
        Ok(())
    }

    /// Takes back a link or a copy, because the call failed and the file is unharmed.
    pub fn withdraw(&self, ruling: &Ruling) {
        let Threat { path, stat, .. } = &ruling.threat;
        if !self.guard.backing.root.stat(path).is_ok_and(|now| now.ino == stat.ino) {
            // The error came late, and the call took effect after all.
            self.conclude(ruling);
        } else if let Some(entry) = &ruling.entry
            && let Err(error) = self.guard.store.destroy(entry)
        {
            log::warn!("cannot take back {}: {error}", inert(&entry.stored()));
        }
    }

    /// Counts and journals the verdict, and raises the alarm.
    pub fn conclude(&self, ruling: &Ruling) {
        let (guard, threat, observed) = (self.guard, &ruling.threat, self.is_observing());
        let record = Record {
            time: self.now,
            verdict: Some(ruling.verdict),
            op: Some(threat.op),
            path: threat.path.clone(),
            size: if threat.stat.is_dir() { 0 } else { threat.stat.size },
            id: ruling.entry.as_ref().map(|entry| entry.id.to_string()),
            incident: Some(ruling.incident.id.to_string()),
            leases: ruling.lease_names().collect(),
            observed,
            meant: self.allowed,
            who: Some(ruling.incident.who.clone()),
            ..Record::default()
        };
        guard.counts.add_verdict(ruling.verdict, &ruling.holds, observed);
        guard.store.journal.add(&record);
        match (ruling.verdict, &ruling.entry) {
            (Verdict::Unsafe, Some(entry)) => {
                guard.raise_alarm(self.actor, &self.describe(ruling), entry, &record)
            }
            (Verdict::Unsafe | Verdict::Denied, _) if observed => {
                log::info!(
                    "observed, and not stopped: {} would be {}",
                    self.describe(ruling),
                    ruling.verdict
                );
            }
            (Verdict::Denied, _) => log::info!("denied: {}", self.describe(ruling)),
            _ => {}
        }
        if let Some(entry) = ruling.entry.as_ref().filter(|_| threat.op == Op::Unlink) {
            self.explain_if_nothing_freed(ruling, entry);
        }
    }

    /// Someone who deletes to free space on a nearly full disk must learn why it did not work.
    fn explain_if_nothing_freed(&self, ruling: &Ruling, entry: &Entry) {
        let leased = !ruling.holds.is_empty();
        if entry.allocated > 0
            && self.guard.is_nearly_full(&self.rules)
            && self.guard.incidents.is_first(self.actor, Once::FreedNothing)
        {
            let (path, dir) = (inert(entry.path()), shell_word(&self.guard.site.dir));
            let (why, force) = if leased {
                ("a lease keeps it in quarantine", " --force")
            } else {
                ("it is in quarantine", "")
            };
            log::warn!(
                "the disk is nearly full, and deleting {path} freed nothing, because {why}; \
                 to give up what is safest to lose: walguard purge {dir} --free SIZE; \
                 to give up these files: walguard purge {dir} --incident {}{force}",
                ruling.incident.id
            );
        }
    }

    fn describe(&self, ruling: &Ruling) -> String {
        let lease = |hold: &Hold| match &hold.holder {
            Some(holder) => format!("{} (held by {})", hold.name, inert(holder)),
            None => hold.name.clone(),
        };
        format!(
            "{} of {} by `{}` (pid {}, uid {}) under lease {}",
            ruling.threat.op,
            inert(&ruling.threat.path),
            inert(&ruling.incident.who.command),
            self.actor.process,
            self.caller.user.uid,
            ruling.holds.iter().map(lease).collect::<Vec<_>>().join(", ")
        )
    }
}

impl Ruling {
    fn lease_names(&self) -> impl Iterator<Item = String> {
        self.holds.iter().map(|hold| hold.name.clone())
    }
}
