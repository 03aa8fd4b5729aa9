//! The history as the hosts of a cluster exchange it. Two hosts' versions of a fact merge to the
//! same result in either order.

use std::io;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::history::History;
use super::{Fact, FileHistory, Observations};
use crate::sys::clock;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct SharedFile {
    born: Option<Timestamp>,
    created: Option<Timestamp>,
    moved: Option<Timestamp>,
    read: Option<Timestamp>,
    crashed: Option<Timestamp>,
    programs: Vec<String>,
}

impl History {
    /// As JSON. `None` if this host knows nothing of it.
    pub fn export(&self, fact: Fact) -> Option<String> {
        let json = match fact {
            Fact::File(ino) => {
                let FileHistory { born, created, moved, read, crashed, .. } =
                    self.files.get(ino)?;
                let programs = self.crashed_programs(ino);
                serde_json::to_string(&SharedFile { born, created, moved, read, crashed, programs })
            }
            Fact::Sighting(key) => serde_json::to_string(&self.sighted(key)?),
            Fact::Moved(ino) => serde_json::to_string(&self.moved_aside.get(ino)?),
            Fact::Writers(ino) => serde_json::to_string(&self.writers.table.get(ino)?),
            Fact::Open(_) => return None,
        };
        json.ok()
    }

    /// The facts about inodes. Sightings do no harm if they stay, and some are this host's alone.
    pub fn inode_facts(&self) -> Vec<Fact> {
        let files = self.files.entries().into_iter().map(|(ino, _)| Fact::File(ino));
        let moved = self.moved_aside.all().into_iter().map(|(ino, _)| Fact::Moved(ino));
        let writers = self.writers.table.entries().into_iter().map(|(ino, _)| Fact::Writers(ino));
        files.chain(moved).chain(writers).collect()
    }

    /// For an etcd that has none of it yet.
    pub fn share_all(&self) {
        let sightings = self.sightings.entries().into_iter().map(|(key, _)| Fact::Sighting(key));
        sightings.chain(self.inode_facts()).for_each(|fact| self.unshared.add(fact));
    }

    /// Goes by what merging can add, and not by the text, which another release may spell otherwise.
    fn knows_more(&self, fact: Fact, json: &str) -> serde_json::Result<bool> {
        Ok(match fact {
            Fact::File(ino) => {
                let (ours, theirs) =
                    (self.files.get(ino), serde_json::from_str::<SharedFile>(json)?);
                let theirs =
                    [theirs.born, theirs.created, theirs.moved, theirs.read, theirs.crashed];
                let ours = ours.map(|it| [it.born, it.created, it.moved, it.read, it.crashed]);
                ours.into_iter().flatten().zip(theirs).any(|(ours, theirs)| ours > theirs)
            }
            Fact::Sighting(key) => self.sighted(key) > Some(serde_json::from_str(json)?),
            Fact::Writers(ino) => self.writers.has_more(ino, &serde_json::from_str(json)?),
            Fact::Moved(_) | Fact::Open(_) => false,
        })
    }

    /// Returns whether it has a crash that is news.
    fn merge_file(&self, ino: u64, theirs: SharedFile) -> io::Result<bool> {
        let is_new_crash = self.files.update(ino, |slot| {
            let births = slot.as_ref().and_then(|ours| ours.born.zip(theirs.born));
            if births.is_some_and(|(ours, theirs)| ours > theirs) {
                return false;
            }
            slot.take_if(|_| births.is_some_and(|(ours, theirs)| ours < theirs));
            let ours = slot.get_or_insert_default();
            let (before, created) = (ours.crashed, ours.created.max(theirs.created));
            // Without birth times, this is all that tells a file from the last with its number.
            let latest = |a: Option<Timestamp>, b| a.max(b).filter(|it| Some(*it) >= created);
            (ours.born, ours.created) = (ours.born.or(theirs.born), created);
            (ours.moved, ours.read) =
                (latest(ours.moved, theirs.moved), latest(ours.read, theirs.read));
            ours.crashed = latest(ours.crashed, theirs.crashed);
            if ours.crashed > before {
                ours.openers.clear();
            }
            ours.crashed > before
        })?;
        if is_new_crash {
            self.crashed_programs.insert(ino, theirs.programs)?;
        }
        Ok(is_new_crash)
    }
}

impl Observations {
    /// Takes in what a host has published, or with `None` withdrawn.
    pub fn import(&self, fact: Fact, json: Option<&str>) -> io::Result<()> {
        let history = &self.history;
        let ours = history.export(fact);
        // A removal and a value do not merge, so this host's own change stands.
        if ours.as_deref() == json
            || (history.unshared.has(fact) && (ours.is_none() || json.is_none()))
        {
            return Ok(());
        }
        match (fact, json) {
            (Fact::File(ino), Some(json)) => {
                if history.merge_file(ino, serde_json::from_str(json)?)? {
                    self.holders.elsewhere.news.lock().push((ino, clock::now()));
                }
            }
            (Fact::File(ino), None) => {
                history.files.remove(ino);
                history.crashed_programs.remove(ino);
            }
            (Fact::Sighting(key), Some(json)) => {
                history.sight_unsaved(key, serde_json::from_str(json)?)
            }
            (Fact::Sighting(key), None) => drop(history.sightings.remove(key)),
            (Fact::Moved(_), Some(_)) if history.unshared.has(fact) => {}
            (Fact::Moved(ino), json) => {
                history.moved_aside.set(ino, json.map(serde_json::from_str).transpose()?)?
            }
            (Fact::Writers(ino), Some(json)) => {
                history.writers.merge(ino, serde_json::from_str(json)?)?
            }
            (Fact::Writers(ino), None) => drop(history.writers.table.remove(ino)),
            (Fact::Open(_), _) => {}
        }
        history.mark_changed();
        // Two hosts have changed it at once, and the later has overwritten the other in etcd.
        if json.map(|json| history.knows_more(fact, json)).transpose()? == Some(true) {
            history.unshared.add(fact);
        }
        Ok(())
    }
}
