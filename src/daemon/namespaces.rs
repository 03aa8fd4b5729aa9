//! Other views of a directory: bind mounts and containers that go round its guard, and copies of
//! the mount that outlast its unmount.

use std::path::{Path, PathBuf};

use super::mountpoint::Guarded;
use crate::sys::mounts::{self, Mount};
use crate::sys::{self, proc};
use crate::text::escaped;

/// A way to the real files of a directory that does not lead through its guard.
pub struct Bypass {
    /// As escaped text.
    pub description: String,
    /// It was given this very directory or one in it. Otherwise it has one above it, as does
    /// anything that ran `unshare -m`.
    pub is_direct: bool,
}

/// Those that there are, or that there would be once `dir` is guarded.
pub fn bypasses(dir: &Path) -> Vec<Bypass> {
    let own = mounts::all().unwrap_or_default();
    let is_guarded = mounts::around(&own, dir).is_some_and(Mount::is_guard);
    let others = mounts::of_other_namespaces();
    let bare: Vec<Mount> = own.iter().filter(|mount| !mount.is_guard()).cloned().collect();
    let Some(home) = mounts::around(&bare, dir) else { return Vec::new() };
    let Some(place) = sys::rebase(dir, &home.point, &home.root) else { return Vec::new() };
    let find = |table: &[Mount], mount: &Mount| -> Option<(PathBuf, bool)> {
        if mount.id == home.id || mount.dev != home.dev || mount.is_read_only {
            return None;
        }
        let is_inside = mount.root != place && mount.root.starts_with(&place);
        let path = if is_inside {
            mount.point.clone()
        } else {
            sys::rebase(&place, &mount.root, &mount.point)?
        };
        let will_follow = !(is_guarded || is_inside)
            && home.shares_with.is_some_and(|it| mount.receives_from.contains(&it));
        let is_direct = mount.root.starts_with(&place)
            && (mount.root != home.root || mount.point != home.point);
        (mounts::around(table, &path)?.id == mount.id && !will_follow).then_some((path, is_direct))
    };
    let tables = others.iter().map(|(pid, table)| (Some(*pid), table)).chain([(None, &own)]);
    let of_table = |(pid, table): (Option<u32>, &Vec<Mount>)| {
        let (path, is_direct) =
            table.iter().filter_map(|mount| find(table, mount)).max_by_key(|it| it.1)?;
        Some(Bypass { description: describe(pid, &path), is_direct })
    };
    tables.filter_map(of_table).collect()
}

/// What is wrong with those that [`stranded`] finds, and the fix.
pub const STRANDED: [&str; 2] = [
    "these still have the dead mount of an earlier guard, where every call fails",
    "restart each container, and unmount and bind each bind mount again",
];

/// The containers and bind mounts that were given an earlier guard's mount of the same directory.
pub fn stranded(mount: &Guarded) -> Vec<String> {
    let Some(mark) = mount.address.mark() else { return Vec::new() };
    let others = mounts::of_other_namespaces().into_iter().map(|(pid, table)| (Some(pid), table));
    let of_table = |(pid, table): (Option<u32>, Vec<Mount>)| {
        let in_sight = table.iter().filter(|it| it.is_guard() && !it.is_covered(&table));
        let earlier = in_sight.cloned().filter_map(Guarded::from_mount).find(|it| {
            let is_earlier = it.address != mount.address && it.address.mark() == Some(mark);
            is_earlier && it.is_view(&table) && it.address.connect().is_err()
        })?;
        Some(describe(pid, &earlier.dir))
    };
    others.chain([(None, mounts::all().unwrap_or_default())]).filter_map(of_table).collect()
}

/// The end of a sentence, if anything elsewhere uses the mount with this device number: what that
/// is, and the way out. A copy that merely came along with a whole filesystem does not count.
pub fn why_lingering(device: u64) -> Option<String> {
    let holds = |&pid: &u32| {
        let is_on_it = |held: &proc::Held| held.identity().is_some_and(|(on, _)| on == device);
        proc::held_files(pid).is_ok_and(|files| files.iter().any(is_on_it))
    };
    let holders = proc::pids().unwrap_or_default().into_iter().filter(holds);
    let mut users: Vec<String> =
        holders.map(|pid| format!("{} has a file open in it", name(pid))).collect();
    let own = mounts::all().unwrap_or_default();
    let binds = own.iter().filter(|mount| mount.dev == device);
    users.extend(binds.map(|mount| format!("it is also mounted at {}", escaped(&mount.point))));
    for (pid, table) in mounts::of_other_namespaces() {
        let came_along = |copy: &Mount| {
            let parent = table.iter().find(|mount| mount.id == copy.parent);
            parent.is_some_and(|parent| {
                parent.is_guard()
                    || own.iter().any(|it| (it.dev, &it.root) == (parent.dev, &parent.root))
            })
        };
        let given = table.iter().find(|mount| mount.dev == device && !came_along(mount));
        users.extend(given.map(|it| describe(Some(pid), &it.point)));
    }
    users.truncate(10);
    let way_out = "stop those processes or their containers, or unmount it there";
    (!users.is_empty()).then(|| format!("because {}; {way_out}", users.join(", and ")))
}

/// Without a pid, the path is in this namespace.
fn describe(pid: Option<u32>, path: &Path) -> String {
    let who =
        pid.map_or("a bind mount".into(), |pid| format!("the mount namespace of {}", name(pid)));
    format!("{who} has it at {}", escaped(path.components().as_path()))
}

fn name(pid: u32) -> String {
    format!("pid {pid} ({})", escaped(&proc::program(pid).unwrap_or_default()))
}
