//! Where taken leases are kept.

use std::collections::BTreeMap;
use std::io;

use serde::{Deserialize, Serialize};

use super::Lease;
use crate::fault;
use crate::quarantine::{Home, LineFile};
use crate::text::{self, inert};

const FILE: &str = "leases.jsonl";
/// The file is rewritten once it has this many more lines than twice the leases.
const SLACK: usize = 1000;

/// Durable storage for leases. A call that returns `Ok` has survived a power cut.
pub trait LeaseStore: Send {
    fn load(&mut self) -> io::Result<Vec<Lease>>;
    /// Adds a lease, or replaces the one with its id.
    fn put(&mut self, lease: &Lease) -> io::Result<()>;
    fn remove(&mut self, ids: &[String]) -> io::Result<()>;
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Change<L> {
    Put(L),
    Remove(Vec<String>),
}

/// A log of changes in the quarantine directory.
pub struct LeaseFile {
    home: Home,
    file: Option<LineFile>,
    lines: usize,
    leases_at_load: usize,
}

impl LeaseFile {
    pub fn new(home: Home) -> Self {
        Self { home, file: None, lines: 0, leases_at_load: 0 }
    }

    fn append(&mut self, change: &Change<&Lease>) -> io::Result<()> {
        if self.lines > 2 * self.leases_at_load + SLACK
            && let Err(error) = self.compact()
        {
            log::warn!("cannot compact {FILE}: {error}");
        }
        let file = match &mut self.file {
            Some(file) => file,
            None => {
                let file = LineFile::open(self.home.open_log(&self.home.dir, FILE)?)?;
                self.home.dir.sync()?;
                self.file.insert(file)
            }
        };
        fault::step("lease.write")?;
        file.append(text::json(change)?, |file| {
            fault::step("lease.sync").and_then(|()| file.sync_data())
        })?;
        self.lines += 1;
        Ok(())
    }

    fn compact(&mut self) -> io::Result<()> {
        let leases = self.load()?;
        let line = |lease| text::json(&Change::Put(lease)).map(|line| line + "\n");
        let text = leases.iter().map(line).collect::<Result<String, _>>()?;
        (self.file, self.lines) = (None, leases.len());
        self.home.write(FILE, text.as_bytes(), 0o600)
    }
}

impl LeaseStore for LeaseFile {
    fn load(&mut self) -> io::Result<Vec<Lease>> {
        let bytes = self.home.read(FILE)?.unwrap_or_default();
        let mut leases = BTreeMap::new();
        // A last line with no end was never granted.
        let lines =
            bytes.split_inclusive(|&byte| byte == b'\n').filter(|line| line.ends_with(b"\n"));
        self.lines = 0;
        for line in lines {
            self.lines += 1;
            match serde_json::from_slice::<Change<Lease>>(line) {
                Ok(Change::Put(lease)) => drop(leases.insert(lease.id.clone(), lease)),
                Ok(Change::Remove(ids)) => ids.iter().for_each(|id| drop(leases.remove(id))),
                Err(error) => {
                    let (path, line) = (self.home.path.join(FILE), self.lines);
                    return Err(io::Error::other(format!(
                        "{}:{line} is damaged ({error}), and may have been a lease; mend or delete that line",
                        inert(&path)
                    )));
                }
            }
        }
        self.leases_at_load = leases.len();
        Ok(leases.into_values().collect())
    }

    fn put(&mut self, lease: &Lease) -> io::Result<()> {
        self.append(&Change::Put(lease))
    }

    fn remove(&mut self, ids: &[String]) -> io::Result<()> {
        self.append(&Change::Remove(ids.to_vec()))
    }
}
