//! The mount table, read without touching any mount: a dead FUSE mount fails, and a stuck one hangs.

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};

#[derive(Clone, Debug)]
pub struct Mount {
    pub dev: u64,
    pub point: PathBuf,
    pub fs_type: String,
    pub source: String,
    options: String,
}

impl Mount {
    /// The value of one of the filesystem's own options, such as FUSE's `user_id`.
    pub fn option(&self, name: &str) -> Option<&str> {
        let mut pairs = self.options.split(',').filter_map(|option| option.split_once('='));
        Some(pairs.find(|(key, _)| *key == name)?.1)
    }
}

/// Every mount that this process sees. Of two at one place, the upper comes later.
pub fn all() -> io::Result<Vec<Mount>> {
    let table = std::fs::read("/proc/self/mountinfo")?;
    Ok(table.split(|&byte| byte == b'\n').filter_map(parse).collect())
}

/// The uppermost mount at exactly this resolved path.
pub fn at(point: &Path) -> io::Result<Option<Mount>> {
    Ok(all()?.into_iter().rfind(|mount| mount.point == point))
}

/// The absolute path with its symlinks resolved. If it is a mount point, the mount is not asked.
pub fn resolve(path: &Path) -> io::Result<PathBuf> {
    // Rebuilding the path drops a trailing `/` or `/.`, either of which would enter the mount.
    let path: PathBuf = path.components().collect();
    super::path_of(rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?)
}

fn parse(line: &[u8]) -> Option<Mount> {
    let fields: Vec<&[u8]> = line.split(|&byte| byte == b' ').collect();
    let dash = fields.iter().position(|field| *field == b"-")?;
    let text = |index: usize| Some(String::from_utf8_lossy(fields.get(index)?).into_owned());
    let device = text(2)?;
    let (major, minor) = device.split_once(':')?;
    Some(Mount {
        dev: rustix::fs::makedev(major.parse().ok()?, minor.parse().ok()?),
        point: OsString::from_vec(unescape(fields.get(4)?)).into(),
        fs_type: text(dash + 1)?,
        source: text(dash + 2)?,
        options: text(dash + 3)?,
    })
}

/// The kernel writes white space and backslashes as `\ooo`.
fn unescape(mut field: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(field.len());
    loop {
        let (byte, rest) = match field {
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', rest @ ..] => {
                ((a - b'0') << 6 | (b - b'0') << 3 | (c - b'0'), rest)
            }
            [byte, rest @ ..] => (*byte, rest),
            [] => return bytes,
        };
        bytes.push(byte);
        field = rest;
    }
}
