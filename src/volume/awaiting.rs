//! Holding an incident's alarm back. Its entries are unsafe all the while: only the paging waits.

use super::Volume;
use crate::engine::{Decision, Engine};
use crate::evidence::Awaited;
use crate::policy::Verdict;
use crate::quarantine::{Incident, Record};

/// Comes before the entry is made, so that no scrape counts that.
pub fn consider(volume: &Volume, engine: &Engine<'_>, decision: &Decision, incident: &Incident) {
    let (history, key) = (&volume.observed.history, Awaited::key(&incident.id));
    match (engine.awaited(decision, incident), history.awaited.get(key)) {
        (Some(new), Some(known)) if new.dir == known.dir => {}
        (Some(new), None) if !volume.quarantine.is_alarmed(&incident.id) => {
            let _ = history.awaited.update(key, |slot| *slot = slot.take().or(Some(new)));
            history.mark_changed();
        }
        // What is awaited would not explain all of it, and this call raises the alarm.
        (_, Some(_)) => drop(end(volume, key, Verdict::Unsafe)),
        (_, None) => {}
    }
}

/// Keeps an unsafe verdict for later, if its incident waits. Returns whether it does.
pub fn defer(volume: &Volume, incident: &Incident, record: &Record) -> bool {
    let add = |slot: &mut Option<Awaited>| {
        let awaited = slot.as_mut().filter(|awaited| !awaited.is_raised)?;
        record.leases.iter().for_each(|it| *awaited.verdicts.entry(it.clone()).or_default() += 1);
        awaited.record = awaited.record.take().or_else(|| serde_json::to_string(record).ok());
        Some(())
    };
    matches!(volume.observed.history.awaited.update(Awaited::key(&incident.id), add), Ok(Some(())))
}

/// Forgets an incident, and counts what was deferred as this verdict.
pub fn end(volume: &Volume, key: u64, verdict: Verdict) -> Option<Awaited> {
    let awaited = volume.observed.history.awaited.update(key, Option::take).ok()??;
    count(volume, &awaited, verdict);
    Some(awaited)
}

/// Ends the wait. Returns the record to announce, the first time.
pub fn raise(volume: &Volume, key: u64) -> Option<Record> {
    let raise = |slot: &mut Option<Awaited>| {
        let awaited = slot.as_mut().filter(|awaited| !awaited.is_raised)?;
        let before = awaited.clone();
        (awaited.is_raised, awaited.verdicts) = (true, Default::default());
        Some(before)
    };
    let awaited = volume.observed.history.awaited.update(key, raise).ok()??;
    count(volume, &awaited, Verdict::Unsafe);
    serde_json::from_str(&awaited.record?).ok()
}

fn count(volume: &Volume, awaited: &Awaited, verdict: Verdict) {
    for (rule, count) in &awaited.verdicts {
        volume.counts.add_for_rule(verdict, rule, false, *count);
    }
    volume.observed.history.mark_changed();
}
