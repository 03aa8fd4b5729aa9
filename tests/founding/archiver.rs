//! Failure C (HBASE-7643): HBase's cleaner removes the directory that its archiver is about to use.

use super::{HBASE, hbase_with_ages, step};
use crate::support::*;

const FAMILY: &str = "data/default/t/472dbd9d81d8226391b3109454f0758a/cf";
const FILE: &str =
    "data/default/t/472dbd9d81d8226391b3109454f0758a/cf/29ee7f3e0d9a43b4a314fbe86eeda909";

fn prepare(bed: &Bed) {
    bed.write(FILE, "cells");
    step(bed, &format!("mkdir -p archive/{FAMILY}")).ok();
}

/// Removes the empty directories, deepest first, and returns whether it could.
fn clean(bed: &Bed) -> bool {
    step(bed, "find archive -mindepth 1 -type d -empty -delete").code == 0
}

fn archive(bed: &Bed) {
    if step(bed, &format!("mv {FILE} archive/{FILE}")).code != 0 {
        step(bed, &format!("rm {FILE}")).ok();
    }
}

/// The cleaner has seen an empty directory, and deletes it recursively after the file arrives.
fn archive_behind_the_cleaners_back(bed: &Bed) {
    prepare(bed);
    assert_eq!(step(bed, &format!("ls -A archive/{FAMILY}")).ok(), "");
    archive(bed);
    step(bed, &format!("rm -rf archive/{FAMILY}"));
}

/// A snapshot looks for its file in the region, then in the archive.
fn read_snapshot(bed: &Bed) -> String {
    step(bed, &format!("cat {FILE} archive/{FILE}")).stdout
}

#[test]
fn unguarded_the_snapshot_loses_its_file() {
    let bed = Bed::new();
    prepare(&bed);
    assert!(clean(&bed));
    archive(&bed);
    assert_eq!(read_snapshot(&bed), "");
}

#[test]
fn a_new_directory_stays_for_the_archiver() {
    let bed = Bed::guarded(HBASE);
    prepare(&bed);
    step(&bed, &format!("rmdir archive/{FAMILY}")).exits(1).says("Directory not empty");
    assert!(!clean(&bed));
    archive(&bed);
    assert_eq!(bed.read(format!("archive/{FILE}")), "cells");
    bed.assert_no_alarm();
}

/// Unguarded, a directory's age makes no difference: that loss is the one above.
#[test]
fn an_old_directory_is_cleaned_and_the_file_that_the_archiver_then_unlinks_is_kept() {
    let bed = Bed::guarded(&hbase_with_ages("1s", "1m"));
    prepare(&bed);
    wait_for("the directories to grow old", || clean(&bed));
    assert_eq!(step(&bed, "ls -A archive").ok(), "");
    archive(&bed);
    assert_eq!(bed.paths("unsafe"), [FILE]);
    bed.restore_as_check_says();
    assert_eq!(read_snapshot(&bed), "cells");
}

#[test]
fn unguarded_a_file_that_arrives_after_the_cleaners_listing_is_lost() {
    let bed = Bed::new();
    archive_behind_the_cleaners_back(&bed);
    assert_eq!(read_snapshot(&bed), "");
}

#[test]
fn a_file_that_arrives_after_the_cleaners_listing_is_kept() {
    let bed = Bed::guarded(HBASE);
    archive_behind_the_cleaners_back(&bed);
    assert_eq!(bed.paths("unsafe"), [format!("archive/{FILE}")]);
    bed.restore_as_check_says();
    assert_eq!(read_snapshot(&bed), "cells");
}

#[test]
fn hadoops_copy_and_delete_in_place_of_a_rename_raises_no_alarm() {
    let bed = Bed::guarded(HBASE);
    prepare(&bed);
    step(&bed, &format!("cp {FILE} archive/{FILE}")).ok();
    step(&bed, &format!("rm {FILE}")).ok();
    bed.assert_no_alarm();
}

#[test]
fn an_archived_file_that_a_clone_links_to_is_kept_from_an_outsider() {
    let bed = Bed::guarded(&hbase_with_ages("1ms", "1ms"));
    for file in ["linked", "free", ".links-linked/region.clone"] {
        bed.write(format!("archive/{FAMILY}/{file}"), "");
    }
    bed.sh(&format!("rm archive/{FAMILY}/linked archive/{FAMILY}/free")).ok();
    assert_eq!(bed.paths("unsafe"), [format!("archive/{FAMILY}/linked")]);
}

#[test]
fn while_there_is_a_snapshot_only_hbase_may_clean_the_archive() {
    let bed = Bed::guarded(&hbase_with_ages("1ms", "1ms"));
    bed.write(format!("archive/{FAMILY}/cleaned"), "");
    bed.write(format!("archive/{FAMILY}/removed"), "");
    bed.write(".hbase-snapshot/s/data.manifest", "");
    step(&bed, &format!("rm archive/{FAMILY}/cleaned")).ok();
    bed.sh(&format!("rm archive/{FAMILY}/removed")).ok();
    assert_eq!(bed.paths("unsafe"), [format!("archive/{FAMILY}/removed")]);
}
