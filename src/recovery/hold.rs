//! Holding what a restore displaces or endangers, so that it can be undone.

use std::io;
use std::path::Path;
use std::sync::Arc;

use jiff::Timestamp;
use rustc_hash::FxHashMap;

use super::Obstacle;
use crate::policy::Op;
use crate::quarantine::{Cause, Entry, Event, Incident, Model, NewEntry, Origin, Receipt};
use crate::quarantine::{Record, RestoreId, State, Tier};
use crate::sys::{self, Dir, Stat, creds};
use crate::volume::reclaim::Reclaim;
use crate::volume::{Counter, Volume, transaction};

/// Makes the entries of one restore or undo.
pub struct Hold<'a> {
    volume: &'a Volume,
    pub id: RestoreId,
    pub time: Timestamp,
    pub is_forced: bool,
    /// For an undo: what each file was before the restore.
    origins: Option<FxHashMap<&'a Path, (&'a Origin, &'a Arc<Incident>)>>,
}

impl<'a> Hold<'a> {
    pub fn new(volume: &'a Volume, undoes: Option<&'a Receipt>) -> Self {
        let origins = undoes.map(|Receipt { arrivals, incidents, .. }| {
            let with_incident =
                |it: &'a Origin| Some((&*it.path, (it, incidents.get(&it.incident)?)));
            arrivals.iter().filter_map(with_incident).collect()
        });
        let id = RestoreId(fastrand::u32(..));
        Self { volume, id, time: volume.now(), is_forced: false, origins }
    }

    /// The entry that the file at `path` becomes. One that was unsafe before the restore is so again.
    pub fn entry<'b>(
        &'b self,
        incident: &'b Arc<Incident>,
        path: &'b Path,
        live: &Stat,
        parent: &'b Dir,
    ) -> NewEntry<'b> {
        let origin = self.origins.as_ref().and_then(|origins| origins.get(path));
        let (tier, incident, cause) = match origin.filter(|(origin, _)| origin.ino == live.ino) {
            Some(&(origin, incident)) => (origin.tier, incident, origin.cause.clone()),
            None => (Tier::Routine, incident, Cause::new(Op::Displace, self.time)),
        };
        let model = Model { root: &self.volume.backing.root, parent: Some(parent), version: None };
        NewEntry {
            state: State::held_in(tier),
            incident,
            path,
            is_dir: live.is_dir(),
            cause,
            model,
            held_for: Some(self.id),
            since: self.time,
        }
    }

    /// The plan has asked too, but a daemon may have started since.
    pub fn require_no_writer(&self, live: &Stat) -> Result<(), Obstacle> {
        let Volume { backing, observed, .. } = self.volume;
        let mut writers = backing.handles_on(live.ino).into_iter().filter(|it| it.info.writes());
        if !self.is_forced && writers.any(|it| observed.holders.is_open(backing, &it, live.ino)) {
            return Err(Obstacle::Writer);
        }
        Ok(())
    }

    /// Keeps a copy of a file that stays. `None` if it has gone.
    pub fn copy(&self, incident: &Arc<Incident>, path: &Path) -> io::Result<Option<Arc<Entry>>> {
        let (volume, (parent, name)) = (self.volume, sys::split(path));
        let found = volume.backing.root.subdir(parent).and_then(|dir| Ok((dir.pin(name)?, dir)));
        let Some((file, parent)) = sys::optional(found)? else { return Ok(None) };
        let new = self.entry(incident, path, &Stat::of(&file)?, &parent);
        let entry = transaction::run(volume, |tx| {
            let entry = tx.copy(&new, &file, creds::me())?;
            tx.commit(Reclaim::Nothing, || Ok(entry.clone()))
        })?;
        volume.counts.add(Counter::Copies, 1);
        self.journal(&entry);
        Ok(Some(entry))
    }

    pub fn journal(&self, entry: &Entry) {
        let event = if self.origins.is_some() { Event::Undo } else { Event::Delete };
        self.volume.quarantine.journal.add(&Record::of_cause(event, entry));
    }
}
