//! The directories that lead to entries. Each copies the permissions of the one that it stands
//! for, so the quarantine shows a file only to those who could see it before.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::QuarantineDir;
use super::index::Index;
use crate::fault;
use crate::sys::attrs::{self, ACCESS_ACL};
use crate::sys::{self, Dir, Errno, Stat, creds};

const MAX_OPEN: usize = 32;

/// What the directories above a new entry are made like.
#[derive(Clone, Copy)]
pub struct Model<'a> {
    /// The top of the tree. Going up to DIR by `..` would lead into the guard's own mount.
    pub root: &'a Dir,
    /// The entry's parent in that tree.
    pub parent: Option<&'a Dir>,
    /// Stays the same for as long as the permissions in that tree do.
    pub version: Option<u64>,
}

pub(super) struct Folders {
    quarantine: QuarantineDir,
    index: Arc<Mutex<Index>>,
    /// In each folder, the directory that the last entry went into. The next is seldom far from it.
    recent: FxHashMap<PathBuf, Recent>,
}

struct Recent {
    path: PathBuf,
    dir: Dir,
    model_version: u64,
}

impl Folders {
    pub fn new(quarantine: QuarantineDir, index: Arc<Mutex<Index>>) -> Self {
        Self { quarantine, index, recent: FxHashMap::default() }
    }

    /// Opens `TIER/FOLDER/parents`, making what is missing. `EEXIST` means that this folder will
    /// not do: a file is in the way, or a directory has other permissions.
    pub fn open(&mut self, path: &Path, model: Model<'_>) -> io::Result<Dir> {
        let folder: PathBuf = path.iter().take(2).collect();
        let recent = self.recent.remove(&folder);
        let recent = recent.filter(|it| Some(it.model_version) == model.version);
        let (mut dir, mut so_far) = match &recent {
            Some(recent) => {
                let mut upwards = recent.path.ancestors().enumerate();
                let shared = upwards.find(|(_, dir)| below(dir, path).is_some());
                let (levels, shared) = shared.ok_or(Errno::INVAL)?;
                (recent.dir.ancestor(levels)?, shared.to_owned())
            }
            None => {
                let tier = sys::split(&folder).0;
                (self.open_tier(tier)?, tier.to_owned())
            }
        };
        let names: Vec<&OsStr> = below(&so_far, path).ok_or(Errno::INVAL)?.iter().collect();
        let mut like = None;
        for (step, name) in names.iter().enumerate() {
            like = match step {
                0 if recent.is_none() => model.parent.map(|_| model.root.clone()),
                0 => model.parent.and_then(|parent| parent.ancestor(names.len() - 1).ok()),
                _ => like.and_then(|like: Dir| like.subdir(name).ok()),
            };
            so_far.push(name);
            dir = enter(&dir, name, like.as_ref())?;
            self.measure(&so_far, &dir);
        }
        if self.recent.len() >= MAX_OPEN {
            self.recent.clear();
        }
        if let Some(model_version) = model.version {
            self.recent.insert(folder, Recent { path: so_far, dir: dir.clone(), model_version });
        }
        Ok(dir)
    }

    /// It never fails with `ENOENT`, which a caller would take to mean that its own file is gone.
    fn open_tier(&self, name: &Path) -> io::Result<Dir> {
        let opened = sys::optional(self.quarantine.folder(&name.to_string_lossy()))?;
        opened.ok_or_else(|| io::Error::other("the quarantine's folder is gone"))
    }

    /// For when another has removed one of them.
    pub fn close_recent(&mut self) {
        self.recent.clear();
    }

    /// Counts a directory's blocks, which grow with its names.
    pub fn measure(&self, path: &Path, dir: &Dir) {
        if let Ok(stat) = Stat::of(dir) {
            self.index.lock().set_folder_bytes(path, stat.allocated());
        }
    }

    /// Removes `path` and the directories above it as far as they are empty. Returns their bytes.
    pub fn prune(&mut self, path: &Path) -> u64 {
        let (folder, mut freed): (PathBuf, _) = (path.iter().take(2).collect(), 0);
        // The tiers' own directories stay.
        for dir in path.ancestors().take_while(|dir| dir.iter().nth(1).is_some()) {
            let (parent, name) = sys::split(dir);
            let removed = self.quarantine.dir.subdir(parent).and_then(|parent| parent.rmdir(name));
            if sys::optional(removed).is_err() {
                break;
            }
            freed += self.index.lock().set_folder_bytes(dir, 0);
            self.recent.remove(&folder);
        }
        freed
    }
}

/// [`Path::strip_prefix`] by bytes, which for a deep path is far quicker than by names.
fn below<'a>(dir: &Path, path: &'a Path) -> Option<&'a Path> {
    let rest = path.as_os_str().as_bytes().strip_prefix(dir.as_os_str().as_bytes())?;
    let rest = if rest.is_empty() { rest } else { rest.strip_prefix(b"/")? };
    Some(Path::new(OsStr::from_bytes(rest)))
}

fn enter(parent: &Dir, name: &OsStr, model: Option<&Dir>) -> io::Result<Dir> {
    match parent.find(name)? {
        None => make_like(parent, name, model),
        Some(stat) if !stat.is_dir() => Err(Errno::EXIST.into()),
        Some(_) => {
            let existing = parent.subdir(name)?;
            match model.filter(|_| creds::is_root()) {
                Some(model) if permissions(model)? != permissions(&existing)? => {
                    Err(Errno::EXIST.into())
                }
                _ => Ok(existing),
            }
        }
    }
}

fn make_like(parent: &Dir, name: &OsStr, model: Option<&Dir>) -> io::Result<Dir> {
    fault::step("save.mkdir")?;
    parent.mkdir(name, 0o700)?;
    let dir = parent.subdir(name)?;
    fault::step("save.mirror")?;
    if let Some(model) = model {
        attrs::mirror(model, &dir)?;
    }
    if !creds::is_root() {
        attrs::chmod(&dir, Stat::of(&dir)?.mode | 0o700)?;
    }
    Ok(dir)
}

fn permissions(dir: &Dir) -> io::Result<impl PartialEq> {
    let stat = Stat::of(dir)?;
    Ok((stat.uid, stat.gid, stat.mode, attrs::find_xattr(dir, ACCESS_ACL)?))
}
