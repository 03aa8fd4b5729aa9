//! The limits that this process runs under. They can change while it runs.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};
use rustix::process::{Resource, getrlimit};

/// The most bytes of memory that it may use, if anything sets a limit.
pub fn memory() -> Option<u64> {
    let of_group = |group: PathBuf| {
        ["memory.max", "memory.high", "memory.limit_in_bytes"].map(|name| number(&group, name))
    };
    let of_groups = control_groups("memory").into_iter().flat_map(of_group);
    of_groups.chain([getrlimit(Resource::Data).current]).flatten().min()
}

/// How many more threads or processes it can start at the most, if anything sets a limit.
pub fn spare_tasks() -> Option<u64> {
    let of_group = |group: PathBuf| {
        Some(number(&group, "pids.max")?.saturating_sub(number(&group, "pids.current")?))
    };
    let of_user = getrlimit(Resource::Nproc).current.filter(|_| !super::creds::is_root());
    let own_threads = || fs::read_dir("/proc/self/task").map_or(0, Iterator::count) as u64;
    let of_user = of_user.map(|limit| limit.saturating_sub(own_threads()));
    control_groups("pids").into_iter().filter_map(of_group).chain(of_user).min()
}

/// Fails unless so many bytes of heap could be had now, and so many more addresses besides.
pub fn check_room(heap: usize, addresses: usize) -> io::Result<()> {
    let (access, anywhere) = (ProtFlags::READ | ProtFlags::WRITE, std::ptr::null_mut());
    // SAFETY: the kernel picks the addresses, and each mapping is removed without being used.
    unsafe {
        let first = mmap_anonymous(anywhere, heap, access, MapFlags::PRIVATE)?;
        let second = mmap_anonymous(anywhere, addresses, access, MapFlags::SHARED);
        munmap(first, heap)?;
        Ok(munmap(second?, addresses)?)
    }
}

/// The directories of its control group and of those above, in either version of the hierarchy.
fn control_groups(controller: &str) -> Vec<PathBuf> {
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let lines = groups.lines().filter_map(|line| line.split_once(':')?.1.split_once(":/"));
    let own = lines.filter(|(controllers, _)| ["", controller].contains(controllers));
    own.flat_map(|(controllers, group)| {
        let top = Path::new("/sys/fs/cgroup").join(controllers);
        Path::new(group).ancestors().map(move |group| top.join(group))
    })
    .collect()
}

/// `None` too for "max", which is no limit.
fn number(group: &Path, name: &str) -> Option<u64> {
    fs::read_to_string(group.join(name)).ok()?.trim().parse().ok()
}
