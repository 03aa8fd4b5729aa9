//! The files that are open on other hosts.

use std::collections::BTreeMap;
use std::path::Path;

use jiff::Timestamp;
use parking_lot::{Mutex, RwLock};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::sys::{Stat, clock};
use crate::text::{escaped, readable};

/// A writer, if the host has one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OpenFile {
    pub pid: u32,
    pub program: String,
    pub writes: bool,
    /// These two tell the file from a later one with its inode number.
    pub born: Option<Timestamp>,
    pub name: String,
}

impl OpenFile {
    pub fn name_of(path: &Path) -> String {
        readable(path.file_name().unwrap_or_default())
    }
}

#[derive(Default)]
pub struct Elsewhere {
    /// By inode, and then by host.
    opens: RwLock<FxHashMap<u64, BTreeMap<String, OpenFile>>>,
    /// The hosts whose files are open no more, each with when it died unless it was unmounted.
    gone: RwLock<BTreeMap<String, Option<Timestamp>>>,
    /// The inodes of which an open or a crash has been learnt, and when.
    pub news: Mutex<Vec<(u64, Timestamp)>>,
}

impl Elsewhere {
    pub fn set(&self, host: &str, ino: u64, file: Option<OpenFile>) {
        let mut opens = self.opens.write();
        let hosts = opens.entry(ino).or_default();
        match file {
            Some(file) => {
                hosts.insert(host.into(), file);
                self.news.lock().push((ino, clock::now()));
            }
            None => drop(hosts.remove(host)),
        }
        if hosts.is_empty() {
            opens.remove(&ino);
        }
    }

    pub fn set_gone(&self, hosts: BTreeMap<String, Option<Timestamp>>) {
        *self.gone.write() = hosts;
    }

    /// A host that has it open, and a writer if there is one.
    pub fn holder(&self, ino: u64) -> Option<(String, OpenFile)> {
        let (opens, gone) = (self.opens.read(), self.gone.read());
        let live = opens.get(&ino)?.iter().filter(|(host, _)| !gone.contains_key(*host));
        live.max_by_key(|(_, file)| file.writes).map(|(host, file)| (host.clone(), file.clone()))
    }

    /// As escaped text.
    pub fn describe_holder(&self, ino: u64) -> String {
        self.holder(ino).map_or("a process on another host".into(), |(host, file)| {
            format!("{} (pid {} on {})", escaped(&file.program), file.pid, escaped(&host))
        })
    }

    /// The program that was writing to it when its host died, and when that was.
    pub fn dead_writer(&self, stat: &Stat, path: &Path) -> Option<(String, Timestamp)> {
        let is_it = |file: &OpenFile| match file.born.zip(stat.born()) {
            Some((then, now)) => then == now,
            None => file.name == OpenFile::name_of(path),
        };
        let (opens, gone) = (self.opens.read(), self.gone.read());
        let mut writers = opens.get(&stat.ino)?.iter().filter(|(_, it)| it.writes && is_it(it));
        writers.find_map(|(host, file)| Some((file.program.clone(), (*gone.get(host)?)?)))
    }

    pub fn has_inode(&self, ino: u64) -> bool {
        self.opens.read().contains_key(&ino)
    }
}
