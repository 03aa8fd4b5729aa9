//! Leases kept as a log of changes in the quarantine directory.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io;

use serde::{Deserialize, Serialize};

use super::{Change, Lease, LeaseStore, LeaseTable, Move};
use crate::fault;
use crate::quarantine::{LineFile, QuarantineDir};
use crate::text::{self, escaped};

const FILE: &str = "leases.jsonl";
/// The file is rewritten once it is this much longer than twice what it needs to be.
const SLACK_BYTES: u64 = 256 << 10;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Line<'a> {
    Put(Box<Put<'a>>),
    Remove(Cow<'a, [String]>),
}

#[derive(Serialize, Deserialize)]
struct Put<'a> {
    #[serde(flatten)]
    lease: Cow<'a, Lease>,
    /// Present if this is a [`Change::Amend`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    dropped: Option<Cow<'a, [Move]>>,
}

impl<'a> From<&'a Change> for Line<'a> {
    fn from(change: &'a Change) -> Self {
        let put =
            |lease, dropped| Self::Put(Box::new(Put { lease: Cow::Borrowed(lease), dropped }));
        match change {
            Change::Put(lease) => put(lease, None),
            Change::Amend { lease, dropped } => put(lease, Some(dropped.into())),
            Change::Remove(ids) => Self::Remove(ids.into()),
        }
    }
}

pub struct LeaseFile {
    quarantine: QuarantineDir,
    file: Option<LineFile>,
    /// Its length when it was last rewritten.
    compact_bytes: u64,
}

impl LeaseFile {
    pub fn new(quarantine: QuarantineDir) -> Self {
        Self { quarantine, file: None, compact_bytes: 0 }
    }

    fn open(&mut self) -> io::Result<&mut LineFile> {
        let file = match self.file.take() {
            Some(file) => file,
            None => {
                let file = LineFile::open(self.quarantine.open_log(&self.quarantine.dir, FILE)?)?;
                self.quarantine.dir.sync().map(|()| file)?
            }
        };
        Ok(self.file.insert(file))
    }

    /// Makes these the only leases.
    pub fn replace(&mut self, leases: Vec<Lease>) -> io::Result<()> {
        let line = |lease| text::json(&Line::from(&Change::Put(lease))).map(|line| line + "\n");
        let text = leases.into_iter().map(line).collect::<Result<String, _>>()?;
        (self.file, self.compact_bytes) = (None, text.len() as u64);
        self.quarantine.write(FILE, text.as_bytes(), 0o600)
    }

    pub fn load(&self) -> io::Result<Vec<Lease>> {
        let bytes = self.quarantine.read(FILE)?.unwrap_or_default();
        let mut leases = BTreeMap::<String, Lease>::new();
        // A last line with no end was never granted.
        let lines = bytes.split_inclusive(|&byte| byte == b'\n').filter(|it| it.ends_with(b"\n"));
        for (number, line) in (1..).zip(lines) {
            match serde_json::from_slice(line) {
                Ok(Line::Put(put)) => {
                    let Put { lease, dropped } = *put;
                    let mut lease = lease.into_owned();
                    if let Some((dropped, old)) = dropped.zip(leases.remove(&lease.id)) {
                        let added = std::mem::replace(&mut lease.moves, old.moves);
                        dropped.iter().for_each(|moved| _ = lease.moves.remove(moved));
                        lease.moves.extend(added);
                    }
                    leases.insert(lease.id.clone(), lease);
                }
                Ok(Line::Remove(ids)) => ids.iter().for_each(|id| drop(leases.remove(id))),
                Err(error) => {
                    return Err(io::Error::other(format!(
                        "{}:{number} is damaged ({error}), and may have been a lease; mend or delete that line",
                        escaped(&self.quarantine.path.join(FILE))
                    )));
                }
            }
        }
        Ok(leases.into_values().collect())
    }
}

impl LeaseStore for LeaseFile {
    fn apply(&mut self, changes: Vec<Change>, table: &LeaseTable) -> io::Result<bool> {
        let length = self.open()?.length();
        if length > 2 * self.compact_bytes + SLACK_BYTES
            && let Err(error) = self.load().and_then(|leases| self.replace(leases))
        {
            log::warn!("cannot compact {FILE}: {error}");
            self.compact_bytes = length;
        }
        let lines = changes.iter().map(|change| text::json(&Line::from(change)));
        let lines = lines.collect::<Result<Vec<_>, _>>()?.join("\n");
        fault::step("lease.write")?;
        self.open()?
            .append(lines, |file| fault::step("lease.sync").and_then(|()| file.sync_data()))?;
        table.apply(changes).map(|()| true)
    }
}
