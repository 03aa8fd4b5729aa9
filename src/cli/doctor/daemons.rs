//! Recognising a daemon by its files, and checking that the guard suits it.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use super::postgres::Settings;
use super::tree::Tree;
use super::{Check, Finding};
use crate::daemon::Status;
use crate::daemon::client::Target;
use crate::text::{inert, shell_word};

const PROFILE: Check = Check("profile");
const SYNCFS: Check = Check("syncfs");

/// The profile of the daemon that makes files of this name.
fn sign(name: &OsStr) -> Option<&'static str> {
    let is_hex =
        |text: &str, length| text.len() == length && text.bytes().all(|b| b.is_ascii_hexdigit());
    let name = name.to_str()?;
    Some(match name.split_once('.').unwrap_or((name, "")) {
        ("archive_status" | "pg_wal", "") => "postgres",
        (segment, _) if is_hex(segment, 24) && segment.starts_with("0000") => "postgres-archive",
        (stem, "wal") if stem.split('-').all(|half| is_hex(half, 16)) => "etcd",
        ("version-2", "") => "zookeeper",
        ("dump", "rdb") | (_, "aof.manifest") => "redis",
        ("hbase", "version" | "id") => "hbase",
        ("instance_id", "") => "accumulo",
        (stem, "") if stem.strip_prefix("OPTIONS-").is_some_and(|n| n.parse::<u64>().is_ok()) => {
            "rocksdb"
        }
        _ => return None,
    })
}

/// Each profile that the files call for, with the first file that does.
fn recognise(tree: &Tree) -> Vec<(&'static str, &Path)> {
    let mut found: Vec<(&str, &Path)> = Vec::new();
    for path in &tree.paths {
        let is_new = |profile: &&str| found.iter().all(|(known, _)| known != profile);
        let new = path.file_name().and_then(sign).filter(is_new);
        found.extend(new.map(|profile| (profile, path.as_path())));
    }
    // A server's own segments are named as archived ones are.
    if found.iter().any(|(profile, _)| *profile == "postgres") {
        found.retain(|(profile, _)| *profile != "postgres-archive");
    }
    found
}

pub fn profile(tree: &Tree, target: &Target, status: Option<&Status>) -> Option<Finding> {
    let (found, dir) = (recognise(tree), shell_word(&target.dir));
    let current = status.map(|status| status.state.profile.as_str());
    if let Some((profile, _)) = found.iter().find(|(profile, _)| Some(*profile) == current) {
        return Some(PROFILE.ok(format!("{profile} suits these files")));
    }
    let (wanted, path) = found.first()?;
    let seen = format!("{} calls for the {wanted} profile", inert(path));
    let set = format!("set profile = \"{wanted}\" in the policy file");
    let Some(current) = current else {
        return Some(PROFILE.note(seen, format!("{set}, or mount with --profile {wanted}")));
    };
    let seen = format!("{seen}, but the guard has {}", inert(current));
    let fix = format!("{set} and run `walguard reload {dir}`, or mount with --profile {wanted}");
    // Whoever chose no profile at all has written rules of their own.
    Some(if current == "none" { PROFILE.note(seen, fix) } else { PROFILE.problem(seen, fix) })
}

/// `syncfs` on a FUSE mount reports success, and flushes nothing.
pub fn syncfs(tree: &Tree, target: &Target) -> Option<Finding> {
    let named = |name: &'static str| tree.paths.iter().filter(move |path| path.ends_with(name));
    let mut data_dirs: Vec<PathBuf> =
        named("pg_wal").filter_map(|wal| Some(target.dir.join(wal.parent()?))).collect();
    if named("archive_status").any(|path| path.components().count() == 1) {
        data_dirs.extend(
            [&target.given, &target.dir].iter().filter_map(|dir| Some(dir.parent()?.into())),
        );
    }
    let settings: Vec<_> =
        data_dirs.iter().filter_map(|dir| Settings::read(dir, &target.dir)).collect();
    Some(match settings.iter().find_map(|each| each.syncfs_set_in.as_ref()) {
        Some(file) => SYNCFS.problem(
            format!("{} has PostgreSQL sync by syncfs after a crash, which flushes nothing through a FUSE mount", inert(file)),
            "set recovery_init_sync_method = fsync there",
        ),
        None if data_dirs.is_empty() => return None,
        None if settings.is_empty() => SYNCFS.note(
            "PostgreSQL's settings were not found, and syncfs flushes nothing through a FUSE mount",
            "make sure that `SHOW recovery_init_sync_method` says fsync",
        ),
        None => SYNCFS.ok("PostgreSQL syncs file by file"),
    })
}
