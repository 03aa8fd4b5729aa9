//! Planning an undo: what a restore brought in goes back to quarantine, and what it held comes out.

use std::io;
use std::path::Path;

use rustc_hash::FxHashSet;

use super::planner::were_written;
use super::{Action, Plan, Planner};
use crate::engine::Sources;
use crate::policy::Safety;
use crate::quarantine::{Move, Origin, Receipt};
use crate::sys::Stat;
use crate::text::{self, escaped};

impl Planner<'_> {
    /// `begun` is an undo of the same restore that was cut short.
    pub fn plan_undo(&self, receipt: &Receipt, begun: Option<&Receipt>) -> io::Result<Plan> {
        let Sources { backing, quarantine, .. } = self.engine.sources;
        let (root, mut plan) = (&backing.root, Plan::default());
        let brought_back =
            begun.iter().flat_map(|undo| &undo.arrivals).map(|it| (&*it.path, it.ino));
        let brought_back: FxHashSet<(&Path, u64)> = brought_back.collect();
        let is_back = |path: &Path, stat: &Stat| brought_back.contains(&(path, stat.ino));

        let mut held = quarantine.all(|entry| entry.folder.held_for == Some(receipt.id));
        held.sort_by(|a, b| a.path().cmp(b.path()));
        let lost = receipt.held.unwrap_or_default().saturating_sub(held.len());
        if lost > 0 && begun.is_none() {
            let lost = text::count(lost as u64, "file that it held has", "files that it held have");
            plan.risk(Safety::Harmful, || format!("{lost} since been purged or restored"));
        }

        let has_arrived = |origin: &&Origin| {
            origin.entry.and_then(|id| quarantine.get(id)).is_none_or(|it| it.ino != origin.ino)
        };
        for origin in receipt.arrivals.iter().filter(has_arrived) {
            let live = root.find(&origin.path)?.filter(|stat| !is_back(&origin.path, stat));
            if let Some((live, incident)) = live.zip(receipt.incidents.get(&origin.incident)) {
                plan.displaced.insert(origin.path.clone(), live);
                plan.set_aside.insert(origin.path.clone(), incident.clone());
            }
        }

        for Move { from, to } in receipt.moves.iter().filter(|it| root.stat(&it.to).is_ok()) {
            if root.find(from)?.is_some() {
                plan.risk(Safety::Harmful, || format!("{} is another file now", escaped(from)));
            }
            plan.moves.push(Move { from: to.clone(), to: from.clone() });
        }

        let mut rolls_back = None;
        for entry in held {
            let (path, mut action) = (entry.path(), Action::Restore);
            match root.find(path)?.filter(|live| !entry.is_back_as(live)) {
                // Between two files, the name is never absent.
                Some(live) if plan.displaced.contains_key(path) && !live.is_dir() => {
                    plan.set_aside.remove(path);
                }
                Some(_) if plan.displaced.contains_key(path) => {}
                Some(live) => {
                    let kept = quarantine.home.dir.stat(entry.stored())?;
                    if entry.is_displaced() && (kept.size, kept.mtime) == (live.size, live.mtime) {
                        action = Action::KeepHeld;
                    } else {
                        plan.displaced.insert(path.into(), live);
                        rolls_back = Some(entry.incident().clone());
                    }
                }
                None => {}
            }
            plan.steps.push((entry, action));
        }

        let mut written = self.written_since(receipt.time)?;
        written.retain(|path, stat| stat.written() > receipt.time && !is_back(path, stat));
        if let Some(path) = written.keys().next() {
            plan.risk(Safety::Overtaken, || were_written(path, written.len() - 1, "the restore"));
            if receipt.is_heal {
                let why =
                    "that was a heal, and the daemon has gone on with the files that came back";
                plan.risk(Safety::Harmful, || why.into());
            }
        }
        written.retain(|path, _| !plan.displaced.contains_key(path));
        for (path, stat) in written {
            // Files that the daemon has made since would not fit those that go back in time.
            match rolls_back.as_ref().filter(|_| stat.born() > Some(receipt.time)) {
                Some(incident) => {
                    plan.set_aside.insert(path.clone(), incident.clone());
                    plan.displaced.insert(path, stat)
                }
                None => plan.endangered.insert(path, stat),
            };
        }
        self.judge_writers(&mut plan);
        Ok(plan)
    }
}
