//! The reader `postgres-archive`: which archived files a base backup needs.
//!
//! The server archives a `*.backup` file for each base backup. Its name is all the evidence.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

use super::names::{Segment, WalFile};
use crate::lease::readers::{Reader, Subject};
use crate::lease::{Doubt, Evidence};
use crate::policy::Finding;
use crate::sys;

const COMPRESSIONS: [&str; 5] = [".gz", ".bz2", ".xz", ".lz4", ".zst"];

#[derive(Default)]
pub struct Archive {
    /// Every `*.backup` that may have been deleted unsafely: those in quarantine at the first
    /// question, and those asked about since. It spares each delete a search of the quarantine.
    suspects: Mutex<Option<BTreeSet<PathBuf>>>,
}

impl Archive {
    fn suspects(
        &self,
        evidence: &Evidence<'_>,
    ) -> Result<MappedMutexGuard<'_, BTreeSet<PathBuf>>, Doubt> {
        let mut suspects = self.suspects.lock();
        if suspects.is_none() {
            let is_backup = |path: &Path| start_of(sys::split(path).1).is_some();
            *suspects = Some(evidence.lost_below(Path::new(""), is_backup)?.into_iter().collect());
        }
        Ok(MutexGuard::map(suspects, Option::get_or_insert_default))
    }

    fn segment_need(
        &self,
        evidence: &Evidence<'_>,
        dir: &Path,
        segment: Segment,
        compression: &str,
    ) -> Result<Finding, Doubt> {
        let starts = starts_in(evidence, dir, compression)?;
        if let Some(start) = starts.into_iter().find(|&start| segment.follows(start)) {
            return Ok(Finding::yes(format!("a base backup starts at {start}")));
        }
        for suspect in self.suspects(evidence)?.iter() {
            let (its_dir, name) = sys::split(suspect);
            if its_dir == dir && start_of(name).is_some_and(|start| segment.follows(start)) {
                evidence.vouch(suspect)?;
            }
        }
        Ok(Finding::no("no *.backup file here starts at or before it"))
    }
}

impl Reader for Archive {
    fn need(&self, evidence: &Evidence<'_>, subject: &Subject<'_>) -> Result<Finding, Doubt> {
        let (dir, name) = sys::split(subject.path);
        match parse(name) {
            Some((WalFile::Segment(segment), compression)) => {
                self.segment_need(evidence, dir, segment, compression)
            }
            Some((WalFile::History, _)) => Ok(Finding::yes("it says where a timeline began")),
            // Deleting this file is how a backup is retired, which is routine for all but the last.
            Some((WalFile::Backup(start), compression)) => {
                self.suspects(evidence)?.insert(subject.path.to_owned());
                let is_later = |other: &Segment| *other != start && other.follows(start);
                Ok(match starts_in(evidence, dir, compression)?.into_iter().find(is_later) {
                    Some(later) => Finding::no(format!("a later base backup starts at {later}")),
                    None => Finding::yes("it records the newest base backup"),
                })
            }
            Some((WalFile::Partial, _)) | None => Ok(Finding::no("no restore asks for this name")),
        }
    }
}

/// Where the backups in `dir` start. An `archive_command` compresses them as it does segments.
fn starts_in(
    evidence: &Evidence<'_>,
    dir: &Path,
    compression: &str,
) -> Result<Vec<Segment>, Doubt> {
    let mut starts = Vec::new();
    for extension in BTreeSet::from(["", compression]) {
        let names = evidence.names(dir, format!(".backup{extension}"))?;
        starts.extend(names.iter().filter_map(|name| start_of(name)));
    }
    Ok(starts)
}

fn start_of(name: &OsStr) -> Option<Segment> {
    match parse(name)? {
        (WalFile::Backup(start), _) => Some(start),
        _ => None,
    }
}

/// What a file is, and the extension that its compression added.
fn parse(name: &OsStr) -> Option<(WalFile, &'static str)> {
    let name = name.to_str()?;
    let compression = COMPRESSIONS.into_iter().find(|end| name.ends_with(end)).unwrap_or_default();
    Some((WalFile::parse(name.strip_suffix(compression)?)?, compression))
}
