//! The mount table, read without touching any mount: a dead FUSE mount fails, and a stuck one hangs.

pub mod block;
mod loop_device;

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use rustc_hash::FxHashSet;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{Mode, OFlags};

const OWN_TABLE: &str = "/proc/self/mountinfo";

#[derive(Clone, Debug)]
pub struct Mount {
    pub id: u64,
    pub parent: u64,
    pub dev: u64,
    /// The directory of its filesystem that it shows.
    pub root: PathBuf,
    pub is_read_only: bool,
    /// The peer group that it passes new mounts on to, and those that it gets them from.
    pub shares_with: Option<u64>,
    pub receives_from: Vec<u64>,
    pub point: PathBuf,
    pub fs_type: String,
    pub source: String,
    options: String,
}

pub const GUARD_TYPE: &str = "fuse.walguard";
pub const BLOCK_GUARD_TYPE: &str = "fuseblk.walguard";

impl Mount {
    pub fn is_guard(&self) -> bool {
        [GUARD_TYPE, BLOCK_GUARD_TYPE].contains(&&*self.fs_type)
    }

    /// Whether another mount of its table is on top of it.
    pub fn is_covered(&self, table: &[Self]) -> bool {
        table.iter().any(|it| it.parent == self.id && it.id != self.id && it.point == self.point)
    }

    pub fn has_flag(&self, name: &str) -> bool {
        self.options.split(',').any(|option| option == name)
    }

    /// The value of one of the filesystem's own options, such as FUSE's `user_id`.
    pub fn option(&self, name: &str) -> Option<&str> {
        let mut pairs = self.options.split(',').filter_map(|option| option.split_once('='));
        Some(pairs.find(|(key, _)| *key == name)?.1)
    }
}

/// Every mount that this process sees. Of two at one place, the upper comes later.
pub fn all() -> io::Result<Vec<Mount>> {
    read(OWN_TABLE)
}

/// The mounts of each other namespace that can be seen, with a process that is in it.
pub fn of_other_namespaces() -> Vec<(u32, Vec<Mount>)> {
    let namespace = |pid| super::peer::mount_namespace(pid).ok();
    let mut seen: FxHashSet<_> = [namespace(std::process::id()), None].into_iter().collect();
    let firsts = super::proc::pids()
        .unwrap_or_default()
        .into_iter()
        .filter(|pid| seen.insert(namespace(*pid)));
    firsts.filter_map(|pid| Some((pid, of_process(pid).ok()?))).collect()
}

pub fn of_process(pid: u32) -> io::Result<Vec<Mount>> {
    read(&format!("/proc/{pid}/mountinfo"))
}

fn read(file: &str) -> io::Result<Vec<Mount>> {
    Ok(std::fs::read(file)?.split(|&byte| byte == b'\n').filter_map(parse).collect())
}

/// The mount that a resolved path is on.
pub fn around<'a>(table: &'a [Mount], path: &Path) -> Option<&'a Mount> {
    let above = table.iter().filter(|mount| path.starts_with(&mount.point));
    above.max_by_key(|mount| mount.point.as_os_str().len())
}

/// The real directory at a resolved path, under any guard: its device, and its path on that. These
/// are the same in every namespace that has the directory, wherever it has it.
pub fn real_place(table: &[Mount], path: &Path) -> Option<(u64, PathBuf)> {
    let bare: Vec<Mount> = table.iter().filter(|mount| !mount.is_guard()).cloned().collect();
    let home = around(&bare, path)?;
    Some((home.dev, super::rebase(path, &home.point, &home.root)?))
}

/// Tells when this process's mounts have changed, without reading them.
pub struct Watch(File);

impl Watch {
    pub fn open() -> io::Result<Self> {
        File::open(OWN_TABLE).map(Self)
    }

    /// Since it was last asked.
    pub fn has_changed(&self) -> bool {
        poll(&mut [PollFd::new(&self.0, PollFlags::PRI)], Some(&Timespec::default())) != Ok(0)
    }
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
    let groups = |tags: &[&str]| {
        let tagged =
            |field: String| field.split_once(':').filter(|it| tags.contains(&it.0))?.1.parse().ok();
        (6..dash).filter_map(text).filter_map(tagged).collect::<Vec<u64>>()
    };
    // NFS gives `/` as every mount's root, and has the real one in its source, `HOST:/PATH`.
    let (fs_type, source) = (text(dash + 1)?, *fields.get(dash + 2)?);
    let root = match source.windows(2).position(|pair| pair == b":/") {
        Some(colon) if fs_type.starts_with("nfs") => &source[colon + 1..],
        _ => fields.get(3)?,
    };
    Some(Mount {
        id: text(0)?.parse().ok()?,
        parent: text(1)?.parse().ok()?,
        root: OsString::from_vec(unescape(root)).into(),
        is_read_only: fields.get(5)?.starts_with(b"ro"),
        shares_with: groups(&["shared"]).pop(),
        receives_from: groups(&["shared", "master", "propagate_from"]),
        dev: rustix::fs::makedev(major.parse().ok()?, minor.parse().ok()?),
        point: OsString::from_vec(unescape(fields.get(4)?)).into(),
        fs_type,
        source: text(dash + 2)?,
        options: text(dash + 3)?,
    })
}

/// The kernel writes white space and backslashes as `\ooo`.
pub fn unescape(mut field: &[u8]) -> Vec<u8> {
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
