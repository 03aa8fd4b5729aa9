//! `[start] move_back`: healing a directory that was moved aside.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use rustix::fs::RenameFlags;

use super::reclaim::Need;
use super::{Counter, Volume, observe, transaction};
use crate::backing::{CACHE_TIME, Name};
use crate::quarantine::{Event, Record, Who};
use crate::readers::FOREIGN_FILES;
use crate::sys::{self, Stat};
use crate::text::escaped;

/// Returns each directory's old path, as escaped text, with why it stays away if it does.
pub fn all(volume: &Volume, who: &Who) -> Vec<(String, Result<(), String>)> {
    let (engine, history) = (volume.engine(), &volume.observed.history);
    let wanted = &engine.rules.policy.start.move_back;
    let files = if wanted.is_empty() { Vec::new() } else { engine.missing_files() };
    let mut dirs: BTreeMap<_, _> = files.iter().map(|file| (file.way_back(), file)).collect();
    dirs.retain(|(was, _), _| wanted.iter().any(|pattern| pattern.matches(was)));
    let heal = |((was, now), file): ((&Path, &Path), &crate::evidence::MovedFile)| {
        let outcome = match history.healed(was).is_some_and(|then| file.born <= Some(then)) {
            true => Err("it was moved again after it was healed".into()),
            false if history.has_foreign_files() => Err(FOREIGN_FILES.into()),
            false => rename(volume, now, was)
                .map_err(|error| format!("it cannot be moved back: {error}")),
        };
        let (old, new) = (escaped(was).to_string(), escaped(now));
        match &outcome {
            Ok(()) => {
                let note = format!("moved {new} back to {old} for `{}`", escaped(&who.command));
                log::info!("{note}");
                history.note_healed(was, engine.now);
                volume.counts.add(Counter::Healed, 1);
                volume.quarantine.journal.add(&Record::note(Event::Heal, note));
            }
            Err(why) => log::warn!("{old} stays at {new}, because {why}"),
        }
        (old, outcome)
    };
    dirs.into_iter().map(heal).collect()
}

/// An empty directory gives way, and anything else makes this fail.
fn rename(volume: &Volume, from: &Path, to: &Path) -> io::Result<()> {
    let (backing, (source, old_name), (target, name)) =
        (&volume.backing, sys::split(from), sys::split(to));
    let (source, dir) = (backing.root.subdir(source)?, backing.root.subdir(target)?);
    let at = Name { parent: backing.node_of(Stat::of(&dir)?.ino), dir, name };
    let (stat, replaced) = (source.stat(old_name)?, at.dir.find(name)?);
    transaction::run(volume, |tx| {
        let rename = || {
            source.rename(old_name, &at.dir, name, RenameFlags::empty())?;
            replaced.inspect(|it| observe::deleted(volume, it, false));
            backing.moved(stat.ino, true, Some(&at))
        };
        tx.commit_exclusively(Need::Reserve, || true, rename)?;
        observe::renamed(volume, &tx.engine, &[(&stat, from, to)]);
        observe::name_gone(volume, &tx.engine, from, false);
        io::Result::Ok(())
    })?;
    source.sync().and(at.dir.sync())?;
    volume.outwait_absences();
    // The kernel may still lead the name to the empty directory.
    if replaced.is_some() && volume.is_mounted() {
        std::thread::sleep(CACHE_TIME + CACHE_TIME / 20);
    }
    Ok(())
}
