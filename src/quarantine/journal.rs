//! Who did what and why, as JSON lines. No entry depends on it.
//!
//! Alarms and operators' actions have a file of their own, so that a flood of routine deletes
//! cannot push them out. Each file is bounded, and one earlier generation of it is kept.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use jiff::Timestamp;
use parking_lot::Mutex;
use rustix::fs::{OFlags, RenameFlags};
use serde::{Deserialize, Serialize};

use super::home::JOURNAL;
use super::{Entry, Home, LineFile, Who};
use crate::policy::{Op, Verdict};
use crate::sys::{self, Dir, Space, Stat};
use crate::text::{self, exact};

/// Each stream's current file, and the one before.
const FILES: [[&str; 2]; 2] =
    [["alarms.jsonl", "alarms.1.jsonl"], ["routine.jsonl", "routine.1.jsonl"]];
pub(super) const ALARMS: usize = 0;
pub(super) const ROUTINE: usize = 1;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Event {
    #[default]
    Delete,
    Restore,
    /// Put back on lookup.
    Heal,
    Dismiss,
    Purge,
    Expire,
    Evict,
    Lease,
    Policy,
    #[serde(other)]
    Other,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    pub time: Timestamp,
    pub event: Event,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verdict: Option<Verdict>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub op: Option<Op>,
    #[serde(with = "exact")]
    pub path: PathBuf,
    pub size: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub incident: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub leases: Vec<String>,
    /// In observe mode: the verdict is what it would have been.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub observed: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub meant: bool,
    /// Inert text, for events that are not about one file.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub note: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub who: Option<Who>,
}

impl Record {
    pub fn note(event: Event, note: String) -> Self {
        Self { time: Timestamp::now(), event, note, ..Self::default() }
    }

    pub fn about(event: Event, entry: &Entry) -> Self {
        Self {
            verdict: Some(entry.tier.verdict()),
            path: entry.path().to_owned(),
            size: entry.size,
            id: Some(entry.id.to_string()),
            incident: Some(entry.incident().id.to_string()),
            leases: entry.cause.leases.to_vec(),
            ..Self::note(event, String::new())
        }
    }

    fn stream(&self) -> usize {
        let operator = matches!(self.event, Event::Dismiss | Event::Lease | Event::Policy);
        if operator || self.verdict == Some(Verdict::Unsafe) { ALARMS } else { ROUTINE }
    }
}

/// How far a reader has got: the inode of each stream's current file, and an offset in it.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Position([(u64, u64); 2]);

pub struct Journal {
    home: Home,
    /// Opened by the first record, so that a read-only command writes nothing.
    streams: [Mutex<Option<LineFile>>; 2],
    limit: u64,
    unsynced_alarms: AtomicBool,
    failing: AtomicBool,
}

impl Journal {
    pub(super) fn new(home: Home) -> io::Result<Self> {
        let limit = (Space::of(&home.dir)?.bytes / 200).clamp(64 << 10, 64 << 20);
        Ok(Self {
            home,
            streams: Default::default(),
            limit,
            unsynced_alarms: false.into(),
            failing: false.into(),
        })
    }

    /// Cuts off what a crash tore.
    pub(super) fn repair(&self) -> io::Result<()> {
        for (stream, [current, _]) in self.streams.iter().zip(FILES) {
            *stream.lock() = Some(LineFile::open(self.home.open_log(&self.dir()?, current)?)?);
        }
        Ok(())
    }

    fn dir(&self) -> io::Result<Dir> {
        self.home.dir.subdir(JOURNAL)
    }

    /// Never fails the call that it describes.
    pub fn add(&self, record: &Record) {
        let added = self.try_add(record);
        if let (false, Err(error)) = (self.failing.swap(added.is_err(), Relaxed), added) {
            log::error!(
                "cannot write to the journal: {error}; files are still saved, without who and why"
            );
        }
    }

    pub fn try_add(&self, record: &Record) -> io::Result<()> {
        crate::fault::step("journal.append")?;
        let (line, stream) = (text::json(record)?, record.stream());
        let [current, previous] = FILES[stream];
        let mut slot = self.streams[stream].lock();
        if slot.take_if(|file| file.length() >= self.limit).is_some() {
            let dir = self.dir()?;
            dir.rename(OsStr::new(current), &dir, OsStr::new(previous), RenameFlags::empty())?;
        }
        let file = match &mut *slot {
            Some(file) => file,
            None => slot.insert(LineFile::open(self.home.open_log(&self.dir()?, current)?)?),
        };
        self.unsynced_alarms.fetch_or(stream == ALARMS, Relaxed);
        file.append(line, |_| Ok(()))
    }

    /// Makes recent alarms durable, without holding up the next.
    pub fn sync(&self) -> io::Result<()> {
        if !self.unsynced_alarms.swap(false, Relaxed) {
            return Ok(());
        }
        let file = self.streams[ALARMS].lock().as_ref().map(|lines| lines.file().try_clone());
        file.map_or(Ok(()), |file| file?.sync_data())
    }

    /// The records past `position` in order of time. Moves `position` to the end.
    pub fn read(
        &self,
        position: &mut Position,
    ) -> io::Result<impl Iterator<Item = Record> + use<>> {
        let mut alarms = self.read_stream(ALARMS, position)?.peekable();
        let mut routine = self.read_stream(ROUTINE, position)?.peekable();
        Ok(std::iter::from_fn(move || match (alarms.peek(), routine.peek()) {
            (Some(alarm), Some(other)) if other.time < alarm.time => routine.next(),
            _ => alarms.next().or_else(|| routine.next()),
        }))
    }

    pub(super) fn read_stream(
        &self,
        stream: usize,
        position: &mut Position,
    ) -> io::Result<impl Iterator<Item = Record> + use<>> {
        let (seen, offset) = position.0[stream];
        let mut parts: Vec<io::Take<File>> = Vec::new();
        // With the writer held off, both files are of one moment and end in a whole line.
        let _writer = self.streams[stream].lock();
        for name in FILES[stream] {
            let file = self.dir().and_then(|dir| dir.open_file(name, OFlags::RDONLY));
            let Some(mut file) = sys::optional(file)? else { continue };
            let stat = Stat::of(&file)?;
            if parts.is_empty() {
                position.0[stream] = (stat.ino, stat.size);
            }
            let resumed = stat.ino == seen && offset <= stat.size;
            let start = file.seek(SeekFrom::Start(if resumed { offset } else { 0 }))?;
            parts.push(file.take(stat.size - start));
            if resumed {
                break;
            }
        }
        let lines = parts
            .into_iter()
            .rev()
            .flat_map(|part| BufReader::new(part).split(b'\n').map_while(Result::ok));
        Ok(lines.filter_map(|line| serde_json::from_slice(&line).ok()))
    }
}
