//! Failure C as a true race: four archivers and a cleaner, with nothing to order them.

use std::fs;
use std::time::Duration;

use super::{as_java, hbase_with_ages, step};
use crate::support::*;

const FILES: usize = 10_000;
const ARCHIVERS: usize = 4;
const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/founding/race.pl");
const LONG_ENOUGH: Duration = Duration::from_secs(480);

fn path_of(file: usize) -> String {
    format!("data/default/t{}/r{file}/cf/f{file}", file / 100)
}

fn race(policy: Option<&str>, cleaner: &str) -> TestMount {
    // An image is thrown away much faster than 50,000 inodes.
    let mnt = TestMount::on_disk(256, "mkfs.ext4 -b 1024 -N 80000", "defaults");
    (0..FILES).for_each(|file| mnt.write(path_of(file), file.to_string()));
    fs::create_dir(mnt.path("archive")).unwrap();
    if let Some(policy) = policy {
        mnt.mount(policy);
    }
    let stop = mnt.base.join("stop");
    let cleaner =
        Background::start(as_java(&mnt, "perl").args([SCRIPT, "cleaner"]).arg(&stop).arg(cleaner));
    let archiver = |first: usize| {
        let share = [first, ARCHIVERS, FILES].map(|number| number.to_string());
        Background::start(as_java(&mnt, "perl").args([SCRIPT, "archiver"]).args(share))
    };
    for archiver in (0..ARCHIVERS).map(archiver).collect::<Vec<_>>() {
        archiver.wait_within(LONG_ENOUGH).ok();
    }
    fs::write(stop, "").unwrap();
    let contested: usize = cleaner.wait().ok().parse().unwrap();
    println!("the cleaner found an archiver's directory empty {contested} times");
    assert!(contested > 0, "there was no race");
    mnt
}

/// The files that are not whole in the archive.
fn unarchived(mnt: &TestMount) -> Vec<usize> {
    let read = |file| fs::read_to_string(mnt.path("archive").join(path_of(file))).ok();
    (0..FILES).filter(|&file| read(file) != Some(file.to_string())).collect()
}

#[test]
fn unguarded_the_race_loses_files() {
    let mnt = race(None, "rmdir");
    let lost = unarchived(&mnt);
    println!("{} of {FILES} files are lost", lost.len());
    assert!(!lost.is_empty() && lost.iter().all(|&file| !mnt.path(path_of(file)).exists()));
}

#[test]
fn every_file_reaches_the_archive_and_the_empty_directories_go_in_the_end() {
    let mnt = race(Some(super::HBASE), "rmdir");
    // This stands for waiting out the profile's minute.
    mnt.set_policy(&hbase_with_ages("1ms", "1m"));
    mnt.wg("reload", &[]).ok();
    let mut cleaner = as_java(&mnt, "find");
    cleaner.args(["archive", "-maxdepth", "4", "-type", "d", "-empty", "-print", "-delete"]);
    assert_eq!(run_within(LONG_ENOUGH, &mut cleaner).ok().lines().count(), FILES / 100);
    mnt.assert_no_alarm();
    mnt.unmount();
    assert_eq!(step(&mnt, "find archive -type d -empty").ok(), "");
    assert_eq!(unarchived(&mnt), [0; 0]);
}

#[test]
fn with_old_directories_and_a_recursive_cleaner_every_file_is_archived_or_kept() {
    let mnt = race(Some(&hbase_with_ages("1ms", "1m")), "recursive");
    mnt.unmount();
    let entries = mnt.list().into_iter().filter(|entry| entry["verdict"] == "unsafe");
    let number_in = |entry| String::from_utf8(mnt.stored(&entry)).unwrap().parse().unwrap();
    let mut kept: Vec<usize> = entries.map(number_in).collect();
    kept.sort();
    println!("{} of {FILES} files are unsafe entries", kept.len());
    assert!(!kept.is_empty(), "the cleaner never won");
    assert_eq!(kept, unarchived(&mnt));
}
