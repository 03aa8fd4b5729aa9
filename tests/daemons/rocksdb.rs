//! RocksDB under the `rocksdb` profile, driven by its own `ldb`.

use std::fs::File;
use std::io::Write;

use rustix::process::Signal;

use crate::support::*;

const POLICY: &str = r#"profile = "rocksdb""#;

/// With so small a buffer, a thousand keys go through several logs and tables.
const SMALL_BUFFER: &str = "--write_buffer_size=65536";

fn pairs(prefix: &str) -> String {
    (0..1000).map(|n| format!("{prefix}{n} ==> {n:0600}\n")).collect()
}

/// Opens the database, adds a thousand keys and closes it cleanly.
fn load(bed: &Bed, prefix: &str, options: &str) {
    std::fs::write(bed.base.join("pairs"), pairs(prefix)).unwrap();
    // With this flag, `ldb` would ignore the database's saved options.
    let create = if bed.path("CURRENT").exists() { "" } else { "--create_if_missing" };
    bed.sh(&format!("ldb --db=$DIR {options} load {create} <$BASE/pairs")).ok();
}

/// Adds a thousand keys, and leaves the database open.
fn load_and_stay(bed: &Bed, prefix: &str) -> (Background, File) {
    bed.sh("rm -f $BASE/feed; mkfifo $BASE/feed").ok();
    let mut feed = File::options().read(true).write(true).open(bed.base.join("feed")).unwrap();
    let script = "exec ldb --db=$DIR load --create_if_missing <$BASE/feed";
    let loader = Background::start(&mut bed.shell(script));
    // Short enough for the pipe to hold, should the loader fail.
    (0..1000).for_each(|n| writeln!(feed, "{prefix}{n} ==> {n}").unwrap());
    wait_for("the last key", || bed.sh(&format!("ldb --db=$DIR get {prefix}999")).code == 0);
    (loader, feed)
}

/// Opens the database read-only, which changes nothing.
fn keys(bed: &Bed, below: &str) -> usize {
    bed.sh(&format!("ldb --db=$DIR/{below} scan --no_value")).ok().lines().count()
}

/// `ldb` opens a database with the options that it finds there.
fn set_option(bed: &Bed, name: &str, value: &str) {
    let newest = bed.sh("ls OPTIONS-* | tail -1").ok();
    let set = |line: &str| match line.split_once('=') {
        Some((key, _)) if key.trim() == name => format!("{key}={value}\n"),
        _ => format!("{line}\n"),
    };
    let options: String = bed.read(&newest).lines().map(set).collect();
    let number: u32 = newest.trim_start_matches("OPTIONS-").parse().unwrap();
    bed.write(format!("OPTIONS-{:06}", number + 1), options);
}

#[test]
fn unguarded_it_opens_with_no_keys_when_the_log_is_deleted() {
    let bed = Bed::new();
    load(&bed, "key", "");
    bed.sh("rm *.log").ok();
    assert_eq!(keys(&bed, ""), 0);
}

#[test]
fn every_key_comes_back_after_the_log_is_deleted_following_a_clean_exit_or_a_crash() {
    let bed = Bed::guarded(POLICY);
    load(&bed, "clean", "");
    bed.sh("rm *.log").ok();
    bed.restore_as_check_says();

    let (loader, _feed) = load_and_stay(&bed, "crash");
    loader.stop(Signal::KILL);
    bed.sh("rm *.log").ok();
    bed.restore_as_check_says();
    bed.sh("ldb --db=$DIR compact").ok();
    assert_eq!(keys(&bed, ""), 2000);
}

#[test]
fn only_the_holder_of_the_lock_may_delete_while_the_database_is_open() {
    let bed = Bed::guarded(POLICY);
    load(&bed, "old", "");
    let (loader, feed) = load_and_stay(&bed, "new");
    bed.sh("rm *.log *.sst").ok();
    assert_eq!(bed.paths("unsafe").len(), 2);
    drop(feed);
    loader.wait().ok();
    bed.restore_as_check_says();
    assert_eq!(keys(&bed, ""), 2000);
}

#[test]
fn deleting_the_lock_and_the_manifest_first_does_not_unprotect_the_rest() {
    let bed = Bed::guarded(POLICY);
    load(&bed, "key", SMALL_BUFFER);
    let data = bed.sh("ls *.log *.sst").ok();
    bed.sh("rm LOCK CURRENT MANIFEST-*; rm *").ok();
    let lost = bed.paths("unsafe");
    assert!(data.lines().all(|name| lost.contains(&name.into())), "{data} are not all in {lost:?}");
    bed.restore_as_check_says();
    assert_eq!(keys(&bed, ""), 1000);
}

#[test]
fn a_healthy_life_raises_no_alarm_and_makes_no_copy() {
    let bed = Bed::guarded(POLICY);
    load(&bed, "a", SMALL_BUFFER);
    let (loader, _feed) = load_and_stay(&bed, "b");
    loader.stop(Signal::KILL);
    bed.sh("ldb --db=$DIR compact").ok();
    let purged = bed.paths("routine");
    for suffix in [".log", ".sst"] {
        assert!(purged.iter().any(|path| path.ends_with(suffix)), "no {suffix} in {purged:?}");
    }

    // The saved size suits the default buffer, and does not fit in the small one.
    set_option(&bed, "arena_block_size", "8192");
    // In its default recovery mode, RocksDB 7 quietly turns recycling off.
    set_option(&bed, "wal_recovery_mode", "kSkipAnyCorruptedRecords");
    set_option(&bed, "recycle_log_file_num", "4");
    load(&bed, "c", SMALL_BUFFER);
    bed.sh("grep -q 'reusing log' LOG").ok();

    set_option(&bed, "WAL_ttl_seconds", "3600");
    load(&bed, "d", SMALL_BUFFER);
    bed.sh("rm archive/*.log").ok();

    // Inside the mount a checkpoint is made of hard links, and outside of copies.
    for place in ["checkpoint", "../checkpoint"] {
        bed.sh(&format!("ldb --db=$DIR checkpoint --checkpoint_dir=$DIR/{place}")).ok();
        assert_eq!(keys(&bed, place), 4000);
        bed.sh(&format!("rm -r {place}")).ok();
    }
    assert_eq!(keys(&bed, ""), 4000);
    bed.assert_no_alarm();
    assert_eq!(bed.status()["copies"], 0);
}
