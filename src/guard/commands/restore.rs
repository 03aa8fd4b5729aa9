//! `restore`.

use std::io;
use std::sync::Arc;

use super::{Answer, Outcome, Selection};
use crate::backing;
use crate::error::{Cannot, Result};
use crate::guard::Guard;
use crate::policy::Op;
use crate::quarantine::{Entry, Event, Obstacle, Record, Restorer, Tier};
use crate::sys::ErrorExt;
use crate::text::inert;

impl Guard {
    pub(super) fn restore(
        &self,
        asker: u32,
        selection: &Selection,
        replace: bool,
        dry_run: bool,
        answer: &mut Answer<'_>,
    ) -> Result<()> {
        let entries = self.select_by_path(selection)?;
        answer.total(entries.len())?;
        let mut restorer = Restorer::new(&self.store, &self.backing.root, asker);
        let mut replaced_cached =
            replace && !dry_run && self.set_aside_usurpers(&mut restorer, &entries)?;
        let delivered = entries.chunk_by(|a, b| a.path() == b.path()).try_for_each(|versions| {
            let Some(chosen) = best_version(versions) else { return Ok(()) };
            let occupant =
                if replace || dry_run { restorer.check(chosen, replace) } else { Ok(None) };
            let result = occupant.and_then(|occupant| {
                if dry_run {
                    return Ok(());
                }
                replaced_cached |=
                    occupant.is_some_and(|stat| self.backing.knows(self.backing.node_of(stat.ino)));
                self.restore_one(&mut restorer, chosen, replace, |record| record)
            });
            answer.item(Outcome::new(self.view(chosen), result))?;
            versions.iter().filter(|other| other.id != chosen.id).try_for_each(|other| {
                let skipped = Some(format!(
                    "another version was chosen; for this one, use --id {}",
                    other.id
                ));
                answer.item(Outcome { entry: self.view(other), error: None, skipped })
            })
        });
        self.finish_restore(&restorer).cannot("sync the restored files")?;
        // The kernel may still lead that name to the old file. Telling it takes the directory's
        // lock, and a worker that is killed while waiting for that would never finish dying.
        if replaced_cached {
            std::thread::sleep(backing::CACHE_TIME + backing::CACHE_TIME / 20);
        }
        delivered
    }

    pub(super) fn choose(&self, selection: &Selection, answer: &mut Answer<'_>) -> Result<()> {
        let entries = self.select_by_path(selection)?;
        let mut chosen = entries.chunk_by(|a, b| a.path() == b.path()).filter_map(best_version);
        chosen.try_for_each(|entry| answer.item(self.view(entry)))
    }

    /// Parents first, and the versions of one path from oldest to newest.
    fn select_by_path(&self, selection: &Selection) -> Result<Vec<Arc<Entry>>> {
        // A parent directory may be in either tier, whatever is selected.
        self.store.await_scan(Tier::Routine).map_err(crate::error::Error::Failed)?;
        let mut entries = self.select(selection)?;
        entries.sort_by(|a, b| a.path().as_os_str().cmp(b.path().as_os_str()));
        Ok(entries)
    }

    /// Puts one entry back. `reword` may add to each record for the journal.
    pub(in crate::guard) fn restore_one(
        &self,
        restorer: &mut Restorer<'_>,
        entry: &Arc<Entry>,
        replace: bool,
        reword: impl Fn(Record) -> Record,
    ) -> std::result::Result<(), Obstacle> {
        let door = self.door.write();
        let result = self.at_any_cost(|| match restorer.restore(entry, replace) {
            Err(Obstacle::Io(error)) if error.is_full() => Err(error),
            result => Ok(result),
        });
        self.note_displaced(restorer);
        for path in entry
            .path()
            .ancestors()
            .filter(|path| path.file_name().is_some() && !self.listings.is_empty())
        {
            if self.backing.root.stat(path).is_ok() {
                self.listings.note_present(path);
            }
        }
        drop(door);
        for restored in restorer.restored.drain(..) {
            self.invalidate(restored.ino);
            self.store.journal.add(&reword(Record::about(Event::Restore, &restored)));
        }
        result?
    }

    /// Clears away what the daemon made for want of these entries. True if there was anything.
    fn set_aside_usurpers(
        &self,
        restorer: &mut Restorer<'_>,
        entries: &[Arc<Entry>],
    ) -> Result<bool> {
        let (rules, mut any) = (self.rules(), false);
        for entry in entries {
            for path in rules.readers.usurpers(&self.evidence(), entry) {
                let _door = self.door.write();
                self.at_any_cost(|| restorer.set_aside(entry, &path))
                    .cannot(format_args!("move {} out of the way", inert(&path)))?;
                self.listings.note(&path, false);
                self.note_displaced(restorer);
                any = true;
            }
        }
        Ok(any)
    }

    fn note_displaced(&self, restorer: &mut Restorer<'_>) {
        for displaced in restorer.displaced.drain(..) {
            let _ = self.backing.moved(displaced.ino, displaced.is_dir, None);
            self.invalidate(displaced.ino);
            self.store.journal.add(&Record {
                op: Some(Op::Displace),
                meant: true,
                ..Record::about(Event::Delete, &displaced)
            });
        }
    }

    pub(in crate::guard) fn finish_restore(&self, restorer: &Restorer<'_>) -> io::Result<()> {
        let finished = restorer.finish();
        let changed = restorer.changed_dirs().filter_map(|path| self.backing.root.stat(path).ok());
        changed.for_each(|stat| self.invalidate(stat.ino));
        self.store.reconsider();
        finished
    }
}

/// The state from before the latest incident: its first version, unsafe ones before routine.
fn best_version(versions: &[Arc<Entry>]) -> Option<&Arc<Entry>> {
    let latest = versions.iter().max_by_key(|entry| entry.tier == Tier::Unsafe)?;
    versions
        .iter()
        .find(|entry| entry.tier == latest.tier && entry.incident().id == latest.incident().id)
}
