//! Many files, made quickly. A quarantine is plain files, so it too is filled with nothing mounted.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use crate::guard::Guard;
use crate::{Bench, Result, run};

/// In each directory of a tree, and so in each incident.
const FILES_PER_DIR: usize = 1000;
const THREADS: usize = 4;

/// A number of files below a directory that has a quarantine.
pub struct Tree {
    pub dir: PathBuf,
    pub files: usize,
    /// The quarantine's tier that they are in, if they are not in place.
    tier: Option<&'static str>,
}

impl Tree {
    pub fn new(bench: &Bench, dir: PathBuf, files: usize, content: &[u8]) -> Result<Self> {
        let tree = Self { dir: Guard::prepare(bench, dir)?, files, tier: None };
        (0..tree.groups()).try_for_each(|group| fs::create_dir(tree.group_dir(group)))?;
        tree.for_each_file(|path| fs::write(path, content))?;
        Ok(tree)
    }

    /// Moves the files to "routine" or "unsafe", as if each directory had gone in one incident.
    pub fn quarantine(&mut self, tier: &'static str) -> Result<()> {
        let old: Vec<PathBuf> = (0..self.groups()).map(|group| self.group_dir(group)).collect();
        self.tier = Some(tier);
        for (group, old) in old.iter().enumerate() {
            fs::create_dir(self.parent(group))?;
            fs::rename(old, self.group_dir(group))?;
        }
        run::flush(&self.dir)
    }

    pub fn for_each_file(&self, visit: impl Fn(&Path) -> io::Result<()> + Sync) -> Result<()> {
        let visit_group = |group: usize| -> Result<()> {
            let (dir, first) = (self.group_dir(group), group * FILES_PER_DIR);
            for number in first..self.files.min(first + FILES_PER_DIR) {
                visit(&dir.join(segment(number)))?;
            }
            run::go_on()
        };
        let share = |thread| (thread..self.groups()).step_by(THREADS).try_for_each(visit_group);
        run::in_parallel(THREADS, share).map(drop)
    }

    fn groups(&self) -> usize {
        self.files.div_ceil(FILES_PER_DIR)
    }

    fn parent(&self, group: usize) -> PathBuf {
        // An entry's age comes from its ctime, so the time in this name does not expire it.
        let incident = format!("2020-01-01T00-00-00Z-bench-1-{group:06x}");
        match self.tier {
            Some(tier) => self.dir.join(".quarantine").join(tier).join(incident),
            None => self.dir.clone(),
        }
    }

    fn group_dir(&self, group: usize) -> PathBuf {
        self.parent(group).join(format!("wal-{group:04}"))
    }
}

/// A name as long as PostgreSQL's.
pub fn segment(number: usize) -> String {
    format!("{number:024X}")
}

/// Makes this many empty files in a directory, then deletes them. Returns each delete's seconds.
pub fn time_deletes(dir: &Path, files: usize) -> Result<Vec<f64>> {
    run::go_on()?;
    fs::create_dir_all(dir)?;
    // New names each time: deleting a path again starts a new folder in the quarantine.
    let first = fastrand::usize(..usize::MAX - files);
    let paths: Vec<_> = (first..first + files).map(|number| dir.join(segment(number))).collect();
    paths.iter().try_for_each(|path| fs::write(path, []))?;
    paths.iter().map(|path| Ok(run::time(|| fs::remove_file(path))?)).collect()
}
