//! Which programs write each file, and in each directory, for `except_by_writer`.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::unshared::{Fact, Unshared};
use crate::identity::{Utility, is_same_program};
use crate::memory::{Memory, Region, Table};
use crate::sys::{Dir, Stat};

const MAX_PROGRAMS: usize = 16;

#[derive(Clone, Serialize, Deserialize)]
pub struct Written {
    /// The inode's birth time, which tells it from an earlier file with its number.
    born: Option<Timestamp>,
    programs: Vec<String>,
}

/// By inode. A directory has the programs that have written anywhere below it.
pub struct Writers {
    pub(super) table: Table<Written>,
    pub(super) changed: AtomicBool,
    unshared: Arc<Unshared>,
}

impl Writers {
    pub(super) fn open(memory: &Memory, unshared: Arc<Unshared>) -> io::Result<Self> {
        Ok(Self { table: memory.table(Region::Writers)?, changed: false.into(), unshared })
    }

    /// The programs that may delete a file. If no daemon was seen to make it, those of the nearest
    /// directory that has any stand in.
    pub fn of(&self, root: &Dir, path: &Path, stat: Option<&Stat>) -> Vec<String> {
        let mut programs = stat.and_then(|stat| self.recorded(stat)).unwrap_or_default();
        if programs.iter().all(|program| is_utility(program)) {
            let mut dirs = path.ancestors().skip(1);
            programs.extend(
                dirs.find_map(|dir| self.recorded(&root.stat(dir).ok()?)).into_iter().flatten(),
            );
        }
        programs
    }

    pub fn note_made(&self, stat: &Stat, program: &str) {
        self.add(stat, program);
    }

    /// Committing to another program's file makes this one its writer too.
    pub fn note_synced(&self, stat: &Stat, program: &str) {
        if !is_utility(program) && self.recorded(stat).is_some() {
            self.add(stat, program);
        }
    }

    pub fn note_writing_at(&self, root: &Dir, path: &Path, program: &str) {
        let dirs = path.ancestors().skip(1).filter(|_| !is_utility(program));
        for dir in dirs.filter_map(|dir| root.stat(dir).ok()) {
            if !self.add(&dir, program) {
                break;
            }
        }
    }

    pub fn forget(&self, ino: u64) {
        if self.table.remove(ino) {
            self.changed.store(true, Relaxed);
            self.unshared.add(Fact::Writers(ino));
        }
    }

    /// Takes in another host's record. Its programs come first, so that all hosts have one order.
    pub(super) fn merge(&self, ino: u64, mut theirs: Written) -> io::Result<()> {
        self.table.update(ino, |slot| {
            if let Some(ours) = slot.take_if(|ours| ours.born == theirs.born) {
                let more: Vec<_> =
                    ours.programs.into_iter().filter(|it| !theirs.programs.contains(it)).collect();
                theirs.programs.extend(more);
                theirs.programs.truncate(MAX_PROGRAMS);
            }
            slot.take_if(|ours| ours.born < theirs.born);
            slot.get_or_insert(theirs);
        })
    }

    pub(super) fn has_more(&self, ino: u64, theirs: &Written) -> bool {
        let extent = |written: &Written| (written.born, written.programs.len());
        self.table.get(ino).is_some_and(|ours| extent(&ours) > extent(theirs))
    }

    fn recorded(&self, stat: &Stat) -> Option<Vec<String>> {
        self.table.get(stat.ino).filter(|it| it.born == stat.born()).map(|it| it.programs)
    }

    /// Returns whether that is news.
    fn add(&self, stat: &Stat, program: &str) -> bool {
        let is_known = |programs: &[String]| programs.iter().any(|it| is_same_program(it, program));
        if self.recorded(stat).is_some_and(|programs| is_known(&programs)) {
            return false;
        }
        let _ = self.table.update(stat.ino, |slot| {
            slot.take_if(|written| written.born != stat.born());
            let new = || Written { born: stat.born(), programs: Vec::new() };
            let programs = &mut slot.get_or_insert_with(new).programs;
            if programs.len() >= MAX_PROGRAMS {
                // The first are most likely the daemon.
                programs.remove(MAX_PROGRAMS / 2);
            }
            programs.push(program.into());
        });
        self.changed.store(true, Relaxed);
        self.unshared.add(Fact::Writers(stat.ino));
        true
    }
}

/// These write on an operator's behalf. They own what they make, and never anything beside it.
fn is_utility(program: &str) -> bool {
    Utility::of(program).is_some()
}
