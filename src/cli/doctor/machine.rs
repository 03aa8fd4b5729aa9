//! The kernel, privileges and the disk.

use rustix::thread::{CapabilitySet, capabilities};

use crate::daemon::client::Target;
use crate::daemon::{PID_NAMESPACE, Status, mountpoint, refuse_squashed_root};
use crate::error::{Cannot, Result};
use crate::policy::Retention;
use crate::readers::{Check, Diagnosis, listing};
use crate::sys::{Dir, FileHandle, Space, creds, mounts, proc};
use crate::text::{escaped, shell_word, size};

const KERNEL: Check = Check("kernel");
const PRIVILEGES: Check = Check("privileges");
const FILESYSTEM: Check = Check("filesystem");
const SPACE: Check = Check("space");

/// The first with FUSE passthrough.
const GOOD_KERNEL: (u32, u32) = (6, 9);

/// A mount knows for certain what it was granted.
pub fn as_mounted(status: &Status) -> Vec<Diagnosis> {
    let fix = "with the daemon stopped, mount again as root on Linux 6.9 or later";
    let passthrough = match &status.passthrough_note {
        None => KERNEL.ok("reads and writes go straight to the real files"),
        Some(why) => KERNEL.note(
            format!("reads and writes are slower without passthrough: {}", escaped(why)),
            fix,
        ),
    };
    let resumable = match &status.resumable_note {
        None => KERNEL.ok("the worker can crash or be upgraded under a running daemon"),
        Some(why) => {
            let found = format!("a crash of the worker would stop the daemon: {}", escaped(why));
            if status.supervisor_pid.is_some() {
                KERNEL.note(
                    found,
                    "with the daemon stopped, mount again as root, over ext4, XFS or Btrfs",
                )
            } else {
                KERNEL.problem(found, "start the guard's unit, or run its `walguard mount` again; the daemon can keep running")
            }
        }
    };
    let locks = match status.shares_locks {
        true => KERNEL.ok("locks are shared with the real files"),
        false => KERNEL.note(
            "programs on the real files do not meet this mount's locks",
            "with the daemon stopped, mount again with this release, on Linux 5.1 or later",
        ),
    };
    [passthrough, resumable, locks]
        .into_iter()
        .chain(pid_namespace(status.in_pid_namespace))
        .collect()
}

pub fn syncfs(target: &Target) -> Diagnosis {
    if mounts::block::passes_syncfs(&target.dir) {
        return KERNEL.ok("syncfs reaches the real files");
    }
    KERNEL.note(
        "under a guard here, syncfs and `sync -f` report success and flush nothing; fsync and a plain `sync` work",
        match mounts::block::obstacle() {
            Some(lack) => format!("have backups and scripts use one of those; syncfs needs {lack}"),
            None => "with the daemon stopped, mount again as root, outside any container".into(),
        },
    )
}

/// With this, nothing else can be examined.
pub fn squashed_root(target: &Target) -> Option<Diagnosis> {
    let arguments = format!("mount {}", shell_word(&target.dir));
    let error = target
        .mount
        .is_none()
        .then(|| refuse_squashed_root(&target.dir, &target.dir, &arguments).err())??;
    Some(FILESYSTEM.problem_from(&error, "mount as its owner"))
}

pub fn before_mounting(target: &Target) -> Vec<Diagnosis> {
    let own = pid_namespace(proc::is_in_own_namespace());
    [kernel(), privileges(), filesystem(target)].into_iter().chain(own).collect()
}

fn pid_namespace(is_in_one: bool) -> Option<Diagnosis> {
    is_in_one.then(|| KERNEL.note(PID_NAMESPACE[0], PID_NAMESPACE[1]))
}

fn kernel() -> Diagnosis {
    if let Err(error) = mountpoint::open_device() {
        return KERNEL.problem_from(&error, "make /dev/fuse usable");
    }
    let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    let release = escaped(release.trim());
    if mounts::block::kernel_version() >= GOOD_KERNEL {
        return KERNEL.ok(format!("Linux {release} has FUSE, and is new enough for passthrough"));
    }
    KERNEL
        .note(format!("on Linux {release}, reads and writes are slower"), "run Linux 6.9 or later")
}

fn privileges() -> Diagnosis {
    let needed = CapabilitySet::SYS_ADMIN | CapabilitySet::DAC_READ_SEARCH;
    let has_them = capabilities(None).is_ok_and(|sets| sets.effective.contains(needed));
    match (creds::is_root(), has_them) {
        (true, true) => PRIVILEGES.ok("root, with the capabilities that a guard uses"),
        (true, false) => PRIVILEGES.problem(
            "root here lacks CAP_SYS_ADMIN or CAP_DAC_READ_SEARCH",
            "give the container or the unit both capabilities",
        ),
        (false, _) => PRIVILEGES.note(
            "an ordinary user's guard has no passthrough, and does not survive a crash of its worker",
            "mount as root",
        ),
    }
}

fn filesystem(target: &Target) -> Diagnosis {
    let table = mounts::all().unwrap_or_default();
    let below: Vec<String> = (table.iter().map(|mount| &mount.point))
        .filter(|point| point.starts_with(&target.dir) && **point != target.dir)
        .map(|point| escaped(point).to_string())
        .collect();
    if !below.is_empty() {
        return FILESYSTEM.problem(
            listing("a guard would hide these mounts, and so refuses to start:", &below),
            "guard each filesystem's own directory",
        );
    }
    match Dir::open(&target.dir).and_then(|dir| FileHandle::of(&dir)) {
        Ok(_) => FILESYSTEM.ok("it has the file handles that a restart needs"),
        Err(_) => FILESYSTEM.note(
            "it has no file handles, so a crash of the worker would stop the daemon",
            "keep the files on ext4, XFS or Btrfs",
        ),
    }
}

pub fn space(target: &Target, status: Option<&Status>) -> Result<Diagnosis> {
    let space = Dir::open(&target.dir).and_then(Space::of);
    let space = space.cannot(format_args!("measure {}", escaped(&target.dir)))?;
    let (free, min_free, held) = match status.map(|status| &status.state.quarantine) {
        Some(quarantine) => (quarantine.free, quarantine.min_free, quarantine.totals.allocated),
        None => (space.free_bytes, Retention::default().min_free.of(space.bytes), 0),
    };
    let found = format!(
        "{} free, min_free is {}, the quarantine holds {}",
        size(free),
        size(min_free),
        size(held)
    );
    let fix = match held {
        0 => "free some space, or grow the filesystem".to_owned(),
        _ => format!(
            "grow the filesystem, or `walguard purge {} --free SIZE`",
            shell_word(&target.dir)
        ),
    };
    Ok(if free < min_free {
        SPACE.problem(format!("{found}; routine deletes are no longer kept"), fix)
    } else if space.free_inodes < space.inodes / 100 {
        SPACE.problem(format!("only {} inodes are free", space.free_inodes), fix)
    } else {
        SPACE.ok(found)
    })
}
