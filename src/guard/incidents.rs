//! Grouping one actor's deletes into incidents.

use std::io;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::actors::{self, Actor};
use crate::backing::{Caller, Name, NodeId, ROOT};
use crate::memory::{self, Memory, Region, Table};
use crate::policy::units::age;
use crate::quarantine::Incident;
use crate::sys::Stat;

const LONGEST_GAP: Duration = Duration::from_secs(2);
const LONGEST: Duration = Duration::from_secs(60);
/// How far behind the copy for the next worker may be.
const SAVE_EVERY: Duration = Duration::from_millis(100);

/// What is said once per incident.
#[derive(Clone, Copy)]
pub enum Once {
    Alarm,
    FreedNothing,
}

#[derive(Clone, Serialize, Deserialize)]
struct Ongoing {
    incident: Arc<Incident>,
    last: Timestamp,
    saved: Timestamp,
    said: [bool; 2],
}

impl Ongoing {
    fn goes_on(&self, now: Timestamp) -> bool {
        age(now, self.last) < LONGEST_GAP && age(now, self.incident.started) < LONGEST
    }
}

#[derive(Serialize, Deserialize)]
struct DirectoryTimes {
    noted: Timestamp,
    times: (SystemTime, SystemTime),
}

pub struct Incidents {
    by_actor: Mutex<FxHashMap<u64, Ongoing>>,
    saved: Table<Ongoing>,
    directory_times: Table<DirectoryTimes>,
}

impl Incidents {
    pub fn open(memory: &Memory) -> io::Result<Self> {
        let saved = memory.table(Region::Incidents)?;
        let by_actor = Mutex::new(saved.entries().into_iter().collect());
        Ok(Self { by_actor, saved, directory_times: memory.table(Region::DirectoryTimes)? })
    }

    /// The incident that a delete by this actor belongs to, which may start with it.
    pub fn join(&self, caller: &Caller, actor: Actor, now: Timestamp) -> Arc<Incident> {
        let fresh = self
            .ongoing(actor, now)
            .is_none()
            .then(|| Incident::new(now, actors::describe(caller, actor)));
        let mut by_actor = self.by_actor.lock();
        // Two of the actor's threads may both have found no incident.
        if fresh.is_some() && by_actor.get(&actor.id).is_some_and(|ongoing| !ongoing.goes_on(now)) {
            by_actor.remove(&actor.id);
        }
        let ongoing = by_actor.entry(actor.id).or_insert_with(|| {
            let incident =
                fresh.unwrap_or_else(|| Incident::new(now, actors::describe(caller, actor)));
            Ongoing {
                incident: Arc::new(incident),
                last: now,
                saved: Timestamp::MIN,
                said: [false; 2],
            }
        });
        ongoing.last = now;
        if age(now, ongoing.saved) >= SAVE_EVERY {
            ongoing.saved = now;
            let _ = self.saved.insert(actor.id, ongoing.clone());
        }
        ongoing.incident.clone()
    }

    pub fn ongoing(&self, actor: Actor, now: Timestamp) -> Option<Arc<Incident>> {
        let by_actor = self.by_actor.lock();
        by_actor
            .get(&actor.id)
            .filter(|ongoing| ongoing.goes_on(now))
            .map(|ongoing| ongoing.incident.clone())
    }

    /// The actor whose incident this is, with all that is known of it, if it has only just ended.
    pub fn recent(&self, id: &str) -> Option<(Actor, Arc<Incident>)> {
        let by_actor = self.by_actor.lock();
        let (&actor, ongoing) = by_actor.iter().find(|(_, ongoing)| *ongoing.incident.id == *id)?;
        Some((Actor { id: actor, process: ongoing.incident.who.pid }, ongoing.incident.clone()))
    }

    /// True the first time that it is asked in the actor's present incident.
    pub fn is_first(&self, actor: Actor, what: Once) -> bool {
        let mut by_actor = self.by_actor.lock();
        let Some(ongoing) = by_actor.get_mut(&actor.id) else { return true };
        let first = !std::mem::replace(&mut ongoing.said[what as usize], true);
        if first {
            let _ = self.saved.insert(actor.id, ongoing.clone());
        }
        first
    }

    /// Emptying a directory changes its mtime before the rmdir comes, so it is noted beforehand.
    pub fn note_times(&self, incident: &Incident, of: &Name<'_>, now: Timestamp) {
        let key = times_key(incident, of.parent);
        if of.parent != ROOT
            && !self.directory_times.contains(key)
            && let Ok(stat) = Stat::of(&of.dir)
        {
            let _ = self
                .directory_times
                .insert(key, DirectoryTimes { noted: now, times: (stat.atime, stat.mtime) });
        }
    }

    /// A directory's atime and mtime from before the incident first deleted something in it.
    pub fn take_times(&self, incident: &Incident, dir: NodeId) -> Option<(SystemTime, SystemTime)> {
        Some(self.directory_times.update(times_key(incident, dir), Option::take).ok()??.times)
    }

    pub fn prune(&self, now: Timestamp) {
        let mut by_actor = self.by_actor.lock();
        // Well past their end, so that a slow call still finds its own.
        by_actor.retain(|_, ongoing| age(now, ongoing.last) < 5 * LONGEST_GAP);
        self.saved.retain(|actor, _| by_actor.contains_key(&actor));
        drop(by_actor);
        self.directory_times.retain(|_, times| age(now, times.noted) < LONGEST);
    }
}

fn times_key(incident: &Incident, dir: NodeId) -> u64 {
    memory::key([incident.id.as_bytes(), &dir.to_le_bytes()])
}
