//! Attaching and detaching the mount, and finding the guard behind one.

use std::ffi::CString;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use rustix::fs::StatVfsMountFlags as Flags;
use rustix::mount::{MountFlags, UnmountFlags};
use serde::{Deserialize, Serialize};

use crate::error::{Cannot, Error, Result};
use crate::sys::mounts::{self, Mount, block};
use crate::sys::peer::Peer;
use crate::sys::{Dir, Errno, creds, message};
use crate::text::escaped;

const SOCKETS: &str = "/run/walguard";

/// Where a guard listens. The mount table has it, as the mount's source and owner.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Address {
    name: String,
    uid: u32,
}

impl Address {
    /// The name ends with a mark of the directory to cover, which a dead mount still shows.
    pub fn new(dir: &Path) -> Self {
        let mark = mounts::all().ok().and_then(|table| mark_of(&table, dir));
        let mark = mark.map(|mark| format!("-{mark}")).unwrap_or_default();
        let name = format!("walguard-{:012x}{mark}", fastrand::u64(..1 << 48));
        Self { name, uid: creds::me().uid }
    }

    pub fn mark(&self) -> Option<&str> {
        self.name.split('-').nth(2)
    }

    /// Root's is a file, which other network namespaces can reach. An ordinary user has no place
    /// for one that every session agrees on, and gets an abstract socket.
    fn file(&self) -> Option<PathBuf> {
        (self.uid == 0).then(|| Path::new(SOCKETS).join(format!("{}.sock", self.name)))
    }

    fn socket(&self) -> io::Result<SocketAddr> {
        self.file()
            .map_or_else(|| SocketAddr::from_abstract_name(&self.name), SocketAddr::from_pathname)
    }

    /// Anyone can connect. The worker then goes by who the peer is.
    pub fn listen(&self) -> io::Result<UnixListener> {
        if self.file().is_some() {
            std::fs::DirBuilder::new().recursive(true).mode(0o755).create(SOCKETS)?;
        }
        let listener = UnixListener::bind_addr(&self.socket()?)?;
        self.file().map_or(Ok(()), |file| {
            std::fs::set_permissions(file, PermissionsExt::from_mode(0o666))
        })?;
        Ok(listener)
    }

    pub fn connect(&self) -> io::Result<UnixStream> {
        let stream = UnixStream::connect_addr(&self.socket()?)?;
        // Anyone can take over the abstract name of a dead guard.
        let is_guard = Peer::of(&stream)?.uid == self.uid;
        if is_guard { Ok(stream) } else { Err(io::ErrorKind::ConnectionRefused.into()) }
    }

    /// The supervisor, even if it has died since it began to listen. `None` from a pid namespace
    /// that does not show it.
    pub fn listener_pid(&self) -> Option<u32> {
        Peer::of(self.connect().ok()?).ok()?.pid
    }

    pub fn clear(&self) {
        let _ = self.file().map(std::fs::remove_file);
    }
}

fn mark_of(table: &[Mount], dir: &Path) -> Option<String> {
    let (device, path) = mounts::real_place(table, dir)?;
    let key = crate::hash::key([&device.to_le_bytes()[..], path.as_os_str().as_bytes()]);
    Some(format!("{:08x}", key as u32))
}

impl std::fmt::Display for Address {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.file() {
            Some(file) => write!(f, "{}", file.display()),
            None => write!(f, "@{}", self.name),
        }
    }
}

/// A walguard mount, alive or not.
#[derive(Clone, Debug)]
pub struct Guarded {
    pub dir: PathBuf,
    pub address: Address,
    pub device_number: u64,
}

impl Guarded {
    pub fn from_mount(mount: Mount) -> Option<Self> {
        let is_ours = mount.is_guard()
            && mount.source.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
        let uid = mount.option("user_id")?.parse().ok().filter(|_| is_ours)?;
        Some(Self {
            dir: mount.point,
            address: Address { name: mount.source, uid },
            device_number: mount.dev,
        })
    }

    /// The walguard mount that a resolved path is at or in.
    pub fn around(path: &Path) -> Result<Option<Self>> {
        let table = mounts::all().cannot("read the mount table")?;
        Ok(mounts::around(&table, path).cloned().and_then(Self::from_mount))
    }

    /// Whether it was bound here, as a container's volume is, so that the real files are not under it.
    pub fn is_view(&self, table: &[Mount]) -> bool {
        self.address.mark().zip(mark_of(table, &self.dir)).is_some_and(|(made, here)| made != here)
    }

    /// Whether both its processes are gone. The kernel then answers for them, at once.
    pub fn is_dead(&self) -> bool {
        let is_cut_off = |error| [Errno::NOTCONN, Errno::CONNABORTED].contains(&error);
        // Only its owner may look at a mount without `allow_other`, so that others get no error.
        self.address.connect().is_err()
            && rustix::fs::statvfs(&self.dir).map_or_else(is_cut_off, |fs| fs.f_blocks == 0)
    }

    /// `lazily` detaches it even if it is in use. A `fuseblk` mount's end waits for a worker's
    /// answer, unless nobody has the device open any more.
    pub fn detach(&self, lazily: bool) -> io::Result<()> {
        let serves_on = self.is_view(&mounts::all()?) && !self.is_dead();
        if creds::is_root() {
            let flags = if lazily { UnmountFlags::DETACH } else { UnmountFlags::empty() };
            rustix::mount::unmount(&self.dir, flags | UnmountFlags::NOFOLLOW)?;
        } else {
            let mut command = Command::new("fusermount3");
            run_helper(
                command
                    .args(if lazily { &["-u", "-z"][..] } else { &["-u"] })
                    .arg("--")
                    .arg(&self.dir),
            )?;
        }
        if !serves_on {
            self.address.clear();
        }
        Ok(())
    }
}

/// Resolves a DIR argument.
pub fn resolve(dir: &Path) -> Result<PathBuf> {
    mounts::resolve(dir).map_err(|error| {
        let cause = match error.kind() {
            io::ErrorKind::NotFound => "it does not exist; check the path, or make the directory first".into(),
            io::ErrorKind::PermissionDenied if creds::is_root() => format!(
                "{error}; root is kept out by an NFS server that squashes it, and by another user's FUSE mount, so run this as the owner"
            ),
            _ => error.to_string(),
        };
        Error::Failed(format!("cannot use {}: {cause}", escaped(dir)))
    })
}

pub fn open_device() -> Result<OwnedFd> {
    let opened = std::fs::File::options().read(true).write(true).open("/dev/fuse");
    opened.map(OwnedFd::from).map_err(|error| {
        let advice = match error.kind() {
            io::ErrorKind::PermissionDenied => {
                "run as root, or make it usable by all with `chmod 666 /dev/fuse`"
            }
            _ => "load the driver with `modprobe fuse`, or give a container `--device /dev/fuse`",
        };
        Error::Failed(format!("cannot open /dev/fuse: {error}; {advice}"))
    })
}

/// Mounts over `dir`, and returns the device that serves it. `labels` follow the other options.
pub fn attach(
    device: OwnedFd,
    dir: &Path,
    root: &Dir,
    address: &Address,
    labels: &str,
) -> io::Result<OwnedFd> {
    if !creds::is_root() {
        let options =
            format!("default_permissions,subtype=walguard,fsname={}{labels}", address.name);
        // Allowed only with `user_allow_other` in /etc/fuse.conf.
        return attach_by_helper(dir, &format!("{options},allow_other"))
            .or_else(|_| attach_by_helper(dir, &options));
    }
    // The mount allows no more than the filesystem under it.
    let under = rustix::fs::fstatvfs(root)?.f_flag;
    let same = [
        (Flags::NOSUID, MountFlags::NOSUID),
        (Flags::NODEV, MountFlags::NODEV),
        (Flags::NOEXEC, MountFlags::NOEXEC),
    ];
    let flags = same
        .into_iter()
        .filter(|(theirs, _)| under.contains(*theirs))
        .map(|(_, ours)| ours)
        .collect();
    let (fd, gid) = (device.as_raw_fd(), creds::me().gid);
    let options = CString::new(format!(
        "fd={fd},rootmode=40000,user_id=0,group_id={gid},default_permissions,allow_other{labels}"
    ))?;
    if block::obstacle().is_none() {
        match block::mount((Path::new(SOCKETS), &address.name), dir, flags, &options) {
            Ok(()) => return Ok(device),
            Err(error) => log::warn!(
                "syncfs in {} will flush nothing, as it cannot be mounted on a loop device: {error}",
                escaped(dir)
            ),
        }
    }
    rustix::mount::mount(&address.name, dir, mounts::GUARD_TYPE, flags, options.as_c_str())?;
    Ok(device)
}

fn attach_by_helper(dir: &Path, options: &str) -> io::Result<OwnedFd> {
    let (ours, theirs) = message::pair()?;
    run_helper(
        Command::new("fusermount3")
            .args(["-o", options, "--"])
            .arg(dir)
            .env("_FUSE_COMMFD", "0")
            .stdin(theirs),
    )?;
    message::receive(ours, &mut [0])?
        .1
        .pop()
        .ok_or_else(|| io::Error::other("fusermount3 sent no descriptor"))
}

fn run_helper(command: &mut Command) -> io::Result<()> {
    let output = command.env("LC_ALL", "C").stdout(Stdio::null()).output();
    let output = output.map_err(|error| {
        io::Error::other(format!("cannot run fusermount3 ({error}); install fuse3"))
    })?;
    match String::from_utf8_lossy(&output.stderr).trim() {
        _ if output.status.success() => Ok(()),
        said if said.ends_with("busy") => Err(Errno::BUSY.into()),
        said => Err(io::Error::other(escaped(said).to_string())),
    }
}
