//! A directory of evidence that the policy names, which may be outside DIR.

use std::io;
use std::path::{Component, Path, PathBuf};
use std::time::SystemTime;

use parking_lot::Mutex;

use crate::evidence::{Doubt, Evidence, Listings, Site};
use crate::sys::{Dir, Errno, ErrorExt, Stat, mounts};

pub enum NamedDir {
    /// Relative to DIR.
    Inside(PathBuf),
    Outside(Outside),
}

pub struct Outside {
    path: PathBuf,
    mount_point: PathBuf,
    listings: Listings,
    /// No mount reports what changes there, so a listing lasts only while this mtime does.
    listed_at: Mutex<Option<SystemTime>>,
}

impl NamedDir {
    /// `path` is absolute, or relative to DIR. Nothing is opened yet.
    pub fn new(path: &Path, site: &Site) -> Result<Self, &'static str> {
        if path.components().any(|part| part == Component::ParentDir) {
            return Err("must not contain `..`; give the absolute path");
        }
        let relative = path.is_relative().then(|| path.strip_prefix(".").unwrap_or(path));
        let inside = site.relative(path).or(relative);
        Ok(match inside {
            Some(path) => Self::Inside(path.to_owned()),
            None => Self::Outside(Outside {
                path: path.to_owned(),
                mount_point: site.dir.clone(),
                listings: Listings::default(),
                listed_at: Mutex::default(),
            }),
        })
    }

    /// Shows `look` the directory, as a path within some evidence.
    pub fn visit<T>(
        &self,
        evidence: &Evidence<'_>,
        look: impl FnOnce(&Evidence<'_>, &Path) -> Result<T, Doubt>,
    ) -> Result<T, Doubt> {
        match self {
            Self::Inside(dir) => look(evidence, dir),
            Self::Outside(outside) => {
                let root =
                    outside.open().map_err(|error| Doubt::unreadable(&outside.path, &error))?;
                look(&Evidence::bare(&root, &outside.listings), Path::new(""))
            }
        }
    }
}

impl Outside {
    /// Follows no symlink: whoever owns a directory on the way could aim one at anything.
    fn open(&self) -> io::Result<Dir> {
        if self.enters_own_mount()? {
            return Err(io::Error::other("it is in a bind mount of the guarded directory"));
        }
        let below_root: PathBuf = self.path.components().skip(1).collect();
        let dir = Dir::open(Path::new("/"))?.subdir(below_root).map_err(|error| {
            let why = "part of it is a symlink or a file; give the path that `realpath` prints";
            if error.is(Errno::NOTDIR) { io::Error::other(why) } else { error }
        })?;
        let mtime = Stat::of(&dir)?.mtime;
        if self.listed_at.lock().replace(mtime) != Some(mtime) {
            self.listings.clear();
        }
        Ok(dir)
    }

    /// The guard would then be waiting for its own answer.
    fn enters_own_mount(&self) -> io::Result<bool> {
        let all = mounts::all()?;
        let mut own = all
            .iter()
            .filter(|mount| mount.point == self.mount_point && mount.fs_type.starts_with("fuse"));
        Ok(own.any(|own| {
            all.iter().any(|mount| mount.dev == own.dev && self.path.starts_with(&mount.point))
        }))
    }
}
