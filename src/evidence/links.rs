//! The names of files that have several. A truncate names only an inode, and a lease may cover any
//! of its links, which the filesystem cannot list.
//!
//! Links that are made through the mount are noted. For the rest, the first question that needs
//! it has the tree walked once, which answers for every file.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use crate::quarantine::{self, Quarantine};
use crate::sys::{self, Dir, Stat};

#[derive(Clone)]
pub struct Link {
    pub path: PathBuf,
    /// Larger for a later one. `None` if this worker did not see it made.
    pub order: Option<u64>,
}

#[derive(Default)]
pub struct Links(Mutex<Known>);

#[derive(Default)]
struct Known {
    by_path: BTreeMap<PathBuf, u64>,
    by_inode: FxHashMap<u64, Names>,
    links_made: u64,
    directory_moves: u64,
}

#[derive(Clone, Default)]
struct Names {
    links: Vec<Link>,
    /// How many of its links the last walk found neither in the tree nor in quarantine.
    outside: usize,
}

impl Links {
    /// Every name that a file has in the tree. `hint` is a path that it may have.
    pub fn of(
        &self,
        root: &Dir,
        quarantine: &Quarantine,
        stat: &Stat,
        hint: Option<&Path>,
    ) -> io::Result<Vec<Link>> {
        let known = || {
            let mut names = self.0.lock().by_inode.get(&stat.ino).cloned().unwrap_or_default();
            let is_new = |path: &&Path| names.links.iter().all(|link| link.path != *path);
            let hinted = hint.filter(is_new).map(|path| Link { path: path.into(), order: None });
            names.links.extend(hinted);
            names.links.retain(|link| root.stat(&link.path).is_ok_and(|it| it.ino == stat.ino));
            names
        };
        let names = known();
        let found = names.links.len() + names.outside;
        if found >= stat.nlink as usize || found >= live_links(quarantine, stat) {
            return Ok(names.links);
        }
        self.walk(root, quarantine, stat)?;
        Ok(known().links)
    }

    /// The number of a file's links that are not entries.
    pub fn count(&self, quarantine: &Quarantine, stat: &Stat) -> usize {
        if stat.has_other_names() { live_links(quarantine, stat) } else { 1 }
    }

    /// Finds the names of `wanted`, and of every file that has several.
    fn walk(&self, root: &Dir, quarantine: &Quarantine, wanted: &Stat) -> io::Result<()> {
        let directory_moves = self.0.lock().directory_moves;
        let mut found = FxHashMap::from_iter([(wanted.ino, (*wanted, Vec::<PathBuf>::new()))]);
        let is_wanted = |stat: &Stat| stat.nlink > 1 || stat.ino == wanted.ino;
        root.walk(|dir, path, is_dir| {
            if !is_dir && let Some(stat) = dir.find(sys::split(path).1)?.filter(is_wanted) {
                found.entry(stat.ino).or_insert((stat, Vec::new())).1.push(path.into());
            }
            Ok(path != Path::new(quarantine::NAME))
        })?;
        for (ino, (stat, paths)) in found {
            let missing = live_links(quarantine, &stat).saturating_sub(paths.len());
            let mut known = self.0.lock();
            paths.into_iter().for_each(|path| known.add(ino, Link { path, order: None }));
            // A directory that moved during the walk may have hidden them.
            let outside = if known.directory_moves == directory_moves { missing } else { 0 };
            known.by_inode.entry(ino).or_default().outside = outside;
        }
        Ok(())
    }

    /// `new` has been made a link to the file at `old`.
    pub fn note_link(&self, ino: u64, old: Option<PathBuf>, new: PathBuf) {
        let known = &mut *self.0.lock();
        old.into_iter().for_each(|path| known.add(ino, Link { path, order: None }));
        known.links_made += 1;
        known.remove(&new);
        known.add(ino, Link { path: new, order: Some(known.links_made) });
    }

    /// A file has arrived at `path`.
    pub fn note_name(&self, stat: &Stat, path: &Path) {
        if stat.has_other_names() {
            self.0.lock().add(stat.ino, Link { path: path.into(), order: None });
        }
    }

    pub fn note_removed(&self, path: &Path) {
        self.0.lock().remove(path);
    }

    /// Follows files and directories that have been renamed at once.
    pub fn follow(&self, renames: &[(&Path, &Path)], is_dir: bool) {
        let known = &mut *self.0.lock();
        known.directory_moves += u64::from(is_dir);
        let mut moved = Vec::new();
        for &(from, to) in renames {
            let below = known.by_path.range(from.to_owned()..).map(|(path, _)| path);
            moved.extend(below.map_while(|old| Some((old.clone(), sys::rebase(old, from, to)?))));
        }
        let take = |(old, path): (PathBuf, PathBuf)| {
            known.take(&old).map(|(ino, link)| (ino, Link { path, ..link }))
        };
        let links: Vec<_> = moved.into_iter().filter_map(take).collect();
        links.into_iter().for_each(|(ino, link)| known.add(ino, link));
    }
}

fn live_links(quarantine: &Quarantine, stat: &Stat) -> usize {
    // An index that is incomplete only makes the count too high.
    let _ = quarantine.scanned.wait_for_all();
    (stat.nlink as usize).saturating_sub(quarantine.of_inode(stat.ino).len())
}

impl Known {
    fn add(&mut self, ino: u64, link: Link) {
        if self.by_path.get(&link.path) != Some(&ino) {
            self.remove(&link.path);
            self.by_path.insert(link.path.clone(), ino);
            self.by_inode.entry(ino).or_default().links.push(link);
        }
    }

    fn take(&mut self, path: &Path) -> Option<(u64, Link)> {
        let ino = self.by_path.remove(path)?;
        let links = &mut self.by_inode.get_mut(&ino)?.links;
        Some((ino, links.swap_remove(links.iter().position(|link| link.path == path)?)))
    }

    fn remove(&mut self, path: &Path) {
        if let Some((ino, _)) = self.take(path)
            && self.by_inode.get(&ino).is_some_and(|names| names.links.is_empty())
        {
            self.by_inode.remove(&ino);
        }
    }
}
