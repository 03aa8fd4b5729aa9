//! `pg_resetwal`: it rewrites `pg_control` in place, deletes all the WAL, and writes one new segment.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::clusters::wal_dir_of;
use super::control::{Control, HEAD_BYTES};
use super::data_dir::CONTROL;
use crate::evidence::{Doubt, Evidence};
use crate::policy::{Finding, Op};
use crate::quarantine::Entry;
use crate::readers::{Judgement, Subject};

/// Whether rewriting this `pg_control` would lose the way to commits that only the WAL has.
pub fn control_need(evidence: &Evidence<'_>, subject: &Subject<'_>) -> Result<Finding, Doubt> {
    if subject.entry.is_none() && subject.call.op != Op::Overwrite {
        return Ok(Finding::no("it is not being overwritten"));
    }
    if subject.deleter.program().is_some_and(|program| program == "pg_checksums") {
        return Ok(Finding::no("pg_checksums keeps the checkpoint"));
    }
    let bytes = subject.head(evidence, HEAD_BYTES)?;
    Ok(match Control::parse(&bytes).map_err(|why| Doubt::about(subject.call.path, why))? {
        Control { is_shut_down: true, .. } => Finding::no("the cluster was shut down cleanly"),
        Control { redo, .. } => Finding::yes(format!("the cluster has yet to recover from {redo}")),
    })
}

/// For the entries of an incident that overwrote their cluster's `pg_control`.
pub fn judge(evidence: &Evidence<'_>, entry: &Entry) -> Option<Judgement> {
    let saved = saved_control(evidence, entry)?;
    if new_segment(evidence, &saved).is_some() {
        return Some(Judgement::Reverts);
    }
    let old = evidence.quarantine?.home.dir.read(saved.stored(), HEAD_BYTES).ok()?;
    (Control::parse(&old).ok()? != live_control(evidence, saved.path())?).then(|| {
        let why = "the cluster has gone on from its rewritten pg_control, and the old WAL would corrupt it";
        Judgement::Harmful(why.into())
    })
}

/// For a saved `pg_control`: the segment that the reset wrote, if no server has run since.
pub fn new_segment(evidence: &Evidence<'_>, entry: &Entry) -> Option<PathBuf> {
    let is_control = entry.cause.op == Op::Overwrite && entry.path().ends_with(CONTROL);
    let control = is_control.then(|| live_control(evidence, entry.path()))??;
    let segment = wal_dir_of(entry.path()).join(control.redo.to_string());
    control.is_as_reset(&evidence.root.read(&segment, HEAD_BYTES).ok()?).then_some(segment)
}

fn saved_control(evidence: &Evidence<'_>, entry: &Entry) -> Option<Arc<Entry>> {
    let path = wal_dir_of(entry.path()).parent()?.join(CONTROL);
    let is_it = |it: &Arc<Entry>| {
        it.cause.op == Op::Overwrite && it.incident().who.pid == entry.incident().who.pid
    };
    evidence.quarantine?.versions(&path).into_iter().find(is_it)
}

fn live_control(evidence: &Evidence<'_>, path: &Path) -> Option<Control> {
    Control::parse(&evidence.root.read(path, HEAD_BYTES).ok()?).ok()
}
