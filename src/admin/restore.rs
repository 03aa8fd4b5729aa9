//! `restore`.

use std::path::Path;
use std::sync::Arc;

use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};

use super::select::select;
use super::{Answer, EntryView, Glob, Outcome, Selection};
use crate::error::{Cannot, Result};
use crate::policy::{Kind, Safety};
use crate::quarantine::{Entry, EntryId};
use crate::recovery::{Action, Job, Plan, Planner, RestoreRequest, Summary, caveat};
use crate::volume::Volume;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Restore {
    pub selection: Selection,
    pub replace: bool,
    pub dry_run: bool,
    pub force: bool,
}

/// The result of a restore or an undo.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Restored {
    #[serde(flatten)]
    pub plan: Summary,
    /// By which it can be undone.
    pub id: Option<String>,
    /// It was harmful, so nothing was done.
    pub refused: bool,
    /// Routine entries that were deleted with the selected unsafe ones, and stay in quarantine.
    pub siblings: u64,
}

pub fn restore(
    volume: &Volume,
    asker: u32,
    request: &Restore,
    answer: &mut Answer<'_>,
) -> Result<Restored> {
    let &Restore { ref selection, replace, dry_run, force } = request;
    // A parent directory may be in either tier, whatever is selected.
    volume.quarantine.scanned.wait_for_all()?;
    let (engine, (entries, siblings)) = (volume.engine(), select_with_archive(volume, selection)?);
    let ids: Vec<_> = selection.ids.iter().filter_map(|id| EntryId::parse(id)).collect();
    let is_named = &|entry: &Entry| {
        ids.contains(&entry.id)
            || selection.globs.iter().any(|Glob(it)| Path::new(it) == entry.path())
    };
    let plan = Planner::for_entries(&engine, &entries)
        .plan(entries, RestoreRequest { replace, is_named, needed: None });
    let plan = &plan.cannot("plan the restore")?;
    let job = Job { plan, asker, force, replace, undoes: None, healer: None };
    Ok(Restored { siblings, ..carry_out(volume, &job, dry_run, answer)? })
}

/// Answers with an outcome for each step of the plan.
pub(super) fn carry_out(
    volume: &Volume,
    job: &Job<'_>,
    dry_run: bool,
    answer: &mut Answer<'_>,
) -> Result<Restored> {
    let (engine, Plan { steps, safety, .. }) = (volume.engine(), job.plan);
    let refused = *safety == Safety::Harmful && !job.force;
    let outcome = |entry: &Entry, error, skipped| Outcome {
        error,
        skipped,
        safety: Some(*safety),
        note: caveat(&engine, entry),
        entry: EntryView::new(volume, entry),
    };
    answer.total(steps.len())?;
    // Made while the entries are still in quarantine, to be looked at.
    let mut pending = Vec::new();
    for (entry, action) in steps {
        match action {
            Action::Restore if refused => {
                answer.item(outcome(entry, Some("that would do harm".into()), None))?
            }
            Action::Restore if dry_run => answer.item(outcome(entry, None, None))?,
            Action::Restore => pending.push(caveat(&engine, entry)),
            Action::Leave(why) => answer.item(outcome(entry, None, Some(why.clone())))?,
            Action::Blocked(why) => answer.item(outcome(entry, Some(why.clone()), None))?,
            Action::KeepHeld => {}
        }
    }
    let mut restored = Restored { plan: job.plan.summary(), refused, ..Restored::default() };
    if !(refused || dry_run) {
        let mut notes = pending.into_iter();
        // Half a restore is worse than none, so it goes on if the operator has gone.
        let id = job.run(volume, |entry, result| {
            let (error, note) = (result.err().map(|why| why.to_string()), notes.next().flatten());
            let _ = answer.item(Outcome { note, ..outcome(entry, error, None) });
        })?;
        restored.id = id.map(|id| id.to_string());
    }
    Ok(restored)
}

/// An archive is of no use with holes. So `--unsafe` also takes the routine entries that the same
/// incident deleted under the same archive rule. Returns how many other routine ones it leaves.
fn select_with_archive(volume: &Volume, selection: &Selection) -> Result<(Vec<Arc<Entry>>, u64)> {
    let mut entries = select(volume, &Selection { only_unsafe: false, ..selection.clone() })?;
    if !selection.only_unsafe {
        return Ok((entries, 0));
    }
    let (rules, mut siblings) = (volume.rules(), 0);
    let alarmed = || entries.iter().filter(|entry| entry.is_unsafe());
    let incidents: FxHashSet<_> = alarmed().map(|entry| entry.incident().id.clone()).collect();
    let leases = alarmed()
        .flat_map(|it| it.cause.leases.iter().map(|name| (it.incident().id.clone(), name.clone())));
    let leases: FxHashSet<_> = leases.collect();
    entries.retain(|entry| {
        let id = &entry.incident().id;
        let mut archives = rules.policy.rules.iter().filter(|rule| rule.kind == Kind::Archive);
        let is_wanted = entry.is_unsafe()
            || archives.any(|rule| {
                leases.contains(&(id.clone(), rule.name.clone()))
                    && rule.captures(entry.path(), entry.is_dir).is_some()
            });
        siblings += u64::from(
            !is_wanted && !entry.is_dir && !entry.is_displaced() && incidents.contains(id),
        );
        is_wanted
    });
    Ok((entries, siblings))
}
