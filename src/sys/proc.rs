//! What `/proc` says about other processes. Any of them may be gone by the time that we ask.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

const PF_EXITING: u64 = 0x4;
const PF_FORKNOEXEC: u64 = 0x40;

/// The fields of `/proc/PID/stat` that walguard uses.
#[derive(Clone, Copy, Debug)]
pub struct Task {
    pub parent: u32,
    /// Clock ticks from boot to its start: with the pid, this names one process for good.
    pub started: u64,
    /// Where its code and stack begin. A fork keeps them, and an exec moves them.
    pub image: (u64, u64),
    /// As `waitpid` would report it, once the task is exiting.
    pub exit_status: u64,
    flags: u64,
}

impl Task {
    pub fn read(pid: u32) -> Option<Self> {
        TaskFile::open(pid)?.read()
    }

    pub fn is_exiting(&self) -> bool {
        self.flags & PF_EXITING != 0
    }

    pub fn forked_without_exec(&self) -> bool {
        self.flags & PF_FORKNOEXEC != 0
    }
}

/// An open `/proc/PID/stat`. It is cheaper to read again than to open, and never changes owner.
pub struct TaskFile(File);

impl TaskFile {
    pub fn open(pid: u32) -> Option<Self> {
        // By way of `task`, the kernel does not add up the times of all threads.
        File::open(format!("/proc/{pid}/task/{pid}/stat")).ok().map(Self)
    }

    pub fn read(&self) -> Option<Task> {
        let mut buffer = [0; 1280];
        let length = self.0.read_at(&mut buffer, 0).ok()?;
        // The second field is a name in brackets, and may hold anything.
        let after_name = buffer[..length].rsplit(|&byte| byte == b')').next()?;
        let fields: Vec<&str> = str::from_utf8(after_name).ok()?.split_ascii_whitespace().collect();
        let field = |number: usize| fields.get(number - 3)?.parse::<u64>().ok();
        Some(Task {
            parent: field(4)? as u32,
            flags: field(9)?,
            started: field(22)?,
            image: (field(26)?, field(28)?),
            exit_status: field(52)?,
        })
    }
}

/// The start of one of a process's files.
fn read(pid: u32, name: &str, limit: u64) -> Option<Vec<u8>> {
    let mut bytes = Vec::with_capacity(limit.min(4096) as usize);
    let file = File::open(format!("/proc/{pid}/{name}")).ok()?;
    file.take(limit).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}

/// The numbers on the line `key` of a file of `key: value` lines.
fn numbers(text: &[u8], key: &str) -> Vec<u64> {
    let mut lines = text.split(|&byte| byte == b'\n');
    let line = lines.find_map(|line| line.strip_prefix(key.as_bytes())?.strip_prefix(b":"));
    let line = String::from_utf8_lossy(line.unwrap_or_default());
    line.split_ascii_whitespace().filter_map(|word| word.parse().ok()).collect()
}

/// The process that a thread belongs to.
pub fn process_of(tid: u32) -> Option<u32> {
    Some(*numbers(&read(tid, "status", 1024)?, "Tgid").first()? as u32)
}

pub fn has_group(tid: u32, gid: u32) -> bool {
    read(tid, "status", 1 << 20).is_some_and(|text| numbers(&text, "Groups").contains(&gid.into()))
}

/// An open `/proc/PID/statm`.
pub struct MemoryFile(File);

impl MemoryFile {
    pub fn open(tid: u32) -> Option<Self> {
        File::open(format!("/proc/{tid}/statm")).ok().map(Self)
    }

    /// Whether the thread has given up its memory, which an exit does before it closes its files.
    ///
    /// Ask this before [`Task::read`] of a thread that is closing a file. It may be in `exec`,
    /// holding a lock that `stat` waits for on many kernels, while it waits for us. This takes none.
    pub fn is_empty(&self) -> Option<bool> {
        let mut size = [0; 2];
        self.0.read_at(&mut size, 0).ok().map(|_| size == *b"0 ")
    }
}

/// The base name of the executable, or failing that the name that the process goes by.
pub fn program(pid: u32) -> Option<OsString> {
    let name = match fs::read_link(format!("/proc/{pid}/exe")) {
        Ok(path) => path.file_name()?.as_bytes().to_vec(),
        Err(_) => read(pid, "comm", 64)?.trim_ascii_end().to_vec(),
    };
    // A package upgrade replaces the executable under a running daemon.
    let name = name.strip_suffix(b" (deleted)").unwrap_or(&name);
    Some(OsString::from_vec(name.to_vec()))
}

/// The first `limit` bytes of the command line, with spaces between the arguments.
pub fn command_line(pid: u32, limit: u64) -> Option<OsString> {
    let bytes = read(pid, "cmdline", limit)?;
    let spaced: Vec<u8> = bytes.iter().map(|&byte| if byte == 0 { b' ' } else { byte }).collect();
    Some(OsString::from_vec(spaced.trim_ascii_end().to_vec())).filter(|line| !line.is_empty())
}

/// The innermost systemd service or scope that the process runs in.
pub fn systemd_unit(pid: u32) -> Option<String> {
    let groups = String::from_utf8(read(pid, "cgroup", 8192)?).ok()?;
    let mut names = groups.rsplit(['/', '\n']);
    let unit = names.find(|name| name.ends_with(".service") || name.ends_with(".scope"))?;
    Some(unit.to_owned())
}

/// An open `/proc/loadavg`.
pub struct Load(File);

impl Load {
    pub fn open() -> Option<Self> {
        File::open("/proc/loadavg").ok().map(Self)
    }

    /// How many of the machine's tasks have a core or are waiting for one, at this instant.
    pub fn runnable(&self) -> Option<usize> {
        let mut buffer = [0; 96];
        let length = self.0.read_at(&mut buffer, 0).ok()?;
        str::from_utf8(&buffer[..length]).ok()?.split([' ', '/']).nth(3)?.parse().ok()
    }
}

pub fn pids() -> io::Result<Vec<u32>> {
    let names = fs::read_dir("/proc")?.filter_map(|entry| Some(entry.ok()?.file_name()));
    Ok(names.filter_map(|name| name.to_str()?.parse().ok()).collect())
}

/// A file that a process holds, as a descriptor or as its working directory.
pub struct Held {
    pub path: PathBuf,
    link: PathBuf,
}

impl Held {
    /// The device and inode, from the kernel's cache. Even a FUSE filesystem is not asked.
    pub fn identity(&self) -> Option<(u64, u64)> {
        identity(&self.link)
    }
}

fn identity(link: &Path) -> Option<(u64, u64)> {
    use rustix::fs::{AtFlags, CWD, StatxFlags, makedev, statx};
    let raw = statx(CWD, link, AtFlags::STATX_DONT_SYNC, StatxFlags::INO).ok()?;
    Some((makedev(raw.stx_dev_major, raw.stx_dev_minor), raw.stx_ino))
}

/// The working directory and every open file of a process.
pub fn held_files(pid: u32) -> io::Result<Vec<Held>> {
    let descriptors = fs::read_dir(format!("/proc/{pid}/fd"))?.flatten().map(|entry| entry.path());
    let links = descriptors.chain([format!("/proc/{pid}/cwd").into()]);
    Ok(links.filter_map(|link| Some(Held { path: fs::read_link(&link).ok()?, link })).collect())
}

/// Whether a process has a descriptor for the inode with this device and number.
pub fn has_open(pid: u32, inode: (u64, u64)) -> io::Result<bool> {
    let mut descriptors = fs::read_dir(format!("/proc/{pid}/fd"))?.flatten();
    Ok(descriptors.any(|entry| identity(&entry.path()) == Some(inode)))
}
