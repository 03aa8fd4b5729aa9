//! Following paths that are not ours, any of which may lead into a mount that hangs.
//!
//! A thread that waits for a FUSE server may never end, and its process then cannot exit. So a
//! mount that has a server is first tried by a child process, which can be left behind.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};

use super::mounts::{self, Mount};
use super::{Errno, ErrorExt};
use crate::text::escaped;

const PATIENCE: Duration = Duration::from_secs(4);
const REMEMBERED_FOR: Duration = Duration::from_secs(60);
const MAX_SYMLINKS: usize = 40;

/// For each device that has been tried: when, and whether it answered.
static TRIED: Mutex<BTreeMap<u64, (Instant, bool)>> = Mutex::new(BTreeMap::new());

/// The mounts of one moment. Its calls fail with `TimedOut` where others would hang.
pub struct Reach(Vec<Mount>);

impl Reach {
    pub fn new() -> Self {
        Self(mounts::all().unwrap_or_default())
    }

    /// An absolute path with its symlinks resolved. If it is a mount point, the mount is not asked.
    pub fn resolve(&self, path: &Path) -> io::Result<PathBuf> {
        self.walk(PathBuf::from("/"), path, &mut 0)
    }

    /// The same, for a path that is to be examined or listed.
    pub fn enter(&self, path: &Path) -> io::Result<PathBuf> {
        self.resolve(path).and_then(|real| self.require_answer(&real).map(|()| real))
    }

    fn walk(&self, mut real: PathBuf, path: &Path, symlinks: &mut usize) -> io::Result<PathBuf> {
        for component in path.components() {
            match component {
                Component::RootDir => real = "/".into(),
                Component::ParentDir => drop(real.pop()),
                Component::Normal(name) => {
                    self.require_answer(&real)?;
                    let next = real.join(name);
                    real = match std::fs::read_link(&next) {
                        Err(error) if error.is(Errno::INVAL) => next,
                        _ if *symlinks == MAX_SYMLINKS => return Err(Errno::LOOP.into()),
                        target => {
                            *symlinks += 1;
                            self.walk(real, &target?, symlinks)?
                        }
                    };
                }
                Component::CurDir | Component::Prefix(_) => {}
            }
        }
        Ok(real)
    }

    fn require_answer(&self, real: &Path) -> io::Result<()> {
        let is_on_disk =
            |it: &Mount| rustix::fs::major(it.dev) != 0 && !it.fs_type.starts_with("fuse");
        match mounts::around(&self.0, real) {
            Some(mount)
                if !(is_on_disk(mount) || mount.point.parent().is_none() || answers(mount)) =>
            {
                let why = format!("the mount at {} does not answer", escaped(&mount.point));
                Err(io::Error::new(io::ErrorKind::TimedOut, why))
            }
            _ => Ok(()),
        }
    }
}

fn answers(mount: &Mount) -> bool {
    let known = TRIED.lock().get(&mount.dev).copied();
    if let Some((_, answered)) = known.filter(|(when, _)| when.elapsed() < REMEMBERED_FOR) {
        return answered;
    }
    let answered = try_in_child(&mount.point).unwrap_or(true);
    TRIED.lock().insert(mount.dev, (Instant::now(), answered));
    answered
}

/// Whether a `statfs`, which no kernel answers from its cache, comes back in time. An error will do.
fn try_in_child(point: &Path) -> io::Result<bool> {
    let point = CString::new(point.as_os_str().as_bytes())?;
    // SAFETY: the child makes only system calls, on memory that was ready before the fork.
    let child = unsafe {
        let pid = libc::fork();
        if pid == 0 {
            // Whoever reads our output must not wait for a child that is left behind.
            libc::close(libc::STDOUT_FILENO);
            libc::close(libc::STDERR_FILENO);
            libc::syscall(libc::SYS_close_range, 0, u32::MAX, 0);
            libc::statfs(point.as_ptr(), std::mem::MaybeUninit::uninit().as_mut_ptr());
            libc::_exit(0);
        }
        pid
    };
    let child = Pid::from_raw(child.max(0)).ok_or_else(io::Error::last_os_error)?;
    let ((ended, end), (may_reap, reaping)) = (mpsc::channel(), mpsc::channel::<()>());
    std::thread::Builder::new().spawn(move || {
        let wait = |flags| rustix::io::retry_on_intr(|| waitid(WaitId::Pid(child), flags));
        let _ = ended.send(wait(WaitIdOptions::EXITED | WaitIdOptions::NOWAIT).is_ok());
        // Until then its pid is nobody else's, and so is safe to kill.
        let _ = (reaping.recv(), wait(WaitIdOptions::EXITED));
    })?;
    let has_ended = end.recv_timeout(PATIENCE).is_ok();
    if !has_ended {
        let _ = kill_process(child, Signal::KILL);
    }
    drop(may_reap);
    Ok(has_ended)
}
