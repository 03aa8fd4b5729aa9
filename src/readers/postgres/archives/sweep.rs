//! Who is at work in a plain archive: a cleaner, a standby, or a restore.

use std::time::Duration;

use super::super::control::{HEAD_BYTES, start_of_backup};
use super::super::data_dir::OLD_LABEL;
use super::super::names::Segment;
use crate::quarantine::Who;
use crate::readers::Subject;
use crate::sys::proc::{self, Task};

/// They run one command for each file.
const DRIVERS: [&str; 2] = ["find", "xargs"];
/// A `restore_command` is a shell, and perhaps a script or two, below the server.
const MAX_WRAPPERS: usize = 8;

/// Whether `who` made its delete in the same run of a cleaner as the subject's.
pub fn is_same(subject: &Subject<'_>, who: &Who) -> bool {
    let (pid, parent) = match subject.entry.map(|entry| &entry.incident().who) {
        Some(own) => (Some(own.pid), own.parent_pid),
        None => {
            (subject.deleter.pid(), subject.deleter.pid().and_then(Task::read).map(|it| it.parent))
        }
    };
    let is_driven = who.parent.as_deref().is_some_and(|parent| DRIVERS.contains(&parent));
    pid == Some(who.pid) || (is_driven && parent == who.parent_pid)
}

/// Whether the deleter has been told to retire the older backups along with their segments.
pub fn retires_backups(subject: &Subject<'_>) -> bool {
    let is_flag = |word: &String| {
        let letters = word.strip_prefix('-').filter(|it| it.chars().all(|it| "bdn".contains(it)));
        word == "--clean-backup-history" || letters.is_some_and(|letters| letters.contains('b'))
    };
    subject.deleter.program().is_some_and(|program| program == "pg_archivecleanup")
        && subject.deleter.words().iter().any(is_flag)
}

/// If the deleter is a standby's `archive_cleanup_command`: where the backup starts that it was
/// cloned from. The server runs its commands in its data directory.
pub fn clone_start(subject: &Subject<'_>) -> Option<Segment> {
    run_by(subject, "checkpointer")?;
    let data_dir = subject.deleter.working_dir()?;
    data_dir.stat("standby.signal").ok()?;
    start_of_backup(&data_dir.read(OLD_LABEL, HEAD_BYTES).ok()?)
}

/// If the caller is a `restore_command`: how long its server has been recovering.
pub fn recovering_for(subject: &Subject<'_>) -> Option<Duration> {
    run_by(subject, "startup").map(|task| task.age())
}

/// The server's process of this kind, if the caller is a command of its.
fn run_by(subject: &Subject<'_>, kind: &str) -> Option<Task> {
    let is_it = |pid| {
        let title = proc::command_line(pid, 256).unwrap_or_default();
        let title = title.to_string_lossy();
        // `postgres: [CLUSTER: ]KIND ...`
        title.starts_with("postgres: ")
            && title.split(": ").any(|it| it.split(' ').next() == Some(kind))
    };
    let mut lineage = proc::lineage(subject.deleter.pid()?).take(MAX_WRAPPERS);
    lineage.find(|(pid, _)| is_it(*pid)).map(|(_, task)| task)
}
