//! Entries and leases as commands print them. The field names are the public JSON.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::guard::Guard;
use crate::lease::Lease;
use crate::policy::{Kind, Op, Verdict};
use crate::quarantine::{self, Entry, Who};
use crate::text::readable;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EntryView {
    pub id: String,
    pub path: String,
    /// Only if the path is not UTF-8, in which case `path` and `stored` have `\xNN` escapes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path_bytes: Option<Vec<u8>>,
    pub stored: String,
    /// The start of `stored`, below the quarantine directory: tier and folder.
    pub folder: String,
    pub r#type: String,
    pub verdict: Verdict,
    pub op: Op,
    pub size: u64,
    pub time: Timestamp,
    pub incident: String,
    #[serde(flatten)]
    pub who: Who,
    /// Those that covered it when it was deleted, and the taken ones that cover it now.
    pub leases: Vec<String>,
}

impl EntryView {
    pub fn exact_path(&self) -> &Path {
        Path::new(OsStr::from_bytes(self.path_bytes.as_deref().unwrap_or(self.path.as_bytes())))
    }

    pub fn is_dir(&self) -> bool {
        self.r#type == "dir"
    }
}

/// What a command did with one entry.
#[derive(Debug, Serialize, Deserialize)]
pub struct Outcome {
    #[serde(flatten)]
    pub entry: EntryView,
    /// Why it failed, as inert text.
    pub error: Option<String>,
    /// Why it was rightly left alone, as inert text.
    pub skipped: Option<String>,
}

impl Outcome {
    pub fn new(entry: EntryView, result: Result<(), impl ToString>) -> Self {
        Self { entry, error: result.err().map(|why| why.to_string()), skipped: None }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct LeaseView {
    pub id: String,
    pub name: String,
    pub glob: String,
    pub kind: Kind,
    pub holder: String,
    pub quiet: bool,
    pub taken: Timestamp,
    pub expires: Option<Timestamp>,
    /// The processes that it lasts for.
    pub pids: Vec<u32>,
    /// Where the directories that it covers have been renamed to.
    pub followed: Vec<String>,
    /// The reason, if this is a meant wipe.
    pub allow: Option<String>,
}

impl From<Lease> for LeaseView {
    fn from(lease: Lease) -> Self {
        Self {
            name: lease.id.clone(),
            id: lease.id,
            glob: readable(&lease.glob),
            kind: lease.kind,
            holder: lease.holder,
            quiet: lease.quiet,
            taken: lease.taken,
            expires: lease.expires,
            pids: lease.processes.iter().map(|process| process.pid).collect(),
            followed: lease.moves.iter().map(|moved| readable(&moved.now)).collect(),
            allow: lease.allow,
        }
    }
}

impl Guard {
    pub(super) fn view(&self, entry: &Entry) -> EntryView {
        let mut leases = entry.cause.leases.to_vec();
        for hold in self.taken_on(entry, self.clock.now()) {
            if !leases.contains(&hold.name) {
                leases.push(hold.name);
            }
        }
        let path = entry.path().as_os_str();
        EntryView {
            id: entry.id.to_string(),
            path: readable(path),
            path_bytes: path.to_str().is_none().then(|| path.as_bytes().to_vec()),
            stored: readable(&self.way_to_quarantine().join(entry.stored())),
            folder: readable(&entry.folder.path(entry.tier)),
            r#type: if entry.is_dir { "dir" } else { "file" }.into(),
            verdict: entry.tier.verdict(),
            op: entry.cause.op,
            size: entry.size,
            time: entry.cause.time,
            incident: entry.incident().id.to_string(),
            who: entry.incident().who.clone(),
            leases,
        }
    }

    /// Relative to DIR. The mount shows the quarantine inside it, wherever it really is.
    fn way_to_quarantine(&self) -> PathBuf {
        if self.hooks.get().is_some() {
            return quarantine::NAME.into();
        }
        let (dir, home) = (&self.site.dir, &self.store.home.path);
        let shared = dir.iter().zip(home).take_while(|(a, b)| a == b).count();
        dir.iter().skip(shared).map(|_| OsStr::new("..")).chain(home.iter().skip(shared)).collect()
    }
}
