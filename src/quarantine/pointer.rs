//! How commands that run with nothing mounted find a quarantine or a backing directory elsewhere.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::sys::{Dir, Stat, attrs, creds};

/// A path left on a directory as an extended attribute.
#[derive(Clone, Copy)]
pub struct Pointer(&'static str);

impl Pointer {
    pub const QUARANTINE: Self = Self("walguard.quarantine");
    pub const BACKING: Self = Self("walguard.backing");

    /// Root has an attribute that the directory's owner cannot set.
    fn name(self) -> String {
        format!("{}.{}", if creds::is_root() { "trusted" } else { "user" }, self.0)
    }

    pub fn read(self, dir: &Dir) -> Option<PathBuf> {
        let find = |name: &str| {
            let bytes = attrs::find_xattr(dir, name).ok()??;
            Some(PathBuf::from(OsStr::from_bytes(&bytes)))
        };
        // Root follows the owner's own pointer only to something that is the owner's too.
        let owner = |dir: &Dir| Stat::of(dir).ok().map(|stat| stat.uid);
        let is_theirs = |path: &PathBuf| Dir::open(path).is_ok_and(|to| owner(&to) == owner(dir));
        find(&self.name()).or_else(|| find(&format!("user.{}", self.0)).filter(is_theirs))
    }

    pub fn write(self, dir: &Dir, path: Option<&Path>) -> io::Result<()> {
        // The second copy is for the directory's owner, who cannot read `trusted` attributes.
        let names = [self.name(), format!("user.{}", self.0)];
        for (index, name) in names.iter().enumerate() {
            let written = match path {
                _ if attrs::find_xattr(dir, name)?.as_deref()
                    == path.map(|path| path.as_os_str().as_bytes()) =>
                {
                    Ok(())
                }
                Some(path) => attrs::set_xattr(dir, name, path.as_os_str().as_bytes(), 0),
                None => attrs::remove_xattr(dir, name),
            };
            if index == 0 {
                written?;
            }
        }
        Ok(())
    }
}
