//! `why`: what deleting a path would do, or who deleted it.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{EntryView, LeaseView};
use crate::engine::{DestructiveOp, Sources};
use crate::error::{Cannot, Result};
use crate::policy::{Mode, RuleReport, Verdict};
use crate::quarantine::{Event, Position, Record};
use crate::recovery::{Advice, Planner, RestoreRequest};
use crate::text::{escaped, readable};
use crate::volume::Volume;

const MAX_FILES: usize = 10_000;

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
    /// For the version that a restore of this path would choose.
    pub advice: Option<Advice>,
    /// For a directory: how many of the first [`MAX_FILES`] in it are leased.
    pub leased_below: Option<u64>,
}

pub fn explain(volume: &Volume, path: &Path) -> Result<Explanation> {
    let Sources { site, backing, quarantine, leases, .. } = volume.sources();
    quarantine.scanned.wait_for_all()?;
    let (engine, cannot) = (volume.engine(), format!("examine {}", escaped(path)));
    let stat = backing.root.find(path).cannot(&cannot)?;
    let versions = quarantine.versions(path);
    let mut explanation = Explanation {
        path: readable(path),
        exists: stat.is_some(),
        mode: engine.rules.policy.mode,
        allow: leases
            .allowances(engine.now)
            .into_iter()
            .find(|lease| !lease.only)
            .and_then(|it| it.allow),
        entries: versions.iter().map(|it| EntryView::new(volume, it)).collect(),
        ..Explanation::default()
    };
    let (planner, request) = (
        Planner::for_entries(&engine, &versions),
        RestoreRequest { is_named: &|it| !it.is_displaced(), ..RestoreRequest::WHOLE },
    );
    let chosen = planner.plan(versions, request).cannot(&cannot)?.restored().next().cloned();
    // Nobody needs telling how to put an old version over a healthy file.
    if let Some(entry) = chosen.filter(|it| stat.is_none() || it.is_unsafe()) {
        let id = &entry.incident().id;
        let incident =
            quarantine.of_alarms().remove(id).filter(|all| all.len() > 1 && entry.is_unsafe());
        let (plan, arguments) = match incident {
            Some(all) => (
                Planner::for_entries(&engine, &all).plan(all, RestoreRequest::WHOLE),
                format!("--incident {id}"),
            ),
            None => (planner.plan(vec![entry.clone()], request), format!("--id {}", entry.id)),
        };
        explanation.advice = Some(Advice::new(&plan.cannot(&cannot)?, &site.dir, &arguments));
    }
    if stat.is_some_and(|stat| stat.is_dir()) {
        explanation.leased_below = Some(leased_below(volume, path).cannot(&cannot)?);
    }
    if let Some(stat) = stat {
        let op = DestructiveOp::delete(path.into(), stat, None);
        explanation.rules = engine.explain(&op);
        let decision = engine.decide_delete(op).cannot(&cannot)?;
        explanation.verdict = Some(decision.verdict);
        explanation.leases = decision.lease_names().collect();
        let taken = leases.list(engine.now).into_iter();
        let taken = taken.filter(|lease| explanation.leases.contains(&lease.id));
        explanation.taken = taken.map(LeaseView::from).collect();
    } else if explanation.entries.is_empty() {
        let records = quarantine.journal.read(&mut Position::default()).into_iter().flatten();
        let deleted = |record: &Record| record.event == Event::Delete && record.path == path;
        explanation.last_delete = records.filter(deleted).last();
    }
    Ok(explanation)
}

fn leased_below(volume: &Volume, dir: &Path) -> std::io::Result<u64> {
    let (engine, root, mut seen, mut leased) = (volume.engine(), &volume.backing.root, 0, 0);
    root.subdir(dir)?.walk(|_, below, is_dir| {
        seen += 1;
        if !is_dir
            && seen <= MAX_FILES
            && let Some(stat) = root.find(dir.join(below))?
        {
            let decision =
                engine.decide_delete(DestructiveOp::delete(dir.join(below), stat, None))?;
            leased += u64::from(!decision.leases.is_empty());
        }
        Ok(seen < MAX_FILES)
    })?;
    Ok(leased)
}
