//! Rebuilding the index from the folders.
//!
//! A worker serves while this runs, so that no start waits for a large quarantine. Unsafe entries
//! come first, since verdicts depend on them.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use rustc_hash::{FxHashMap, FxHashSet};

use super::journal::{ALARMS, ROUTINE};
use super::{Cause, Entry, EntryId, Event, Folder, Incident, Position, State, Store, Tier};
use crate::policy::Op;
use crate::sys::{self, Dir, Stat};
use crate::text::inert;

/// No incident lasts longer.
const LONGEST_INCIDENT: Duration = Duration::from_secs(61);

/// For each tier: `None` until it is scanned, and then why it could not be, if so.
#[derive(Default)]
pub(super) struct Progress {
    outcomes: Mutex<[Option<Result<(), String>>; 2]>,
    changed: Condvar,
}

/// What the journal remembers.
#[derive(Default)]
struct Recollection {
    causes: FxHashMap<EntryId, Cause>,
    incidents: FxHashMap<Arc<str>, Arc<Incident>>,
}

impl Store {
    /// Indexes these tiers. Given the guarded tree, it also tidies up after a crash.
    /// Returns false if something could not be read, in which case it may be run again.
    pub fn scan(&self, tiers: &[Tier], repair: Option<&Dir>) -> bool {
        let (mut recollection, mut is_whole) = (Recollection::default(), true);
        for &tier in tiers {
            let outcome = self.scan_tier(tier, &mut recollection, repair).map_err(|error| {
                format!("cannot read {}: {error}", inert(&self.home.path.join(tier.folder())))
            });
            is_whole &= outcome.is_ok();
            if is_whole && tier == Tier::Routine {
                self.state.lock().departed = None;
            }
            self.progress.outcomes.lock()[tier as usize] = Some(outcome);
            self.progress.changed.notify_all();
            self.reconsider();
        }
        is_whole
    }

    /// Waits until the index has the whole tier.
    pub fn await_scan(&self, tier: Tier) -> Result<(), String> {
        let mut outcomes = self.progress.outcomes.lock();
        self.progress
            .changed
            .wait_while(&mut outcomes, |outcomes| outcomes[tier as usize].is_none());
        outcomes[tier as usize].clone().unwrap_or(Ok(()))
    }

    /// Whether the tier's scan is over by the deadline.
    pub fn is_scanned_by(&self, tier: Tier, deadline: Instant) -> bool {
        let mut outcomes = self.progress.outcomes.lock();
        let waiting = |outcomes: &mut [Option<_>; 2]| outcomes[tier as usize].is_none();
        !self.progress.changed.wait_while_until(&mut outcomes, waiting, deadline).timed_out()
    }

    fn scan_tier(
        &self,
        tier: Tier,
        recollection: &mut Recollection,
        repair: Option<&Dir>,
    ) -> io::Result<()> {
        let listing = self.home.dir.subdir(tier.folder()).and_then(|dir| dir.list());
        let mut names = sys::optional(listing)?.unwrap_or_default();
        if names.is_empty() {
            return Ok(());
        }
        // A dismissed entry is routine, and its record is still among the alarms.
        let streams = if tier == Tier::Unsafe { &[ALARMS][..] } else { &[ALARMS, ROUTINE] };
        streams.iter().for_each(|&stream| self.recollect(stream, recollection));
        names.sort_unstable();
        let mut outcome = Ok(());
        for (name, is_dir) in names {
            let incident = |id: &str| {
                let known = recollection.incidents.get(id).cloned();
                known.or_else(|| Incident::from_id(id).map(Arc::new))
            };
            match name.to_str().filter(|_| is_dir).and_then(|name| Folder::parse(name, incident)) {
                Some(folder) => {
                    outcome = outcome.and(self.scan_folder(tier, &folder, recollection, repair))
                }
                None => log::warn!(
                    "ignoring {}/{}, which walguard did not make",
                    tier.folder(),
                    inert(&name)
                ),
            }
        }
        outcome
    }

    /// An unreadable journal costs only the details.
    fn recollect(&self, stream: usize, recollection: &mut Recollection) {
        let records = self.journal.read_stream(stream, &mut Position::default());
        for record in records.into_iter().flatten() {
            let (Event::Delete | Event::Dismiss, Some(op), Some(id)) =
                (record.event, record.op, record.id.as_deref().and_then(EntryId::parse))
            else {
                continue;
            };
            let mut cause =
                Cause { op, time: record.time, leases: record.leases.into(), meant: record.meant };
            match recollection.causes.get(&id) {
                Some(known) if known.time > cause.time => continue,
                Some(known) if record.event == Event::Dismiss => cause.time = known.time,
                _ => {}
            }
            recollection.causes.insert(id, cause);
            if let (Some(id), Some(who)) = (record.incident, record.who)
                && !recollection.incidents.contains_key(id.as_str())
                && let Some(incident) = Incident::from_id(&id)
            {
                recollection
                    .incidents
                    .insert(incident.id.clone(), Arc::new(Incident { who, ..incident }));
            }
        }
    }

    fn scan_folder(
        &self,
        tier: Tier,
        folder: &Folder,
        recollection: &Recollection,
        repair: Option<&Dir>,
    ) -> io::Result<()> {
        let Some(top) = sys::optional(self.home.dir.subdir(folder.path(tier)))? else {
            return Ok(());
        };
        let mut empty = FxHashSet::from_iter([PathBuf::new()]);
        top.walk(|dir, path, is_dir| {
            let (parent, name) = sys::split(path);
            empty.remove(parent);
            if is_dir && path.components().count() != folder.dirs_depth as usize {
                return Ok(empty.insert(path.to_owned()));
            }
            if let Some(stat) = dir.find(name)? {
                let entry = entry(tier, folder, path, &stat, recollection);
                let mut state = self.state.lock();
                let left =
                    state.departed.as_ref().is_some_and(|departed| departed.contains(&entry.id));
                if left || state.index.get(entry.id).is_some() {
                    return Ok(false);
                }
                if repair.is_some_and(|root| is_spare_link(&state, root, &entry, &stat))
                    && dir.unlink(name).is_ok()
                {
                    self.depart(&mut state, &entry);
                } else {
                    state.index.insert(Arc::new(entry));
                }
            }
            Ok(false)
        })?;
        for dir in empty.iter().filter(|_| repair.is_some()) {
            self.prune(&mut self.state.lock(), &folder.path(tier).join(dir));
        }
        Ok(())
    }
}

fn entry(
    tier: Tier,
    folder: &Folder,
    path: &Path,
    stat: &Stat,
    recollection: &Recollection,
) -> Entry {
    let id = EntryId::new(folder, path);
    let started = folder.incident.started;
    let ended = started.checked_add(LONGEST_INCIDENT).unwrap_or(started);
    let cause = recollection.causes.get(&id).cloned().unwrap_or_else(|| Cause {
        op: if stat.is_dir() { Op::Rmdir } else { Op::Unlink },
        time: stat.changed().clamp(started, ended),
        leases: Box::default(),
        meant: false,
    });
    Entry {
        id,
        tier,
        folder: folder.clone(),
        path: path.as_os_str().into(),
        is_dir: stat.is_dir(),
        // The rename that brought it into its tier set its ctime. A later change only keeps it longer.
        since: stat.changed().max(cause.time).as_microsecond(),
        cause,
        ino: stat.ino,
        size: if stat.is_dir() { 0 } else { stat.size },
        allocated: stat.allocated(),
    }
}

/// A replace links the old file here and then renames over it. After a crash in between, the link
/// is spare: the file is still in place, or the repeated call has saved it again.
fn is_spare_link(state: &State, root: &Dir, entry: &Entry, stat: &Stat) -> bool {
    let twin = |other: &Arc<Entry>| {
        (other.tier, other.path(), &other.incident().id)
            == (entry.tier, entry.path(), &entry.incident().id)
    };
    stat.nlink > 1
        && !entry.is_dir
        && (root.stat(entry.path()).is_ok_and(|live| live.ino == stat.ino)
            || state.index.of_inode(stat.ino).any(twin))
}
