//! What stands between an entry and its place.

use std::io;
use std::path::{Path, PathBuf};

use crate::quarantine::Entry;
use crate::sys::{Dir, Stat};
use crate::text::escaped;

/// Why an entry stays in quarantine.
#[derive(Debug, thiserror::Error)]
pub enum Obstacle {
    #[error(
        "that name exists already; add --replace to move what has it into quarantine, or use --to DIR"
    )]
    Occupied,
    #[error("a directory with files in it has that name; move it away, or use --to DIR")]
    Directory,
    #[error("{} is no longer a directory, and a symlink is never followed; move it away, or use --to DIR", escaped(.0))]
    Parent(PathBuf),
    #[error("{} has another owner than it had then, so only root may restore there", escaped(.0))]
    Owner(PathBuf),
    #[error("a process has just opened that file for writing; stop it first")]
    Writer,
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Obstacle {
    /// For the way through a commit, which has to see a full disk for what it is.
    pub fn into_io(self) -> io::Error {
        match self {
            Self::Io(error) => error,
            obstacle => io::Error::other(obstacle),
        }
    }
}

/// What has the entry's name now, if that may be replaced.
pub fn occupant(root: &Dir, entry: &Entry, replace: bool) -> Result<Option<Stat>, Obstacle> {
    let Some(occupant) = root.find(entry.path())? else {
        let is_file = |path: &&Path| root.stat(path).is_ok_and(|stat| !stat.is_dir());
        let blocker = entry.path().ancestors().skip(1).find(is_file);
        return blocker.map_or(Ok(None), |path| Err(Obstacle::Parent(path.to_owned())));
    };
    match occupant.is_dir() {
        _ if entry.is_back_as(&occupant) => Ok(Some(occupant)),
        true if !root.subdir(entry.path())?.is_empty()? => Err(Obstacle::Directory),
        _ if replace => Ok(Some(occupant)),
        _ => Err(Obstacle::Occupied),
    }
}
