//! Putting files back unasked, as far as `limits.rs` allows.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};

use super::limits::{Limits, Objection};
use super::{Action, Job, Plan, Planner, RestoreRequest, moves};
use crate::error::{Cannot, Result};
use crate::identity::Actor;
use crate::quarantine::{Entry, EntryId, Tier, Who};
use crate::text::{self, escaped, shell_word};
use crate::volume::{Counter, Volume};

type Incidents = BTreeMap<Arc<str>, Vec<Arc<Entry>>>;

/// What became of one unsafe incident. The field names are the public JSON.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Healing {
    pub incident: String,
    pub restored: u64,
    /// Why any of it stays in quarantine, as escaped text.
    pub left: Vec<String>,
    /// A start would lose what a restore can still give back.
    pub stops_start: bool,
}

impl Healing {
    fn object(&mut self, Objection { why, stops_start }: Objection) {
        self.left.extend(self.left.is_empty().then_some(why));
        self.stops_start |= stops_start;
    }
}

pub struct Healer<'a> {
    pub volume: &'a Volume,
    /// The user that it is done for.
    pub asker: u32,
    /// Who needs the files.
    pub who: &'a Who,
    /// If not, it only finds out what stops a start.
    pub may_act: bool,
}

impl Healer<'_> {
    /// Heals whole incidents, with the routine files that went with the unsafe ones.
    pub fn before_start(&self) -> Result<Vec<Healing>> {
        let quarantine = &self.volume.quarantine;
        quarantine.scanned.wait(Tier::Unsafe)?;
        let mut healings = Vec::new();
        if quarantine.has_unsafe() {
            quarantine.scanned.wait_for_all()?;
            quarantine.drop_vanished(Tier::Unsafe);
            healings = self.heal(quarantine.of_alarms(), RestoreRequest::WHOLE)?;
        }
        // These come last, since files may have been deleted from where they were moved to.
        for (was, plan) in moves::plan_back(self.volume) {
            let mut healing =
                Healing { incident: format!("move of {}", escaped(&was)), ..Healing::default() };
            let stop = |why| Objection { why, stops_start: true };
            match plan.and_then(|plan| self.run(&plan, |_, _| {}).map_err(stop)) {
                Ok(()) => {
                    healing.restored = 1;
                    self.note_healed(&was);
                }
                Err(objection) => healing.object(objection),
            }
            healings.push(healing);
        }
        self.log(&healings, |_| true);
        Ok(healings)
    }

    /// Heals what `seeker` needs, with all else that is still leased in the same incidents.
    /// `is_news` is asked whether an incident that stays is worth a word in the log.
    pub fn for_lookup(
        &self,
        needed: Vec<Arc<Entry>>,
        seeker: Actor,
        is_news: impl Fn(&str) -> bool,
    ) -> Result<bool> {
        let (engine, mut incidents) = (self.volume.engine(), Incidents::new());
        let mut ids: FxHashSet<EntryId> = needed.iter().map(|entry| entry.id).collect();
        // An archive's files stand alone, and its cleaner would only take them again.
        let is_alone = needed.iter().all(|entry| engine.is_in_archive(entry));
        for entry in needed {
            incidents.entry(entry.incident().id.clone()).or_default().push(entry);
        }
        let others = (!is_alone).then(|| self.volume.quarantine.entries(Tier::Unsafe));
        for entry in others.into_iter().flatten() {
            let Some(entries) = incidents.get_mut(&entry.incident().id) else { continue };
            if ids.contains(&entry.id) || engine.is_in_archive(&entry) {
                continue;
            }
            ids.extend(engine.is_needed_by(&entry, seeker).then_some(entry.id));
            entries.extend((ids.contains(&entry.id) || engine.is_leased(&entry)).then_some(entry));
        }
        let healings =
            self.heal(incidents, RestoreRequest { needed: Some(&ids), ..RestoreRequest::WHOLE })?;
        self.log(&healings, is_news);
        Ok(healings.iter().any(|healing| healing.restored > 0))
    }

    fn heal(&self, incidents: Incidents, request: RestoreRequest<'_>) -> Result<Vec<Healing>> {
        let engine = self.volume.engine();
        let planner = Planner::for_entries(&engine, incidents.values().flatten());
        let (mut limits, mut healings, mut allowed) =
            (Limits::new(&planner), BTreeMap::new(), Vec::new());
        for (id, entries) in incidents {
            let mut healing = Healing { incident: id.to_string(), ..Healing::default() };
            match limits.review(&entries, request).cannot("plan the restore")? {
                Ok(plan)
                    if request.needed.is_none() && !plan.restored().any(|it| it.is_unsafe()) =>
                {
                    healing.left.extend(plan.steps.iter().find_map(why_left));
                }
                Ok(plan) if !self.may_act => {
                    let stops_start = limits.is_worth_a_refusal(&plan);
                    healing.object(Objection { why: "healing is turned off".into(), stops_start });
                }
                Ok(_) => allowed.extend(entries),
                Err(objection) => healing.object(objection),
            }
            healings.insert(id, healing);
        }
        // As one job, so that the daemon waits once, and one version of each file is chosen.
        let plan = planner.plan(allowed, request).cannot("plan the restore")?;
        let mut note = |entry: &Entry, result: std::result::Result<(), Objection>| {
            let Some(healing) = healings.get_mut(&entry.incident().id) else { return };
            match result {
                Ok(()) => healing.restored += 1,
                Err(objection) => healing.object(objection),
            }
        };
        for (step, why) in plan.steps.iter().filter_map(|step| Some((step, why_left(step)?))) {
            note(&step.0, Err(Objection { why, stops_start: false }));
        }
        let done = self.run(&plan, |entry, result| {
            if result.is_ok() && (entry.is_unsafe() || request.needed.is_some()) {
                self.note_healed(entry.path());
            }
            let why = |error| format!("{}: {error}", escaped(entry.path()));
            note(entry, result.map_err(|error| Objection { why: why(error), stops_start: true }));
        });
        if let Err(why) = done {
            plan.restored()
                .for_each(|it| note(it, Err(Objection { why: why.clone(), stops_start: true })));
        }
        Ok(healings.into_values().collect())
    }

    /// Fails with the reason, as escaped text.
    fn run(
        &self,
        plan: &Plan,
        mut report: impl FnMut(&Entry, io::Result<()>),
    ) -> std::result::Result<(), String> {
        if !(self.may_act || plan.moves.is_empty()) {
            return Err("healing is turned off".into());
        }
        let (asker, healer) = (self.asker, Some(self.who));
        let job = Job { plan, asker, force: false, replace: true, undoes: None, healer };
        let done =
            job.run(self.volume, |entry, result| report(entry, result.map_err(|it| it.into_io())));
        done.map(drop).map_err(|error| error.to_string())
    }

    fn note_healed(&self, path: &std::path::Path) {
        self.volume.counts.add(Counter::Healed, 1);
        self.volume.observed.history.note_healed(path, self.volume.now());
    }

    fn log(&self, healings: &[Healing], is_news: impl Fn(&str) -> bool) {
        let (command, dir) = (escaped(&self.who.command), shell_word(&self.volume.site.dir));
        for Healing { incident, restored, left, .. } in
            healings.iter().filter(|_| self.volume.is_mounted())
        {
            if *restored > 0 {
                let count = text::count(*restored, "entry", "entries");
                log::info!("healed incident {incident}: put back {count} for `{command}`");
            }
            if let Some(why) = left.first().filter(|_| is_news(incident)) {
                log::warn!("incident {incident} is not healed: {why}; see `walguard check {dir}`");
            }
        }
    }
}

fn why_left((entry, action): &(Arc<Entry>, Action)) -> Option<String> {
    let (Action::Leave(why) | Action::Blocked(why)) = action else { return None };
    entry.is_unsafe().then(|| format!("{}: {why}", escaped(entry.path())))
}
