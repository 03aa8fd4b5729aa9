//! Where a guard's log goes: standard error, which in the background is a file.

mod queue;

use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use super::spawn;
use crate::error::{Cannot, Result};
use crate::quarantine::Damage;
use crate::sys::{Stat, creds, stall};
use crate::text::{self, escaped};
use queue::{Health, LogQueue};

/// A command has none, and writes its lines itself.
static QUEUE: OnceLock<&LogQueue> = OnceLock::new();
static FILE: OnceLock<PathBuf> = OnceLock::new();

pub fn init() {
    let filter = env_logger::Env::new().filter_or("WALGUARD_LOG", "info,fuser=error");
    let target = env_logger::Target::Pipe(Box::new(Sink));
    let _ = env_logger::Builder::from_env(filter).format_target(false).target(target).try_init();
}

/// It is given one whole record at a time.
struct Sink;

impl Write for Sink {
    fn write(&mut self, record: &[u8]) -> io::Result<usize> {
        match QUEUE.get() {
            Some(queue) => queue.push(record),
            None => io::stderr().write_all(record)?,
        }
        Ok(record.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// From now on only a thread of its own waits for the log. Call it after any [`redirect`].
pub fn start_writer() {
    let queue: &LogQueue = Box::leak(Box::default());
    let write = move || {
        stall::stand_aside();
        loop {
            queue.write_next(|line| {
                let is_gone = || Stat::of(io::stderr()).is_ok_and(|it| it.nlink == 0);
                let reopened = FILE.get().filter(|_| is_gone()).map(|file| redirect(file));
                reopened.transpose().map_err(io::Error::other)?;
                io::stderr().write_all(line)
            });
        }
    };
    if spawn(stall::BYSTANDER, write).is_ok() {
        let _ = QUEUE.set(queue);
    }
}

/// Names the file behind standard error, so that it is made again if it is removed.
pub fn set_file(file: Option<&str>) {
    let _ = file.map(|file| FILE.set(file.into()));
}

pub fn is_stalled() -> bool {
    QUEUE.get().is_some_and(|queue| queue.health().is_stalled)
}

/// It never fails `check`, since the log protects nothing.
pub fn damage() -> Option<Damage> {
    let Health { is_stalled, failure, dropped } = QUEUE.get()?.health();
    let lost = format!("{} lost", text::count(dropped, "line is", "lines are"));
    let (found, fix) = match failure {
        _ if is_stalled => (
            format!("is stalled, so its lines wait in memory ({lost})"),
            "thaw or mend its disk; no call waits for it meanwhile",
        ),
        Some(why) => (
            format!("cannot be written: {why} ({lost})"),
            "make room on its disk, or mend it; the next line tries again",
        ),
        None if dropped > 0 => (
            format!("works again, but {lost}"),
            "`walguard log` has the deletes of that time; this note ends with the worker",
        ),
        None => return None,
    };
    Some(Damage::note(FILE.get().map_or(Path::new("the log"), |file| file), found).with_fix(fix))
}

/// A file named after the guarded directory, in the system's log directory or the user's.
pub fn default_file(dir: &Path) -> PathBuf {
    let variable =
        |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let state =
        || variable("XDG_STATE_HOME").or_else(|| Some(variable("HOME")?.join(".local/state")));
    let logs = if creds::is_root() { None } else { state() }.unwrap_or_else(|| "/var/log".into());
    let plain = |&byte: &u8| {
        if byte.is_ascii_alphanumeric() || b"._".contains(&byte) { byte as char } else { '-' }
    };
    let bytes = dir.as_os_str().as_bytes();
    let name: String = bytes[bytes.len().saturating_sub(200)..].iter().map(plain).collect();
    logs.join("walguard").join(format!("{}.log", name.trim_start_matches('-')))
}

/// Sends standard error to `path` from now on, for this process and its workers.
pub fn redirect(path: &Path) -> Result<()> {
    let open = || {
        std::fs::DirBuilder::new()
            .recursive(true)
            .mode(0o750)
            .create(path.parent().unwrap_or(path))?;
        let file = std::fs::File::options()
            .append(true)
            .create(true)
            .mode(0o640)
            .custom_flags(libc::O_NOFOLLOW)
            .open(path)?;
        io::Result::Ok(rustix::stdio::dup2_stderr(file)?)
    };
    open().cannot(format_args!("log to {} (choose another file with --log)", escaped(path)))
}
