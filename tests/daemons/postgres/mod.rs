//! PostgreSQL and its WAL archive. The servers listen on unix sockets only.

/// Makes two tests of each function: one on Debian's PostgreSQL, and one on the newest.
macro_rules! on_both_versions {
    ($($test:ident),+ $(,)?) => {
        mod debian {
            $(#[test]
            fn $test() {
                super::$test(&super::Version::debian());
            })+
        }
        mod newest {
            $(#[test]
            fn $test() {
                super::Version::newest(stringify!($test)).inspect(super::$test);
            })+
        }
    };
}

mod accidents;
mod archive;
mod cluster;
mod default_policy;
mod evidence;
mod healthy;
mod rebuilds;
mod running;

use crate::support::*;
use cluster::{Cluster, Version};

const PROFILE: &str = "profile = 'postgres'\n";
const ARCHIVE_PROFILE: &str = "profile = 'postgres-archive'\n";
/// Makes a busy server checkpoint and recycle every few segments.
const SMALL_WAL: &str = "min_wal_size = 4MB\nmax_wal_size = 6MB";

/// A bed that belongs to the user postgres. DIR is this path in it, and may not exist yet.
fn bed_on(dir: &str) -> Bed {
    let mut bed = Bed::new();
    bed.sh("chown -R postgres: $BASE").ok();
    bed.dir = bed.base.join(dir);
    bed
}

/// The profile, for a `pg_wal` that is not inside its data directory.
fn profile_for(data_dir: &std::path::Path) -> String {
    format!("{PROFILE}[reader.postgres]\ndata_dir = '{}'", data_dir.display())
}

#[track_caller]
fn assert_no_alarm_and_no_copy(bed: &Bed) {
    bed.assert_no_alarm();
    let is_copy = |entry: &serde_json::Value| entry["op"] == "truncate" || entry["op"] == "rename";
    let copies: Vec<_> = bed.list().into_iter().filter(is_copy).collect();
    assert_eq!(bed.status()["copies"], 0, "{copies:#?}");
}
