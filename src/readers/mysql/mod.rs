//! MariaDB and MySQL: the binary and relay logs, and InnoDB's redo log.

mod binlog;
mod formats;
mod redo;
#[cfg(test)]
mod tests;

use super::{BuiltIn, Daemon, profile};
use crate::policy::ReaderSpec;

pub const DAEMON: Daemon = Daemon {
    profiles: &[profile!("mysql")],
    aliases: &["mariadb"],
    readers: READERS,
    recognise,
    rejects_unknown_names: true,
    judge_restore: |restoring| {
        let of_log = binlog::judge_restore(restoring).or_else(|| redo::judge_restore(restoring));
        of_log.or_else(|| restoring.unless_started("mysql"))
    },
    ..Daemon::PLAIN
};

const READERS: &[BuiltIn] = &[
    BuiltIn {
        spec: ReaderSpec { name: binlog::NAME, settings: &[] },
        open: |_, _| Ok(Box::<binlog::Binlogs>::default()),
    },
    BuiltIn {
        spec: ReaderSpec { name: redo::NAME, settings: &[] },
        open: |_, _| Ok(Box::new(redo::Redo)),
    },
];

fn recognise(name: &str) -> Option<&'static str> {
    let is_binlog = |stem: &[u8]| stem.ends_with(b"bin") || stem == b"binlog";
    (name == "ibdata1" || formats::stem_of_log(name.as_bytes()).is_some_and(is_binlog))
        .then_some("mysql")
}
