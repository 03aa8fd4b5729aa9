//! SQLite: a database `DB`, with `DB-wal` or `DB-journal` beside it. Any program can be its daemon.

mod frames;
mod logs;
mod restore;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use super::{BuiltIn, Daemon, head, profile};
use crate::policy::ReaderSpec;

pub const DAEMON: Daemon = Daemon {
    profiles: &[profile!("sqlite")],
    aliases: &["sqlite3"],
    readers: &[BuiltIn {
        spec: ReaderSpec { name: logs::NAME, settings: &[] },
        open: |_, _| Ok(Box::new(logs::Logs)),
    }],
    recognise: |name| {
        let ends = [".db", ".db3", ".sqlite", ".sqlite3", "-wal", "-journal"];
        ends.iter().any(|end| name.ends_with(end)).then_some(logs::NAME)
    },
    confirm: Some(is_database),
    judge_restore: restore::judge,
    ..Daemon::PLAIN
};

fn is_database(sign: &Path) -> bool {
    let path = logs::Log::at(sign).map_or(sign, |(_, database)| database);
    let file =
        File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOFOLLOW).open(path);
    file.and_then(|file| head(&file, 16)).is_ok_and(|head| head == restore::DATABASE_MAGIC)
}
