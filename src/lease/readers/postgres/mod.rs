//! PostgreSQL: its `pg_wal`, and a WAL archive.

mod archive;
mod control;
mod data_dir;
mod names;
#[cfg(test)]
mod tests;
mod wal;

use super::BuiltIn;
use crate::policy::ReaderSpec;

pub(super) const READERS: &[BuiltIn] = &[
    BuiltIn {
        spec: ReaderSpec { name: "postgres", settings: &["data_dir"] },
        open: |settings, site| Ok(Box::new(wal::Wal::new(settings, site)?)),
    },
    BuiltIn {
        spec: ReaderSpec { name: "postgres-archive", settings: &[] },
        open: |_, _| Ok(Box::<archive::Archive>::default()),
    },
];
