//! Where the guard is.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::text::exact;

/// All paths are absolute.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Site {
    /// The mount point, with symlinks resolved.
    #[serde(with = "exact")]
    pub dir: PathBuf,
    /// The mount point as the operator spelled it, which may be a symlink in a data directory.
    #[serde(with = "exact")]
    pub given: PathBuf,
    /// The real files: `dir` itself, unless there is a `--backing`.
    #[serde(with = "exact")]
    pub real: PathBuf,
}

impl Site {
    /// An absolute path as one relative to DIR, if it is spelled as one in it.
    pub fn relative<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        [&self.dir, &self.given, &self.real].into_iter().find_map(|dir| path.strip_prefix(dir).ok())
    }
}
