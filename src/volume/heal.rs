//! Putting files back unasked: when the daemon looks for one, and before it starts.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use serde::{Deserialize, Serialize};

use super::hold::Hold;
use super::restore::Restorer;
use super::{Counter, Job, Volume, move_back};
use crate::backing::{Caller, NodeId};
use crate::engine::{Engine, Fate, Obstacle, Plan, Planner, Wipes, Wish};
use crate::error::{Cannot, Result};
use crate::evidence;
use crate::policy::{Rule, Safety};
use crate::quarantine::{Entry, Event, Record, Tier, Who};
use crate::sys::ErrorExt;
use crate::text::{self, escaped, shell_word};

const MAX_ROUNDS: usize = 5;

/// What became of one unsafe incident. The field names are the public JSON.
#[derive(Debug, Serialize, Deserialize)]
pub struct Healing {
    pub incident: String,
    pub restored: u64,
    /// Why any of it stays in quarantine, as escaped text.
    pub left: Vec<String>,
}

/// For the absent `path`. If anything may have come back, returns what `look` then finds.
/// `changes` is how many of other hosts' changes had been seen before the path was found absent.
pub fn on_lookup<T>(
    volume: &Volume,
    caller: &Caller,
    path: &Path,
    mut changes: u64,
    look: impl Fn() -> io::Result<T>,
) -> Option<io::Result<T>> {
    volume.engine().healing_rules(path).next()?;
    let (quarantine, mut found) = (&volume.quarantine, None);
    // The kernel's lock on the directory does not keep other hosts from deleting or restoring.
    for _ in 0..if volume.cluster.is_some() { MAX_ROUNDS } else { 1 } {
        volume.catch_up();
        // SQLite looks for its journal in each transaction, and the last one's is an entry.
        let is_ignored = || volume.rules().policy.quarantine.ignores(path);
        if volume.cluster.is_some() && !is_ignored() && quarantine.may_have_any_at(path) {
            volume.confirm();
        }
        let engine = volume.engine();
        let wanted = engine.wanted_back(path, || volume.observed.actors.of(caller.thread));
        let is_healed = !wanted.is_empty() && give_back(volume, caller, wanted);
        let before = std::mem::replace(&mut changes, quarantine.inbox.changes.load(Relaxed));
        if !(is_healed || changes != before)
            || !found.insert(look()).as_ref().is_err_and(ErrorExt::is_absent)
        {
            break;
        }
    }
    found
}

/// A daemon finds some files only by listing, as PostgreSQL's archiver does its `.ready` markers.
/// So what it has itself deleted comes back when it lists their directory.
pub fn on_listing(volume: &Volume, caller: &Caller, dir: NodeId) {
    if !volume.quarantine.has_unsafe() {
        return;
    }
    let (engine, actors) = (volume.engine(), &volume.observed.actors);
    let actor = actors.of(caller.thread);
    if let Some(program) = actors.program(actor.id)
        && engine.is_daemon(program.as_ref())
        && let Ok(dir) = volume.backing.path(dir)
    {
        give_back(volume, caller, engine.wanted_in(&dir, actor, &program));
    }
}

fn give_back(volume: &Volume, caller: &Caller, mut wanted: Vec<(Arc<Entry>, &Rule)>) -> bool {
    // A deleter that checks its work must not undo it.
    let actor = volume.observed.actors.of(caller.thread);
    if let Some(own) = volume.incidents.ongoing(actor, volume.now())
        && own.who.pid == actor.process
    {
        wanted.retain(|(entry, _)| entry.incident().id != own.id);
    }
    if wanted.is_empty() {
        return false;
    }
    let who = evidence::describe(caller, actor);
    let hold = Hold::new(volume, None);
    let mut restorer = Restorer::new(volume, &hold, caller.user.uid);
    for (entry, rule) in &wanted {
        let (shown, command, leases) =
            (escaped(entry.path()), escaped(&who.command), vec![rule.name.clone()]);
        let reword = |record| Record {
            event: Event::Heal,
            leases: leases.clone(),
            who: Some(who.clone()),
            ..record
        };
        match restorer.restore(entry, false, reword) {
            Ok(()) => {
                volume.counts.add(Counter::Healed, 1);
                log::info!(
                    "put {shown} back under lease {}, because `{command}` looked for it",
                    rule.name
                );
            }
            Err(Obstacle::Io(error)) if volume.cluster.is_some() && error.has_vanished() => {}
            Err(obstacle) => log::warn!("cannot put {shown} back for `{command}`: {obstacle}"),
        }
    }
    if let Err(error) = restorer.finish() {
        log::warn!("cannot sync what was put back: {error}");
    }
    true
}

/// The moves come last, since files may have been deleted from where they were moved to.
pub fn all(volume: &Volume, asker: u32, who: &Who) -> Result<Vec<Healing>> {
    volume.quarantine.scanned.wait(Tier::Unsafe)?;
    let mut healings = match volume.quarantine.has_unsafe() {
        true => incidents(volume, asker, who)?,
        false => Vec::new(),
    };
    healings.extend(move_back::all(volume, who).into_iter().map(|(was, outcome)| Healing {
        incident: format!("move of {was}"),
        restored: outcome.is_ok().into(),
        left: outcome.err().into_iter().collect(),
    }));
    Ok(healings)
}

/// Puts back every unsafe incident whose plan is safe.
fn incidents(volume: &Volume, asker: u32, who: &Who) -> Result<Vec<Healing>> {
    let (engine, quarantine) = (volume.engine(), &volume.quarantine);
    quarantine.scanned.wait_for_all()?;
    let incidents = quarantine.of_alarms();
    let planner = Planner::for_entries(&engine, incidents.values().flatten());
    // Asked of all before any is healed, after which the directory would no longer be empty.
    let (mut wipes, mut wiped) = (Wipes::new(&engine), BTreeMap::new());
    for entry in incidents.values().flatten().filter(|entry| entry.tier == Tier::Unsafe) {
        if let Some(dir) = wipes.above(entry).cannot("look at the tree")? {
            wiped.insert(entry.incident().id.clone(), volume.site.dir.join(dir));
        }
    }
    let plan = |entries| planner.plan(entries, Wish::WHOLE).cannot("plan the restore");
    let (mut healings, mut safe) = (BTreeMap::new(), Vec::new());
    for (id, entries) in incidents {
        let mut left = Vec::from_iter(why_rejected(&engine, &entries));
        let alone = plan(entries.clone())?;
        match wiped.get(&id).filter(|_| !alone.is_vouched_for) {
            // Part of a series of logs is worse than none.
            _ if !left.is_empty() => {}
            _ if alone.restored().all(|entry| entry.tier == Tier::Routine) => {
                left.extend(alone.steps.iter().find_map(why_left));
            }
            Some(dir) => left.push(format!(
                "{} was wiped whole, which is how a replica is rebuilt",
                escaped(dir.components().as_path())
            )),
            None if alone.safety > Safety::Safe => {
                left.push(format!(
                    "a restore would be {}: {}",
                    alone.safety,
                    alone.reasons.join("; ")
                ));
            }
            None => safe.extend(entries),
        }
        healings.insert(id.clone(), Healing { incident: id.to_string(), restored: 0, left });
    }
    // As one job, so that the daemon waits once, and one version of each file is chosen.
    put_back(volume, &plan(safe)?, asker, who, &mut healings)?;
    for Healing { incident, restored, left } in healings.values() {
        if *restored > 0 && volume.is_mounted() {
            let (count, command) =
                (text::count(*restored, "entry", "entries"), escaped(&who.command));
            log::info!("healed incident {incident}: put back {count} for `{command}`");
        }
        if !left.is_empty() && volume.is_mounted() {
            let (why, dir) = (left.join("; "), shell_word(&volume.site.dir));
            log::warn!("incident {incident} is not healed: {why}; see `walguard check {dir}`");
        }
    }
    Ok(healings.into_values().collect())
}

fn why_left((entry, fate): &(Arc<Entry>, Fate)) -> Option<String> {
    let (Fate::Leave(why) | Fate::Blocked(why)) = fate else { return None };
    (entry.tier == Tier::Unsafe).then(|| format!("{}: {why}", escaped(entry.path())))
}

/// Whether an operator has shown that one of these files is not wanted back.
fn why_rejected(engine: &Engine<'_>, entries: &[Arc<Entry>]) -> Option<String> {
    let entry = entries.iter().rfind(|it| it.tier == Tier::Unsafe && engine.was_rejected(it))?;
    let what = match entry.folder.held_for {
        Some(_) => "its restore was undone",
        None => "it was deleted again after it was healed",
    };
    Some(format!("{} stays deleted, because {what}", escaped(entry.path())))
}

fn put_back(
    volume: &Volume,
    plan: &Plan,
    asker: u32,
    who: &Who,
    healings: &mut BTreeMap<Arc<str>, Healing>,
) -> Result<()> {
    let mut note = |entry: &Entry, result: std::result::Result<(), String>| {
        let Some(healing) = healings.get_mut(&entry.incident().id) else { return };
        healing.restored += u64::from(result.is_ok());
        healing.left.extend(result.err().filter(|_| healing.left.is_empty()));
    };
    for (step, why) in plan.steps.iter().filter_map(|step| Some((step, why_left(step)?))) {
        note(&step.0, Err(why));
    }
    let job = Job { plan, asker, force: false, replace: true, undoes: None, healer: Some(who) };
    let done = job.run(volume, |entry, result| {
        if result.is_ok() && entry.tier == Tier::Unsafe {
            volume.counts.add(Counter::Healed, 1);
            volume.observed.history.note_healed(entry.path(), volume.now());
        }
        note(entry, result.map_err(|why| format!("{}: {why}", escaped(entry.path()))));
    });
    done.map(drop)
}
