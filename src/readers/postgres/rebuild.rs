//! Telling the rebuild of a cluster from its loss. Both begin with the same deletes.

use std::path::Path;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;

use super::clusters::{Clusters, wal_dir_of};
use super::data_dir::{CONTROL, DataDir, LABEL, OLD_LABEL};
use super::names::{Segment, WalFile};
use crate::evidence::Evidence;
use crate::policy::ReaderSettings;
use crate::policy::units::parse_duration;
use crate::readers::{PossibleRebuild, Rebuild, Subject};
use crate::sys;

const PATIENCE: Duration = Duration::from_secs(15 * 60);
const STANDBY_SIGNAL: &str = "standby.signal";
/// pgBackRest keeps this in the data directory while it restores.
const RESTORE_MANIFEST: &str = "backup.manifest";

pub struct Rebuilds {
    patience: Duration,
    /// If a cluster outside DIR was last seen as a standby: its newest timeline then. A wipe can
    /// take its `pg_control` before the guard hears of anything.
    standby_on: Mutex<Option<u32>>,
}

impl Rebuilds {
    pub fn new(settings: &ReaderSettings) -> Result<Self, String> {
        let patience = settings.get("rebuild_within").map(|text| parse_duration(text)).transpose();
        let patience =
            patience.map_err(|why| format!("`rebuild_within` under [reader.postgres]: {why}"))?;
        Ok(Self { patience: patience.unwrap_or(PATIENCE), standby_on: Mutex::default() })
    }

    pub fn note_role(&self, clusters: &Clusters, evidence: &Evidence<'_>) {
        let Ok(data_dir) = clusters.data_dir(evidence, Path::new("")) else { return };
        let newest = newest_timeline(evidence);
        if let Some(is_standby) = is_standby(&data_dir) {
            *self.standby_on.lock() = is_standby.then_some(newest);
        }
    }

    /// A standby's WAL is on its primary too. A primary is rebuilt only by a rewind, before which
    /// Patroni clears the archiver's list, or by a restore over it.
    pub fn possible_rebuild(
        &self,
        clusters: &Clusters,
        evidence: &Evidence<'_>,
        subject: &Subject<'_>,
    ) -> Option<PossibleRebuild> {
        let (path, deleter, wal) =
            (subject.call.path, subject.deleter, wal_dir_of(subject.call.path));
        let was_standby = || {
            // A promotion makes a new timeline.
            let timeline = self.standby_on.lock().filter(|_| wal.parent().is_none());
            timeline.is_some_and(|timeline| timeline >= newest_timeline(evidence))
        };
        let data_dir = clusters.data_dir(evidence, &wal).ok();
        let may_be = path.extension().is_some_and(|extension| extension == "ready")
            || deleter.program().is_some_and(|program| program == "pgbackrest")
            || data_dir.as_ref().and_then(is_standby).unwrap_or_else(was_standby);
        let is_server = deleter.program().is_some_and(|program| program == "postgres");
        (may_be && !is_server && !self.patience.is_zero())
            .then(|| PossibleRebuild { dir: sys::split(&wal).0.into(), patience: self.patience })
    }

    pub fn progress(
        clusters: &Clusters,
        evidence: &Evidence<'_>,
        path: &Path,
        then: Timestamp,
    ) -> Option<Rebuild> {
        let wal = wal_dir_of(path);
        let Ok(data_dir) = clusters.data_dir(evidence, &wal) else { return Some(Rebuild::Wiped) };
        // A restore gives files their old times, but cannot give them an old birth.
        let is_new = |name: &&str| {
            data_dir
                .stat(name)
                .is_some_and(|stat| stat.born().max(Some(stat.modified())) > Some(then))
        };
        let is_copied = || {
            data_dir.stat(CONTROL).is_some_and(|stat| stat.born() > Some(then))
                && data_dir.stat(STANDBY_SIGNAL).is_some()
        };
        let sign = [LABEL, OLD_LABEL, RESTORE_MANIFEST].into_iter().find(is_new);
        if let Some(name) = sign.or_else(|| is_copied().then_some(CONTROL)) {
            // Every tool writes `pg_control` last.
            return Some(match data_dir.stat(CONTROL) {
                Some(_) => Rebuild::Done(format!("the cluster has a new {name}")),
                None => Rebuild::Copying,
            });
        }
        let names = evidence.names(&wal, "").ok()?;
        let has_wal = names.iter().any(|name| name.to_str().and_then(Segment::parse).is_some());
        (!has_wal).then_some(Rebuild::Wiped)
    }
}

/// `None` if nothing is left to say.
fn is_standby(data_dir: &DataDir<'_>) -> Option<bool> {
    let has = |name| data_dir.stat(name).is_some();
    match data_dir.last_control() {
        // The signal alone is only a wish: an old primary that has it may have commits of its own.
        Some(control) => Some(control.is_standby || (has(STANDBY_SIGNAL) && has(LABEL))),
        None => has(STANDBY_SIGNAL).then_some(true),
    }
}

/// By the histories at the top of DIR, and those that have been deleted from there.
fn newest_timeline(evidence: &Evidence<'_>) -> u32 {
    let timeline = |name: &Path| match WalFile::parse(name.to_str()?)? {
        WalFile::History(timeline) => Some(timeline),
        _ => None,
    };
    let names = evidence.names(Path::new(""), ".history").unwrap_or_default();
    let live = names.iter().filter_map(|name| timeline(name.as_ref())).max().unwrap_or(1);
    let is_lost = |next: &u32| {
        let name = format!("{next:08X}.history");
        evidence.quarantine.is_some_and(|it| it.has_unsafe_at(name.as_ref()))
    };
    live.checked_add(1).filter(is_lost).unwrap_or(live)
}
