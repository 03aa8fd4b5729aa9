//! The reader `postgres`: which files in `pg_wal` the server still needs.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use rustix::fs::FileType;

use super::control::{self, Control, HEAD_BYTES};
use super::data_dir::DataDir;
use super::names::{Segment, WalFile};
use crate::lease::readers::{Reader, Site, Subject};
use crate::lease::{Doubt, Evidence};
use crate::policy::{Finding, ReaderSettings, Truth};
use crate::sys::{self, Dir};
use crate::text::{inert, shell_word};

const STATUS: &str = "archive_status";
/// How far below DIR a mount looks for data directories. Debian's `15/main` takes two levels.
const SEARCH_DEPTH: usize = 2;

pub struct Wal {
    mount: PathBuf,
    /// The data directory, if DIR turns out to be its `pg_wal`. An empty DIR may become either.
    outer: Option<PathBuf>,
}

impl Wal {
    pub fn new(settings: &ReaderSettings, site: &Site) -> Result<Self, String> {
        let outer = match settings.get("data_dir").map(PathBuf::from) {
            Some(path) if !path.is_absolute() => {
                return Err("`data_dir` under [reader.postgres] must be an absolute path".into());
            }
            Some(path) => Some(path),
            None => [&site.given, &site.dir]
                .into_iter()
                .find(|path| path.ends_with("pg_wal"))
                .and_then(|path| path.parent().map(Path::to_owned)),
        };
        Ok(Self { mount: site.dir.clone(), outer })
    }

    /// The data directory that goes with a WAL directory, which is DIR or below it.
    fn data_dir<'a>(&'a self, evidence: &Evidence<'a>, wal: &Path) -> Result<DataDir<'a>, Doubt> {
        match (wal.parent(), &self.outer) {
            (Some(inner), _) => DataDir::inside(evidence, inner),
            (None, Some(outer)) => DataDir::outside(outer, &self.mount),
            (None, None) => Err(Doubt("no `data_dir` is set under [reader.postgres]".into())),
        }
    }

    fn segment_need(
        &self,
        evidence: &Evidence<'_>,
        subject: &Subject<'_>,
        segment: Segment,
    ) -> Result<Finding, Doubt> {
        let data_dir = self.data_dir(evidence, sys::split(subject.path).0)?;
        let control = data_dir.control()?;
        match subject.entry.zip(evidence.store) {
            Some((entry, store)) => vouch_writer(&store.home.dir, &entry.stored(), &control)?,
            None => vouch_writer(evidence.root, subject.path, &control)?,
        }
        let redo = control.redo;
        if segment.follows(redo) {
            return Ok(Finding::yes(format!("recovery starts at {redo}")));
        }
        if let Some(start) = data_dir.start_of_backup()?.filter(|&start| segment.follows(start)) {
            return Ok(Finding::yes(format!("backup_label starts recovery at {start}")));
        }
        Ok(match archiver_need(evidence, subject.path)? {
            waiting if waiting.holds.is_live() => waiting,
            _ => Finding::no(format!("recovery starts at {redo}, and it is not marked .ready")),
        })
    }

    /// Fails if `wal` has segments, and no `pg_control` can be found that speaks for them.
    fn check_cluster(&self, evidence: &Evidence<'_>, wal: &Path) -> Result<(), Doubt> {
        let names = evidence.names(wal, "")?;
        let is_segment = |name: &&OsString| name.to_str().and_then(Segment::parse).is_some();
        let Some(oldest) = names.iter().find(is_segment) else { return Ok(()) };
        let control = self.data_dir(evidence, wal)?.control()?;
        vouch_writer(evidence.root, &wal.join(oldest), &control)
    }

    /// Checks the data directories at `dir` or up to `depth` levels below it.
    fn check_below(&self, evidence: &Evidence<'_>, dir: &Path, depth: usize) -> Result<(), String> {
        let wal = dir.join("pg_wal");
        match evidence.root.stat(&wal).map(|stat| stat.kind) {
            Ok(FileType::Symlink) => Err(format!(
                "{} is a symlink, so the WAL would not be guarded; mount on it instead: \
                 walguard mount {} --profile postgres",
                inert(&wal),
                shell_word(&self.mount.join(&wal))
            )),
            Ok(_) => self.check_cluster(evidence, &wal).map_err(|Doubt(why)| {
                format!(
                    "cannot tell which segments in {} are needed: {why}; \
                     put back that cluster's pg_control, or move the cluster away",
                    inert(&self.mount.join(&wal))
                )
            }),
            Err(_) if depth == 0 => Ok(()),
            // What cannot be listed is a file, or a stranger such as `lost+found`.
            Err(_) => (evidence.names(dir, "").unwrap_or_default().iter())
                .try_for_each(|name| self.check_below(evidence, &dir.join(name), depth - 1)),
        }
    }
}

impl Reader for Wal {
    fn need(&self, evidence: &Evidence<'_>, subject: &Subject<'_>) -> Result<Finding, Doubt> {
        let (dir, name) = sys::split(subject.path);
        let name = name.to_str().unwrap_or_default();
        let (wal, finding) = match (name.strip_suffix(".ready"), WalFile::parse(name)) {
            (Some(marked), _) if dir.ends_with(STATUS) => {
                let wal = sys::split(dir).0;
                (wal, marker_need(evidence, &wal.join(marked))?)
            }
            (_, Some(WalFile::Segment(segment))) => {
                (dir, self.segment_need(evidence, subject, segment)?)
            }
            (_, Some(WalFile::History)) => (dir, Finding::yes("it says where a timeline began")),
            (_, Some(_)) => (dir, archiver_need(evidence, subject.path)?),
            (_, None) => return Ok(Finding::no("it is not one of PostgreSQL's WAL files")),
        };
        // A yes puts an entry back, which must never be into another cluster.
        if let (Some(entry), Truth::Yes) = (subject.entry, finding.holds) {
            let data_dir = self.data_dir(evidence, wal)?;
            data_dir.control()?;
            data_dir.vouch_same_since(entry.cause.time)?;
        }
        Ok(finding)
    }

    fn check_site(&self, evidence: &Evidence<'_>) -> Result<(), String> {
        let top = Path::new("");
        self.check_cluster(evidence, top).map_err(|Doubt(why)| {
            format!(
                "cannot tell which segments in {} are needed: {why}; mount on DATA_DIR/pg_wal, \
                 even if that is a symlink, or set `data_dir` under [reader.postgres] in a policy \
                 file; for a WAL archive, use the profile postgres-archive",
                inert(&self.mount)
            )
        })?;
        self.check_below(evidence, top, SEARCH_DEPTH)
    }
}

/// Fails if a segment is another cluster's, about which `control` says nothing.
fn vouch_writer(root: &Dir, segment: &Path, control: &Control) -> Result<(), Doubt> {
    let head = sys::optional(root.read(segment, HEAD_BYTES))
        .map_err(|error| Doubt::unreadable(segment, &error))?;
    match head.as_deref().and_then(control::writer_of) {
        Some(writer) if writer != control.system_id => Err(Doubt::about(
            segment,
            format_args!("is from cluster {writer}, and pg_control from {}", control.system_id),
        )),
        _ => Ok(()),
    }
}

/// Whether the archiver has yet to copy a file.
fn archiver_need(evidence: &Evidence<'_>, file: &Path) -> Result<Finding, Doubt> {
    Ok(match evidence.find(&marker(file, ".ready"))? {
        Some(_) => Finding::yes("it is marked .ready, and has not been archived"),
        None => Finding::no("it is not marked .ready"),
    })
}

/// Whether the `.ready` marker of `file` still has work to announce.
fn marker_need(evidence: &Evidence<'_>, file: &Path) -> Result<Finding, Doubt> {
    let exists = |path: &Path| {
        let found = evidence.root.find(path).map_err(|error| Doubt::unreadable(path, &error))?;
        Ok::<_, Doubt>(found.is_some())
    };
    Ok(if exists(&marker(file, ".done"))? {
        Finding::no("its file has been archived")
    } else if exists(file)? || evidence.vouch(file).is_err() {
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
