//! Reasons not to mount, each found before anything has been changed.

use std::path::Path;

use super::mountpoint::Guarded;
use crate::error::{Cannot, Result, fail};
use crate::sys::{Dir, Errno, ErrorExt, mounts, proc};
use crate::text::{inert, shell_word};

const PROCESSES_NAMED: usize = 10;

/// Clears a dead walguard mount at `dir`, and refuses a live one.
pub fn make_way(dir: &Path) -> Result<()> {
    let (shown, word) = (inert(dir), shell_word(dir));
    match Guarded::around(dir)? {
        None => Ok(()),
        Some(mount) if mount.dir != dir => {
            fail!(
                "{shown} is inside {}, which walguard already guards; add rules to that policy instead",
                inert(&mount.dir)
            )
        }
        Some(mount) if mount.is_dead() => {
            log::warn!(
                "clearing the dead walguard mount at {shown}; restart whatever had files open in it"
            );
            mount.detach(true).cannot(format_args!("clear the dead mount at {shown}"))
        }
        Some(_) => fail!(
            "{shown} is already mounted by walguard; use `walguard reload {word}` for a new policy, or `walguard unmount {word}` first"
        ),
    }
}

pub fn open_directory(dir: &Path) -> Result<Dir> {
    match Dir::open(dir) {
        Err(error) if error.is(Errno::NOTCONN) => {
            fail!(
                "{} is a dead mount of another FUSE program; clear it with `umount {}`",
                inert(dir),
                shell_word(dir)
            )
        }
        Err(error) if error.is(Errno::NOTDIR) => {
            fail!("{} is not a directory; give the directory that holds the files", inert(dir))
        }
        opened => opened.cannot(format_args!("open {}", inert(dir))),
    }
}

pub fn refuse_mounts_below(dir: &Path) -> Result<()> {
    let table = mounts::all().cannot("read the mount table")?;
    match table.iter().find(|mount| mount.point != dir && mount.point.starts_with(dir)) {
        None => Ok(()),
        Some(below) => fail!(
            "another filesystem ({}) is mounted at {}, below {}: the guard would hide it, and could not move its files to \
             quarantine; unmount it, or guard each filesystem's own directory",
            inert(&below.fs_type),
            inert(&below.point),
            inert(dir)
        ),
    }
}

/// A line for each process with a file or its working directory in `dir`, on the given device.
pub fn processes_inside(dir: &Path, device: u64, except: &[u32]) -> Vec<String> {
    let describe = |pid: u32| {
        let held = proc::held_files(pid).ok()?;
        let inside = |held: &&proc::Held| {
            held.path.starts_with(dir) && held.identity().is_some_and(|(dev, _)| dev == device)
        };
        let path = &held.iter().find(inside)?.path;
        Some(format!("pid {pid} ({}) holds {}", inert(&proc::program(pid)?), inert(path)))
    };
    let others = proc::pids().unwrap_or_default().into_iter().filter(|pid| !except.contains(pid));
    let mut lines: Vec<String> = others.filter_map(describe).collect();
    if lines.len() > PROCESSES_NAMED {
        let more = lines.split_off(PROCESSES_NAMED).len();
        lines.push(format!("and {more} more"));
    }
    lines
}
