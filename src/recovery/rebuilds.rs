//! Following up the incidents whose alarms wait, such as wipes that may be rebuilds. Each is
//! settled, or gets its alarm.

use std::collections::BTreeMap;
use std::io;

use super::settler;
use crate::engine::RebuildStatus;
use crate::evidence::{Awaited, MovedFile};
use crate::policy::Verdict;
use crate::quarantine::{Event, Record, Tier};
use crate::sys;
use crate::text::{self, escaped, shell_word};
use crate::volume::{Volume, awaiting, reclaim};

const NO_REBUILD: &str = "no rebuild has followed";

pub fn review(volume: &Volume) -> io::Result<()> {
    let (engine, quarantine) = (volume.engine(), &volume.quarantine);
    let all = volume.observed.history.awaited.entries();
    if all.is_empty() || !quarantine.scanned.is_over() {
        return Ok(());
    }
    for (key, awaited) in all {
        let is_over = || {
            !quarantine.is_alarmed(&awaited.incident)
                && volume.incidents.recent(&awaited.incident).is_none()
        };
        // A heal mends the loss, and someone must still hear of its cause.
        let is_healed = || {
            let home = volume.backing.root.stat(&awaited.home);
            !awaited.is_raised
                && home.is_ok_and(|it| it.born().is_some_and(|born| born <= awaited.since))
        };
        if awaited.is_for_reader() {
            let has_left =
                || awaited.record.is_some() && !quarantine.may_have_any_at(&awaited.home);
            if !awaited.is_raised && (is_needed(volume, &awaited)? || (has_left() && is_healed())) {
                raise(volume, key, "the daemon may need files of");
            }
        } else {
            match engine.rebuild_status(&awaited) {
                RebuildStatus::Rebuilt(sign) => settle(volume, &awaited, &sign)?,
                RebuildStatus::NoRebuild => raise(volume, key, NO_REBUILD),
                RebuildStatus::Waiting if is_healed() => continue,
                RebuildStatus::Waiting => {}
            }
        }
        if is_over() {
            awaiting::end(volume, key, Verdict::Routine);
        }
    }
    Ok(())
}

/// Has the readers judge the incident's entries with no haste. Returns whether some stay unsafe.
fn is_needed(volume: &Volume, awaited: &Awaited) -> io::Result<bool> {
    // A call that is under way has yet to hand in the record to announce.
    let mut entries =
        awaited.record.as_ref().map_or(Vec::new(), |_| volume.quarantine.entries(Tier::Unsafe));
    entries.retain(|entry| *entry.incident().id == *awaited.incident);
    // While one is unsafe, it can be a reason to doubt another.
    loop {
        let before = entries.len();
        entries.iter().try_for_each(|entry| settler::settle(volume, entry))?;
        entries.retain(|entry| volume.quarantine.is_current(entry));
        if entries.len() == before {
            return Ok(before > 0);
        }
    }
}

/// For a daemon that starts with files missing, and with no sign of a rebuild.
pub fn give_up(volume: &Volume) {
    for (key, awaited) in volume.observed.history.awaited.entries() {
        if volume.quarantine.is_alarmed(&awaited.incident) {
            let why = if awaited.is_for_reader() { "the daemon starts after" } else { NO_REBUILD };
            raise(volume, key, why);
        }
    }
}

/// How many unsafe entries have raised no alarm yet.
pub fn awaited_entries(volume: &Volume) -> u64 {
    let all = volume.observed.history.awaited.entries();
    let waiting = all.iter().filter(|(_, awaited)| !awaited.is_raised);
    waiting.map(|(_, awaited)| volume.quarantine.count_unsafe(&awaited.incident)).sum()
}

fn raise(volume: &Volume, key: u64, why: &str) {
    let Some(record) = awaiting::raise(volume, key) else { return };
    let (incident, dir) =
        (record.incident.as_deref().unwrap_or_default(), shell_word(&volume.site.dir));
    log::warn!("{why} the unsafe incident {incident}; run `walguard check {dir}`");
    volume.alarm(&record);
}

fn settle(volume: &Volume, awaited: &Awaited, sign: &str) -> io::Result<()> {
    let (engine, quarantine, mut count) = (volume.engine(), &volume.quarantine, 0);
    if !quarantine.is_alarmed(&awaited.incident) {
        return Ok(());
    }
    for entry in quarantine.entries(Tier::Unsafe) {
        if *entry.incident().id == *awaited.incident
            && entry.folder.held_for.is_none()
            && !volume.restoring.contains(&entry.id)
            && !engine.is_taken(&entry)
        {
            count +=
                u64::from(sys::optional(reclaim::end_alarm(volume, &entry, Some(sign)))?.is_some());
        }
    }
    if count > 0 {
        quarantine.reconsider();
        log::info!(
            "incident {} was a rebuild: {sign}. The old WAL may hold commits that exist nowhere \
             else, so it is kept for keep_unsafe ({})",
            awaited.incident,
            text::count(count, "entry", "entries")
        );
    }
    Ok(())
}

/// A replica's directory that was moved aside for its rebuild needs its leases no more.
pub fn release_moved(volume: &Volume) {
    let engine = volume.engine();
    let (moved_aside, mut moves) = (&volume.observed.history.moved_aside, BTreeMap::new());
    for (ino, file) in moved_aside.all().into_iter().filter(|(_, file)| !file.rules.is_empty()) {
        let key = (file.time, file.dir.clone());
        moves.entry(key).or_insert_with(Vec::new).push((ino, file));
    }
    for ((_, dir), files) in moves {
        let signs: Option<Vec<_>> =
            files.iter().map(|(_, file)| engine.why_replaced(file)).collect();
        if let Some(sign) = signs.and_then(|mut signs| signs.pop()) {
            // Where they came from is kept, by which their later delete is known as a rebuild's.
            let released = |(ino, file)| (ino, MovedFile { rules: Vec::new(), ..file });
            let _ = moved_aside.add(files.into_iter().map(released).collect());
            let note = format!("{} was moved aside for a rebuild: {sign}", escaped(&dir));
            log::info!("{note}");
            volume.quarantine.journal.add(&Record::note(Event::Dismiss, note));
        }
    }
}
