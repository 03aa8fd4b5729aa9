//! Leases kept as a log of changes in the quarantine directory.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io;

use serde::{Deserialize, Serialize};

use super::{Change, Lease, LeaseStore, LeaseTable, Move};
use crate::fault;
use crate::policy::pattern::Pattern;
use crate::quarantine::{LEASES_FILE as FILE, QuarantineDir};
use crate::sys::Stat;
use crate::text;

/// The id of the lease that covers everything, in place of those that could not be read.
pub const STAND_IN: &str = "damaged";
/// An empty file that is made with the first lease. The log is never empty or absent after that.
const WITNESS: &str = "leases.used";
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
    /// Whether the file's name is known to be durable, and the witness to be there.
    is_established: bool,
    /// Its length when it was last rewritten.
    compact_bytes: u64,
}

impl LeaseFile {
    pub fn new(quarantine: QuarantineDir) -> Self {
        Self { quarantine, is_established: false, compact_bytes: 0 }
    }

    /// Makes these the only leases.
    pub fn replace(&mut self, leases: Vec<Lease>) -> io::Result<()> {
        let text = as_log(leases)?;
        self.compact_bytes = text.len() as u64;
        self.quarantine.write(FILE, text.as_bytes(), 0o600)
    }

    /// If part of the file is damaged, these are the rest and the [`STAND_IN`].
    pub fn load(&self) -> io::Result<Vec<Lease>> {
        let (bytes, is_read) = match self.quarantine.read(FILE) {
            Ok(bytes) => (bytes.unwrap_or_default(), true),
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => return Err(error),
            Err(_) => (Vec::new(), false),
        };
        let (mut leases, mut length) = (BTreeMap::new(), 0);
        let mut is_whole = is_read;
        for line in bytes.split_inclusive(|&byte| byte == b'\n') {
            let parsed = serde_json::from_slice(line);
            if line.ends_with(b"\n") {
                is_whole &= parsed.is_ok_and(|line| replay(line, &mut leases));
                length += line.len();
            } else {
                // The start of a line, with no end, was never granted. Anything else may have been.
                is_whole &= parsed.err().is_none_or(|error| error.is_eof());
            }
        }
        if is_whole && (length > 0 || self.quarantine.dir.stat(WITNESS).is_err()) {
            if length < bytes.len() || length == 0 {
                self.quarantine.correct(FILE, &bytes[..length]);
            }
            return Ok(leases.into_values().collect());
        }
        log::warn!(
            "{} is damaged, so every deleted file is kept; `walguard check` says how to end that",
            text::escaped(&self.quarantine.path.join(FILE))
        );
        leases.insert(STAND_IN.into(), self.stand_in()?);
        let leases: Vec<_> = leases.into_values().collect();
        self.quarantine.correct(FILE, as_log(leases.clone())?.as_bytes());
        Ok(leases)
    }

    /// It is quiet, since an alarm would have the daemon's own deletes healed, or its start refused.
    fn stand_in(&self) -> io::Result<Lease> {
        Ok(Lease {
            id: STAND_IN.into(),
            glob: "**".into(),
            holder: format!("walguard, since {FILE} was damaged"),
            quiet: true,
            taken: Stat::of(&self.quarantine.dir)?.changed(),
            ..Lease::default()
        })
    }
}

/// Returns false for a line that no release would have written.
fn replay(line: Line<'_>, leases: &mut BTreeMap<String, Lease>) -> bool {
    match line {
        Line::Put(put) => {
            let Put { lease, dropped } = *put;
            let mut lease = lease.into_owned();
            let has_glob = || !lease.glob.is_empty() && Pattern::glob(&lease.glob).is_ok();
            let is_known = leases.get(&lease.id).is_some_and(|old| old.glob == lease.glob);
            if lease.id.is_empty() || !(lease.allow.is_some() || is_known || has_glob()) {
                return false;
            }
            if let Some((dropped, old)) = dropped.zip(leases.remove(&lease.id)) {
                let added = std::mem::replace(&mut lease.moves, old.moves);
                dropped.iter().for_each(|moved| _ = lease.moves.remove(moved));
                lease.moves.extend(added);
            }
            leases.insert(lease.id.clone(), lease);
        }
        Line::Remove(ids) => ids.iter().for_each(|id| drop(leases.remove(id))),
    }
    true
}

/// It has a line even with no lease, for the sake of the [`WITNESS`].
fn as_log(leases: Vec<Lease>) -> io::Result<String> {
    let nothing = leases.is_empty().then(|| Change::Remove(Vec::new()));
    Ok(lines(&Vec::from_iter(leases.into_iter().map(Change::Put).chain(nothing)))? + "\n")
}

fn lines(changes: &[Change]) -> io::Result<String> {
    let lines = changes.iter().map(|change| text::json(&Line::from(change)));
    Ok(lines.collect::<Result<Vec<_>, _>>()?.join("\n"))
}

impl LeaseStore for LeaseFile {
    fn apply(&mut self, changes: Vec<Change>, table: &LeaseTable) -> io::Result<bool> {
        let length = self.quarantine.dir.stat(FILE).map_or(0, |stat| stat.size);
        if length > 2 * self.compact_bytes + SLACK_BYTES
            && let Err(error) = self.replace(table.all())
        {
            log::warn!("cannot compact {FILE}: {error}");
            self.compact_bytes = length;
        }
        fault::step("lease.write")?;
        let (dir, is_established) = (&self.quarantine.dir, self.is_established);
        self.quarantine.append(FILE, lines(&changes)?, |file| {
            fault::step("lease.sync").and_then(|()| file.sync_data())?;
            if is_established { Ok(()) } else { dir.sync() }
        })?;
        self.is_established = is_established || self.quarantine.open_log(dir, WITNESS).is_ok();
        table.apply(changes).map(|()| true)
    }
}
