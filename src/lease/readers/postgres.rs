//! PostgreSQL: its `pg_wal`, and a WAL archive.

pub(super) const READERS: &[super::BuiltIn] = &[];
