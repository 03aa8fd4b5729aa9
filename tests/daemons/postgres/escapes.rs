//! Roundabout ways in which a real cluster's segments get lost.

use super::cluster::ROWS_PER_SEGMENT;
use super::*;

#[test]
fn leased_segments_keep_their_bytes_when_the_server_recycles_them_by_link() {
    let Some(version) = Version::built("postgres-15.10", "the test of recycling by link") else {
        return;
    };
    for is_guarded in [false, true] {
        let mnt = mount_on("data/pg_wal");
        let mut cluster = Cluster::new(&mnt, &version);
        if is_guarded {
            mnt.mount(PROFILE);
            mnt.lease(&"?".repeat(24));
        }
        cluster.start();
        let sums = mnt.sh(&format!("cksum {}", cluster.fill(5).join(" "))).ok();
        cluster.sql("checkpoint");
        cluster.fill(10);
        assert!(cluster.checkpoints_and_recycled().1 >= 5);
        cluster.stop();
        let found = mnt.sh("find . $(ls -d .quarantine) -type f -name '0*' -exec cksum {} +").ok();
        let is_intact = |line: &&str| found.contains(line.rsplit_once(' ').unwrap().0);
        assert_eq!(sums.lines().filter(is_intact).count(), if is_guarded { 5 } else { 0 });
    }
}

#[test]
fn a_crashed_clusters_wal_that_is_moved_aside_and_then_removed_comes_back() {
    for is_guarded in [false, true] {
        let mnt = mount_on("data");
        let mut cluster = Cluster::new(&mnt, &Version::debian());
        if is_guarded {
            mnt.mount(PROFILE);
        }
        cluster.start();
        cluster.fill(3);
        cluster.crash();
        mnt.sh("mv pg_wal pg_wal.old").ok();
        if is_guarded {
            mnt.wg("check", &[]).exits(1).says("pg_wal was moved to pg_wal.old");
        }
        mnt.sh("rm -rf pg_wal.old").ok();
        if !is_guarded {
            assert!(!cluster.try_start());
            continue;
        }
        assert!(mnt.paths("unsafe").len() >= 3);
        mnt.sh("walguard restore . --all").ok();
        mnt.do_as_check_says("mv -T");
        cluster.start();
        assert_eq!(cluster.rows(), 3 * ROWS_PER_SEGMENT);
    }
}
