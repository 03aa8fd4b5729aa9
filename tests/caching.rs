//! What the kernel is allowed to remember of names, and what it never is.

use std::fs;

use crate::support::*;

fn requests(mnt: &TestMount, kind: &str) -> u64 {
    mnt.status()["requests"][kind].as_u64().unwrap()
}

fn list_and_stat(mnt: &TestMount, dir: &str) -> Vec<u64> {
    let files = fs::read_dir(mnt.path(dir)).unwrap();
    files.map(|file| file.unwrap().metadata().unwrap().len()).collect()
}

fn miss(mnt: &TestMount, name: &str, times: usize) {
    (0..times).for_each(|_| assert!(!mnt.path(name).exists()));
}

#[test]
fn a_listing_brings_the_attributes_of_every_file_once() {
    let mnt = TestMount::new();
    mnt.sh("mkdir wal; for n in {1..1000}; do echo 1234 >wal/$n; done").ok();
    mnt.mount("");
    assert_eq!(list_and_stat(&mnt, "wal"), [5; 1000]);
    // A part that has expired before its use costs some lookups.
    assert!(requests(&mnt, "lookup") < 500 && requests(&mnt, "readdirplus") > 1);
}

#[test]
fn a_listing_is_no_lookup_and_hides_none_from_a_rule() {
    let mnt = TestMount::new();
    mnt.sh("mkdir wal; touch wal/{1,2}").ok();
    mnt.mount(
        "[[lease]]\nname = 'seen'\ncovers = 'logs/<n>'\nafter_lookup = 'wal/<n>'\nttl = '1h'",
    );
    mnt.sh("mkdir logs; touch logs/{1,2}; ls wal; stat wal/1; rm logs/*").ok();
    assert_eq!(mnt.paths("unsafe"), ["logs/1"]);
}

#[test]
fn a_listing_of_another_link_does_not_change_the_name_that_a_file_goes_by() {
    let mnt =
        TestMount::guarded("[[lease]]\nname = 'unread'\ncovers = 'wal/*'\nwhile_unread = true");
    mnt.sh("mkdir wal copy; echo rows >wal/1; ln wal/1 copy/1; sleep 1.1").ok();
    mnt.sh("stat wal/1; ls copy; cat wal/1; rm wal/1").ok();
    assert!(mnt.paths("unsafe").is_empty());
}

#[test]
fn a_name_that_is_missed_again_and_again_is_there_as_soon_as_it_is_made_or_restored() {
    let mnt = TestMount::guarded("");
    miss(&mnt, "log", 3);
    mnt.write("log", "rows");
    for _ in 0..5 {
        fs::remove_file(mnt.path("log")).unwrap();
        miss(&mnt, "log", 3);
        mnt.wg("restore", &["log"]).ok();
        assert_eq!(mnt.read("log"), "rows");
    }
}
