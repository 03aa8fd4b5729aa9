//! The reader `postgres-archive`: which archived files a base backup needs.
//!
//! The server archives a `*.backup` file for each base backup. Its name is all the evidence.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use parking_lot::Mutex;

use super::super::control::{Control, HEAD_BYTES};
use super::super::names::{COMPRESSIONS, Segment, WalFile, uncompressed};
use super::contents::{self, Contents, SEARCH_DEPTH, find_dirs};
use super::{sweep, tip};
use crate::evidence::{Doubt, Evidence};
use crate::policy::units::age;
use crate::policy::{Finding, Op};
use crate::quarantine::{State, Tier};
use crate::readers::{Audit, Reader, Subject};
use crate::sys::{self, Dir};

#[derive(Default)]
pub struct Archive {
    /// Every `*.backup` that may have been deleted: the unsafe entries at the last search, and
    /// those asked about since. It spares each delete a search of the quarantine.
    suspects: Mutex<BTreeSet<PathBuf>>,
    /// Other hosts ask nothing of this reader. A search is due once they have made so many changes.
    next_search: AtomicU64,
}

impl Archive {
    /// Those of `dir` that are in quarantine, each with where its backup starts.
    fn deleted_in(
        &self,
        evidence: &Evidence<'_>,
        dir: &Path,
    ) -> Result<Vec<(Segment, PathBuf)>, Doubt> {
        let changes = evidence.quarantine.map_or(0, |it| it.inbox.changes.load(Acquire));
        if changes >= self.next_search.load(Acquire) {
            let is_backup = |path: &Path| start_of(sys::split(path).1).is_some();
            let lost = evidence.lost_below(Path::new(""), is_backup)?;
            self.suspects.lock().extend(lost);
            self.next_search.store(changes + 1, Release);
        }
        let suspects = self.suspects.lock();
        let here = suspects.iter().filter(|path| sys::split(path).0 == dir);
        Ok(here.filter_map(|path| Some((start_of(sys::split(path).1)?, path.clone()))).collect())
    }

    fn segment_need(
        &self,
        evidence: &Evidence<'_>,
        subject: &Subject<'_>,
        segment: Segment,
    ) -> Result<Finding, Doubt> {
        let dir = sys::split(subject.call.path).0;
        let (mut starts, mut doubt) = (starts_in(evidence, dir)?, None);
        for (start, path) in self.deleted_in(evidence, dir)? {
            // A cleaner takes files in any order, and retires no backup by taking this one first.
            let entries = evidence.versions(&path);
            if entries
                .iter()
                .any(|it| it.state.is_unexplained() && sweep::is_same(subject, &it.incident().who))
            {
                starts.insert(start);
            } else if segment.follows(start) {
                doubt = doubt.or(evidence.ensure_trusted(&path).err());
            }
        }
        if starts.iter().any(|&start| segment.follows(start)) {
            if sweep::retires_backups(subject) {
                starts = starts.pop_last().into_iter().collect();
            }
            sweep::clone_start(subject).map(|own| starts.remove(&own));
        }
        match starts.into_iter().find(|&start| segment.follows(start)) {
            Some(start) => Ok(Finding::yes(format!("a base backup starts at {start}"))),
            None => doubt
                .map_or(Ok(Finding::no("no base backup that is kept starts at or before it")), Err),
        }
    }

    /// Deleting this file is how a backup is retired, which is routine for all but the last.
    fn backup_need(
        &self,
        evidence: &Evidence<'_>,
        path: &Path,
        start: Segment,
    ) -> Result<Finding, Doubt> {
        let dir = sys::split(path).0;
        self.suspects.lock().insert(path.to_owned());
        let deleted = self.deleted_in(evidence, dir)?.into_iter();
        let lost = deleted.filter(|(_, path)| evidence.ensure_trusted(path).is_err());
        let mut starts = starts_in(evidence, dir)?.into_iter().chain(lost.map(|(start, _)| start));
        Ok(match starts.find(|other| *other != start && other.follows(start)) {
            Some(later) => Finding::no(format!("a later base backup starts at {later}")),
            None => Finding::yes("it records the newest base backup"),
        })
    }
}

impl Reader for Archive {
    fn need(&self, evidence: &Evidence<'_>, subject: &Subject<'_>) -> Result<Finding, Doubt> {
        let path = subject.call.path;
        let finding = match sys::split(path).1.to_str().and_then(WalFile::parse_archived) {
            Some(WalFile::Segment(segment)) => self.segment_need(evidence, subject, segment),
            Some(WalFile::History(_)) => Ok(Finding::yes("it says where a timeline began")),
            Some(WalFile::Backup(start)) => self.backup_need(evidence, path, start),
            Some(WalFile::Partial(segment)) => return tip::need(evidence, subject, segment),
            None => return Ok(Finding::no("no restore asks for this name")),
        };
        match finding {
            Ok(finding) if !finding.holds.is_live() => Ok(finding),
            _ if subject.call.op == Op::Unlink && has_twin(evidence, path) => {
                Ok(Finding::no("it is here under another compression too"))
            }
            finding => finding,
        }
    }

    /// `archive_command` looks for a name too, to make sure that it is free.
    fn serves(&self, evidence: &Evidence<'_>, subject: &Subject<'_>) -> Option<bool> {
        let (entry, name) = (subject.entry?, sys::split(subject.call.path).1.to_str()?);
        let Some(recovering_for) = sweep::recovering_for(subject) else { return Some(false) };
        // Removing a short copy is how a jammed archiver is freed.
        let is_short = Segment::parse(name).is_some() && !entry.size.is_power_of_two();
        let went_meanwhile = entry.state.is_unexplained()
            && age(subject.call.now, entry.cause.time) < recovering_for;
        let is_wanted = match entry.tier() {
            // A cleaner goes on during a restore. An operator deletes between two attempts.
            Tier::Unsafe => entry.state != State::DeletedAgain || went_meanwhile,
            Tier::Routine => went_meanwhile && contents::segment_of(name).is_some(),
        };
        Some(is_wanted && !is_short && entry.size > 0 && !has_twin(evidence, entry.path()))
    }

    fn audit(&self, evidence: &Evidence<'_>, audit: &mut Audit) {
        let has_backups =
            |dir: &Path| starts_in(evidence, dir).is_ok_and(|starts| !starts.is_empty());
        let archives = find_dirs(evidence.root, SEARCH_DEPTH, has_backups);
        contents::audit_own(evidence, archives, |dir| read(evidence.root, dir), audit);
    }
}

/// Whether the archive has the segment. One that is not compressed must be whole, and this cluster's.
pub fn has(dir: &Dir, segment: Segment, control: &Control) -> bool {
    let is_there = |extension: &str| {
        let name = format!("{segment}{extension}");
        let (size, head) = (dir.stat(&name).ok()?.size, dir.read(&name, HEAD_BYTES).ok()?);
        // Some commands compress, and keep the name.
        let is_compressed = !extension.is_empty() || is_compressed(&head);
        Some(match is_compressed {
            true => size > 0,
            false => size == u64::from(control.segment_size) && control.has_written(segment, &head),
        })
    };
    COMPRESSIONS.into_iter().any(|extension| is_there(extension) == Some(true))
}

/// By the magic numbers of gzip, bzip2, xz, LZ4 and Zstandard.
fn is_compressed(head: &[u8]) -> bool {
    let magic: [&[u8]; 5] =
        [b"\x1f\x8b", b"BZh", b"\xfd7zXZ", b"\x04\x22\x4d\x18", b"\x28\xb5\x2f\xfd"];
    magic.iter().any(|magic| head.starts_with(magic))
}

pub fn read(root: &Dir, dir: &Path) -> Result<Contents, Doubt> {
    let names = contents::names(root, dir)?;
    let segments: BTreeSet<_> =
        names.iter().filter_map(|name| contents::segment_of(name)).collect();
    // A cleaner leaves the `*.backup` files of the backups whose segments it has taken.
    let oldest = names.iter().filter_map(|name| start_of(name.as_ref())).min();
    let start = oldest.map(|start| segments.first().map_or(start, |first| start.max(*first)));
    Ok(Contents { segments, start, ..Contents::default() })
}

fn has_twin(evidence: &Evidence<'_>, path: &Path) -> bool {
    let plain = uncompressed(sys::split(path).1.to_str().unwrap_or_default());
    let twins = COMPRESSIONS.map(|extension| path.with_file_name(format!("{plain}{extension}")));
    twins
        .iter()
        .any(|twin| twin != path && evidence.root.stat(twin).is_ok_and(|stat| stat.size > 0))
}

fn starts_in(evidence: &Evidence<'_>, dir: &Path) -> Result<BTreeSet<Segment>, Doubt> {
    Ok(evidence.names_with(dir, ".backup")?.iter().filter_map(|name| start_of(name)).collect())
}

fn start_of(name: &OsStr) -> Option<Segment> {
    match WalFile::parse_archived(name.to_str()?)? {
        WalFile::Backup(start) => Some(start),
        _ => None,
    }
}
