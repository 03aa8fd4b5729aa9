//! Mount options under which one host does not see in time what another has done.

use std::path::Path;

use crate::sys::mounts::{self, Mount};
use crate::text::escaped;

const MAX_ATTRIBUTE_SECONDS: u32 = 3;

/// What is wrong with the mount that has the real directory, and the fix.
pub fn stale_options(real: &Path) -> Option<(String, String)> {
    let mut table = mounts::all().ok()?;
    table.retain(|mount| !mount.is_guard());
    let mount = mounts::around(&table, real).filter(|mount| mount.fs_type.starts_with("nfs"))?;
    let faults = Some(faults(mount)).filter(|faults| !faults.is_empty())?;
    Some((
        format!("{} is mounted so that it {}", escaped(&mount.point), faults.join(", and ")),
        "with the daemon and the guard stopped, mount it with lookupcache=none,actimeo=1, and without nocto, nolock or local_lock".into(),
    ))
}

fn faults(mount: &Mount) -> Vec<String> {
    // The kernel shows only what differs from the default.
    let seconds = |name| mount.option(name).and_then(|it| it.parse().ok()).unwrap_or(60);
    let longest =
        if mount.has_flag("noac") { 0 } else { u32::max(seconds("acregmax"), seconds("acdirmax")) };
    let has_local_locks =
        mount.has_flag("nolock") || matches!(mount.option("local_lock"), Some("all" | "flock"));
    let faults = [
        (mount.option("lookupcache") != Some("none") && longest > 0, "caches names".into()),
        (longest > MAX_ATTRIBUTE_SECONDS, format!("caches attributes for up to {longest} seconds")),
        (mount.has_flag("nocto"), "does not look for changes when a file is opened".into()),
        (has_local_locks, "keeps its locks to itself".into()),
    ];
    faults.into_iter().filter_map(|(is_so, fault)| is_so.then_some(fault)).collect()
}
