//! Finding a daemon's directory from what its processes hold, and the daemon from its directory.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::error::{Result, fail};
use crate::readers::{Recognition, managed_from};
use crate::sys::proc;
use crate::sys::reach::Reach;
use crate::text::{escaped, shell_word};

const MAX_NAMES: usize = 20_000;
/// No daemon keeps its data at or below these.
const SYSTEM: &str = "/dev /etc /proc /run /sys /usr/bin /usr/lib /usr/share /var/cache /var/log";
/// Nor has it one of these to itself.
const SHARED: &str =
    "/ /home /mnt /opt /root /srv /tmp /usr /usr/local /var /var/lib /var/spool /var/tmp";

/// What a service's processes have open, as this process sees it.
#[derive(Default)]
struct Holdings {
    /// Those of the main process come first.
    working_dirs: Vec<PathBuf>,
    written: BTreeSet<PathBuf>,
}

impl Holdings {
    fn of(pids: &[u32], reach: &Reach, may_touch: impl Fn(&Path) -> bool) -> Self {
        let mut holdings = Self::default();
        let held = pids.iter().flat_map(|&pid| proc::held_files(pid).unwrap_or_default());
        for held in held.filter(|it| may_touch(&it.path)) {
            // In a container, the same path is another file.
            let same = |it: &fs::Metadata| Some((it.dev(), it.ino())) == held.identity();
            let is_system = SYSTEM.split(' ').any(|dir| held.path.starts_with(dir));
            if is_system || !held.path.is_absolute() {
                continue;
            }
            let Some(file) = reach.enter(&held.path).and_then(fs::metadata).ok().filter(same)
            else {
                continue;
            };
            let is_written =
                fs::symlink_metadata(&held.link).is_ok_and(|it| it.mode() & 0o200 != 0);
            if held.link.ends_with("cwd") {
                holdings.working_dirs.push(held.path);
            } else if file.is_file() && is_written {
                holdings.written.insert(held.path);
            }
        }
        holdings
    }

    /// The directories of the first daemon that is recognised. A helper may hold another's.
    fn homes(&self, reach: &Reach) -> Vec<PathBuf> {
        let near: BTreeSet<_> =
            self.written.iter().flat_map(|it| it.ancestors().skip(1).take(2)).collect();
        let dirs = self.working_dirs.iter().map(PathBuf::as_path).chain(near);
        let signs = |dir: &Path| {
            let names = fs::read_dir(dir).into_iter().flatten().flatten().take(MAX_NAMES);
            let names: Vec<_> = names.map(|it| it.file_name().into()).collect();
            Recognition::among(dir, dir, &names).signs
        };
        let signs: Vec<_> = dirs.filter(|dir| !is_shared(dir)).flat_map(signs).collect();
        let mut homes: Vec<(PathBuf, PathBuf)> = Vec::new();
        for sign in signs.iter().filter(|it| it.profile == signs[0].profile && !is_shared(&it.home))
        {
            if reach.enter(&sign.home).is_err() {
                continue;
            }
            let home = managed_from(&sign.home).map_or(&*sign.home, |(_, above)| above);
            let Ok(real) = reach.resolve(home) else { continue };
            if !homes.iter().any(|(_, known)| real.starts_with(known)) {
                homes.retain(|(_, known)| !known.starts_with(&real));
                homes.push((home.into(), real));
            }
        }
        homes.into_iter().map(|(home, _)| home).collect()
    }

    /// For a daemon that is not recognised: the one directory that has all that it writes.
    fn common_dir(&self) -> Option<PathBuf> {
        let mut dirs = self.written.first()?.ancestors().skip(1);
        let dir = dirs.find(|dir| self.written.iter().all(|file| file.starts_with(dir)))?;
        (!is_shared(dir)).then(|| dir.into())
    }
}

fn is_shared(dir: &Path) -> bool {
    SHARED.split(' ').any(|shared| dir == Path::new(shared))
}

/// Every process but this one, the oldest first, each with its service if it has one.
fn processes() -> Vec<(u32, Option<String>)> {
    let mut pids = proc::pids().unwrap_or_default();
    pids.retain(|&pid| pid != 1 && pid != std::process::id());
    pids.sort_by_cached_key(|&pid| proc::Task::read(pid).map(|task| task.started));
    let service = |pid| proc::systemd_unit(pid).filter(|unit| unit.ends_with(".service"));
    pids.into_iter().map(|pid| (pid, service(pid))).collect()
}

pub fn pids_of(units: &[String]) -> Vec<u32> {
    let theirs =
        processes().into_iter().filter(|(_, it)| it.as_ref().is_some_and(|it| units.contains(it)));
    theirs.map(|(pid, _)| pid).collect()
}

pub fn dirs_of(unit: &str) -> Result<Vec<PathBuf>> {
    let (pids, word) = (pids_of(&[unit.into()]), shell_word(unit));
    let by_hand = format!("name the directory, with `walguard protect DIR --unit {word}`");
    if pids.is_empty() {
        let why = format!("{unit} has no process, so its files cannot be found");
        // systemd loads any instance of a template, so a slip of the finger looks like a unit.
        let template = unit.split_inclusive('@').next().unwrap_or(unit);
        let running = processes().into_iter().filter_map(|(_, unit)| unit);
        let others: BTreeSet<_> = running.filter(|it| it.starts_with(template)).collect();
        match Vec::from_iter(others).join(", ") {
            others if others.is_empty() => fail!("{why}; start it, or {by_hand}"),
            others => fail!("{why}; start it, or give one that runs: {others}"),
        }
    }
    let reach = Reach::new();
    let holdings = Holdings::of(&pids, &reach, |_| true);
    match (holdings.homes(&reach), holdings.common_dir()) {
        (homes, _) if !homes.is_empty() => Ok(homes),
        (_, Some(dir)) => Ok(vec![dir]),
        _ => fail!("the files that {unit} has open do not show where it keeps its data; {by_hand}"),
    }
}

/// The running services that work in a resolved directory, except the one that this command is in.
pub fn units_in(dir: &Path) -> Vec<String> {
    units_by(dir, |_| true)
}

/// Waits for no other filesystem, so it misses an idle daemon that has a symlink here.
pub fn units_plainly_in(dir: &Path) -> Vec<String> {
    units_by(dir, |path| path.starts_with(dir) || dir.starts_with(path))
}

fn units_by(dir: &Path, may_touch: impl Fn(&Path) -> bool) -> Vec<String> {
    let (processes, own) = (processes(), proc::systemd_unit(std::process::id()));
    let mut units: BTreeSet<_> = processes.iter().filter_map(|(_, unit)| unit.clone()).collect();
    let reach = Reach::new();
    units.retain(|unit| {
        let pids = processes.iter().filter(|(_, it)| it.as_ref() == Some(unit)).map(|it| it.0);
        let holdings = Holdings::of(&pids.collect::<Vec<_>>(), &reach, &may_touch);
        let is_home = |home: &PathBuf| reach.resolve(home).is_ok_and(|it| it.starts_with(dir));
        // An idle PostgreSQL may have no segment open.
        !(unit.starts_with("walguard@") || unit.starts_with("user@") || Some(unit) == own.as_ref())
            && (holdings.written.iter().any(|file| file.starts_with(dir))
                || holdings.homes(&reach).iter().any(is_home))
    });
    units.into_iter().collect()
}

/// The one service that works in a resolved directory, if one is running.
pub fn unit_of(dir: &Path) -> Result<Option<String>> {
    let mut units = units_in(dir);
    if units.len() > 1 {
        let units = units.join(", ");
        fail!("several services write in {}: {units}; name each daemon with --unit", escaped(dir));
    }
    Ok(units.pop())
}
