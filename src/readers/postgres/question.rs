//! Whether the server needs one file of its `pg_wal`.

use std::path::{Path, PathBuf};

use super::archives::Destination;
use super::clusters::{Clusters, ensure_same_cluster};
use super::control::{Control, HEAD_BYTES};
use super::data_dir::DataDir;
use super::names::{Segment, WalFile};
use super::slots;
use super::timeline::History;
use crate::evidence::{Doubt, Evidence};
use crate::policy::{Finding, Op, Truth};
use crate::quarantine::Entry;
use crate::readers::Subject;
use crate::sys;

pub const STATUS: &str = "archive_status";
/// Where `restore_command` puts a file, before the server gives it its name.
const FETCHED_SEGMENT: &str = "RECOVERYXLOG";
const FETCHED_HISTORY: &str = "RECOVERYHISTORY";
const MAX_HISTORY_BYTES: u64 = 1 << 20;

/// One call, and the directory of WAL that it is in.
pub struct Question<'a> {
    pub evidence: &'a Evidence<'a>,
    pub subject: &'a Subject<'a>,
    pub wal: &'a Path,
    pub clusters: &'a Clusters,
    pub archive: Option<&'a Destination>,
}

impl Question<'_> {
    pub fn data_dir(&self) -> Result<DataDir<'_>, Doubt> {
        self.clusters.data_dir(self.evidence, self.wal)
    }

    pub fn segment_need(&self, segment: Segment) -> Result<Finding, Doubt> {
        let (Subject { call, deleter, .. }, data_dir) = (self.subject, self.data_dir()?);
        let control = match data_dir.control() {
            Err(_) if data_dir.unknown_version().is_some() && deleter.is_daemon() => {
                return Ok(Finding::no("its pg_control cannot be read, and this is the server"));
            }
            control => control?,
        };
        let (head, redo) = (self.head()?, control.redo);
        ensure_same_cluster(call.path, &head, &control)?;
        if deleter.program().is_some_and(|program| program == "pg_rewind") {
            return Ok(Finding::yes("where the rewound server starts is not yet written down"));
        }
        let is_spare = !control.has_written(segment, &head);
        // An exclusive backup leaves a label beside a running server, which has no use for it.
        let needed = match data_dir.start_of_backup()? {
            _ if segment.follows(redo) => Finding::yes(format!("recovery starts at {redo}")),
            Some(start) if segment.follows(start) && !deleter.is_daemon() => {
                Finding::yes(format!("backup_label starts recovery at {start}"))
            }
            _ => Finding::no(format!("recovery starts at {redo}, and no archiver waits for it")),
        };
        let finding = match needed.holds {
            Truth::Yes if self.is_set_aside_as_partial(segment) => {
                return Ok(Finding::no("a promotion keeps it as .partial"));
            }
            Truth::Yes
                if (is_spare || deleter.is_daemon()) && self.is_abandoned(segment, &control) =>
            {
                Finding::no("it lies past the point at which its timeline was left")
            }
            _ => needed,
        };
        let finding = match finding.holds {
            Truth::No => self.others_need(segment, &control, is_spare)?.unwrap_or(finding),
            _ => finding,
        };
        let is_fetched = |head: Vec<u8>| control.has_written(segment, &head);
        Ok(match finding.holds {
            Truth::Yes if self.fetched(FETCHED_SEGMENT).is_some_and(is_fetched) => {
                Finding::no("its copy from the archive is about to take its place")
            }
            _ => finding,
        })
    }

    /// Who needs a segment that recovery does not: the archiver, a slot, or the archive itself.
    fn others_need(
        &self,
        segment: Segment,
        control: &Control,
        is_spare: bool,
    ) -> Result<Option<Finding>, Doubt> {
        let mut finding = Some(self.archiver_need()?).filter(|it| it.holds.is_live());
        if finding.is_none() && !is_spare && !self.subject.deleter.is_daemon() {
            finding = slots::holder(&self.data_dir()?, segment, control.segment_size)?;
        }
        match self.archive {
            Some(archive) if finding.is_none() && self.is_due_in_archive(segment, control) => {
                archive.lack(self.evidence, segment, control)
            }
            _ => Ok(finding),
        }
    }

    /// Whether this server, or the one before it, was to archive the segment under this name.
    pub fn is_due_in_archive(&self, segment: Segment, control: &Control) -> bool {
        let size = control.segment_size;
        let is_cut_short = |history: History| {
            let end = history.end_of(segment.timeline);
            end.is_some_and(|end| end < segment.start(size).saturating_add(size.into()))
        };
        // initdb recycles segments before any server has run.
        self.data_dir().is_ok_and(|data_dir| data_dir.stat("postmaster.opts").is_some())
            && self.head().is_ok_and(|head| control.has_written(segment, &head))
            && self.archives()
            && !self.histories().flatten().any(is_cut_short)
    }

    pub fn history_need(&self) -> Result<Finding, Doubt> {
        let Subject { call, deleter, .. } = self.subject;
        let read = |path: &Path| self.evidence.root.read(path, MAX_HISTORY_BYTES).ok();
        let fetched = self.wal.join(FETCHED_HISTORY);
        let successor = read(call.replacement.unwrap_or(&fetched));
        Ok(match successor.filter(|_| self.subject.entry.is_none()) {
            Some(text) if deleter.is_daemon() || Some(&text) == read(call.path).as_ref() => {
                Finding::no("another copy is about to take its place")
            }
            _ => Finding::yes("it says where a timeline began"),
        })
    }

    /// Whether the archiver has yet to copy the file.
    pub fn archiver_need(&self) -> Result<Finding, Doubt> {
        Ok(match self.evidence.find(&marker(self.subject.call.path, ".ready"))? {
            None => Finding::no("it is not marked .ready"),
            Some(_) if self.subject.deleter.is_daemon() && !self.archives() => {
                Finding::no("archive_mode keeps this server from archiving it")
            }
            Some(_) => Finding::yes("it is marked .ready, and has not been archived"),
        })
    }

    fn archives(&self) -> bool {
        self.clusters.archives(self.evidence, self.wal) != Some(false)
    }

    /// The first bytes of the file in question.
    pub fn head(&self) -> Result<Vec<u8>, Doubt> {
        self.subject.head(self.evidence, HEAD_BYTES)
    }

    /// The first bytes of what `restore_command` has brought, if this call makes way for that.
    fn fetched(&self, name: &str) -> Option<Vec<u8>> {
        let (call, path) = (&self.subject.call, self.wal.join(name));
        let makes_way = call.op == Op::Unlink || call.replacement == Some(&*path);
        let path = (makes_way && self.subject.entry.is_none()).then_some(path)?;
        self.evidence.root.read(path, HEAD_BYTES).ok()
    }

    /// The histories that can be read, newest first.
    fn histories(&self) -> impl Iterator<Item = Option<History>> {
        let names = self.evidence.names(self.wal, ".history").unwrap_or_default();
        names.into_iter().rev().map(|name| {
            let WalFile::History(timeline) = WalFile::parse(name.to_str()?)? else { return None };
            History::parse(
                timeline,
                &self.evidence.read(&self.wal.join(name), MAX_HISTORY_BYTES).ok()??,
            )
        })
    }

    fn is_set_aside_as_partial(&self, segment: Segment) -> bool {
        let call = &self.subject.call;
        call.new_path == Some(&*call.path.with_extension("partial"))
            && self.histories().flatten().any(|it| it.end_of(segment.timeline).is_some())
    }

    /// Whether the server has gone on to a timeline that left this one before this segment.
    fn is_abandoned(&self, segment: Segment, control: &Control) -> bool {
        let (size, names) =
            (control.segment_size, self.evidence.names(self.wal, "").unwrap_or_default());
        let is_followed = |timeline| {
            let mut segments = names.iter().filter_map(|name| Segment::parse(name.to_str()?));
            segments.any(|other| other.timeline == timeline)
        };
        self.histories().flatten().any(|history| {
            let ends_in_time =
                |end| (control.redo.start(size)..=segment.start(size)).contains(&end);
            history.end_of(segment.timeline).is_some_and(ends_in_time)
                && is_followed(history.timeline)
        })
    }

    /// A yes puts an entry back, which must never be into another cluster, or onto another past.
    pub fn ensure_may_return(&self, entry: &Entry) -> Result<(), Doubt> {
        let data_dir = self.data_dir()?;
        let control = data_dir.control()?;
        match data_dir.ensure_same_since(entry.cause.time) {
            Err(_) if entry.state.is_settled() && self.is_common_past(&control) == Some(true) => {
                Ok(())
            }
            same => same,
        }
    }

    /// Whether the whole segment lies before the point at which a rewind has left its timeline.
    fn is_common_past(&self, control: &Control) -> Option<bool> {
        let segment = Segment::parse(sys::split(self.subject.call.path).1.to_str()?)?;
        let (newest, size) =
            (self.histories().next().unwrap_or(Some(History::FIRST))?, control.segment_size);
        let is_before = |end| segment.start(size).saturating_add(size.into()) <= end;
        let is_in_past = match newest.end_of(segment.timeline) {
            Some(end) => is_before(end),
            None => segment.timeline == newest.timeline && newest.timeline == control.redo.timeline,
        };
        Some(is_in_past && control.has_written(segment, &self.head().ok()?))
    }
}

/// Whether the `.ready` marker of `file` still has work to announce.
pub fn marker_need(evidence: &Evidence<'_>, file: &Path) -> Result<Finding, Doubt> {
    let exists = |path: &Path| evidence.stat(path).map(|found| found.is_some());
    Ok(if exists(&marker(file, ".done"))? {
        Finding::no("its file has been archived")
    } else if exists(file)? || evidence.ensure_trusted(file).is_err() {
        Finding::yes("its file has not been archived")
    } else {
        Finding::no("its file is gone")
    })
}

fn marker(file: &Path, state: &str) -> PathBuf {
    let (wal, name) = sys::split(file);
    let mut marker = wal.join(STATUS).join(name);
    marker.as_mut_os_string().push(state);
    marker
}
