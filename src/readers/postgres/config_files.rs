//! The server's configuration files, which may be inside DIR or anywhere else.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::config::Files;
use crate::sys::{self, Dir, trusted};

const MAX_BYTES: u64 = 1 << 20;

pub struct ConfigFiles<'a> {
    /// The real files of DIR, which is at `mount`.
    pub root: &'a Dir,
    pub mount: &'a Path,
}

impl ConfigFiles<'_> {
    fn open(&self, dir: &Path) -> io::Result<Dir> {
        match dir.strip_prefix(self.mount) {
            Ok(inside) => self.root.subdir(inside),
            Err(_) => Ok(trusted::open(dir, Some(self.mount))?.0),
        }
    }
}

impl Files for ConfigFiles<'_> {
    fn read(&self, path: &Path) -> Option<Option<String>> {
        let (dir, name) = path.parent().zip(path.file_name()).filter(|_| path != self.mount)?;
        match sys::optional(self.open(dir).and_then(|dir| dir.read(name, MAX_BYTES))).ok()? {
            Some(bytes) if bytes.len() as u64 == MAX_BYTES => None,
            bytes => Some(bytes.map(|bytes| String::from_utf8_lossy(&bytes).into())),
        }
    }

    fn list(&self, dir: &Path) -> Option<Vec<PathBuf>> {
        let is_config = |name: &[u8]| name.ends_with(b".conf") && !name.starts_with(b".");
        let names = self.open(dir).and_then(|dir| dir.list()).ok()?.into_iter();
        let names = names.filter(|(name, is_dir)| !is_dir && is_config(name.as_bytes()));
        let mut paths: Vec<_> = names.map(|(name, _)| dir.join(name)).collect();
        paths.sort();
        Some(paths)
    }
}
