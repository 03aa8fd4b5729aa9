//! Logs also die by recycling and truncation.

use std::fs;

use crate::support::*;

const WAYS: [(&str, &str); 8] = [
    ("rename", "mv log next; dd if=/dev/zero of=next bs=4k count=2 conv=notrunc"),
    ("replace", "echo new > other; mv other log"),
    ("truncate", "> log"),
    ("truncate", "truncate -s 100 log"),
    ("truncate", "echo new > $BASE/other; cp $BASE/other log"),
    ("truncate", "ln log alias; > alias"),
    ("punch", "fallocate -p -o 4096 -l 4096 log"),
    ("punch", "fallocate -z -o 0 -l 4096 log"),
];

fn segment() -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(3);
    (0..64 << 10).map(|_| random.u8(..)).collect()
}

#[test]
fn every_way_of_destroying_a_leased_log_leaves_its_bytes_in_quarantine() {
    for (op, script) in WAYS {
        let bare = TestMount::new();
        bare.write("log", segment());
        bare.sh(script).ok();
        assert!(
            fs::read_dir(&bare.dir)
                .unwrap()
                .all(|file| fs::read(file.unwrap().path()).unwrap() != segment())
        );

        let mnt = TestMount::guarded("");
        mnt.write("log", segment());
        mnt.lease("log");
        mnt.sh(script).ok();
        let [entry] = &mnt.list()[..] else { panic!("{script} should make one entry") };
        assert_eq!(
            [&entry["op"], &entry["verdict"], &entry["path"]],
            [op, "unsafe", "log"],
            "{script}"
        );
        assert!(mnt.stored(entry) == segment(), "{script}");
        assert_eq!(mnt.sh("cksum *").ok(), bare.sh("cksum *").ok(), "{script}");
    }
}

#[test]
fn cutting_a_file_that_is_already_in_quarantine_copies_it_first() {
    let mnt = TestMount::guarded("");
    mnt.write("log", "bytes");
    mnt.lease("log");
    let open = fs::File::options().write(true).open(mnt.path("log")).unwrap();
    mnt.sh("rm log").ok();
    open.set_len(0).unwrap();
    assert!(mnt.list().iter().any(|entry| mnt.stored(entry) == b"bytes"));
    mnt.wg("restore", &["--unsafe"]).ok();
    assert_eq!(mnt.read("log"), "bytes");
}

#[test]
fn nothing_is_copied_for_zeros_or_for_an_unleased_files_own_maker() {
    let mnt = TestMount::guarded("");
    mnt.lease("*.log");
    mnt.sh("echo data > a.log; fallocate -l 1M a.log; truncate -s 5 a.log; truncate -s 1M a.log; fallocate -p -o 8k -l 8k a.log
            echo 1 > pidfile; echo 2 > pidfile; echo data > punched; fallocate -p -l 2 punched
            echo data > huge; truncate -s 65M huge; truncate -s 0 huge; echo data > small; truncate -s 0 small")
        .ok();
    let [entry] = &mnt.list()[..] else { panic!("{:?}", mnt.list()) };
    assert_eq!(
        (&entry["path"], &entry["verdict"], mnt.stored(entry)),
        (&"small".into(), &"routine".into(), b"data\n".into())
    );
}

#[test]
fn a_copy_shares_blocks_where_it_can_and_otherwise_keeps_holes() {
    let mnt = TestMount::on_disk(400, "mkfs.xfs", "rw");
    mnt.mount("[quarantine]\nmax_size = '100%'");
    mnt.lease("log");
    // There is no room for a second 200 MiB.
    let sum = mnt.sh("head -c 200M /dev/urandom > log; cksum < log; mv log next").ok();
    assert_eq!(mnt.sh("cksum < .quarantine/unsafe/*/log").ok(), sum);

    let mnt = TestMount::on_disk(32, "mkfs.ext4", "rw");
    mnt.mount("");
    mnt.lease("log");
    mnt.sh("echo first > log; truncate -s 1G log; echo last >> log; > log").ok();
    assert_eq!(
        mnt.sh("cd .quarantine/unsafe/*; head -c 6 log; tail -c 5 log; stat -c %s log").ok(),
        "first\nlast\n1073741829"
    );
}

#[test]
fn the_call_fails_if_the_copy_cannot_be_made() {
    let mnt = TestMount::on_disk(32, "mkfs.ext4", "rw");
    mnt.mount("");
    mnt.lease("log");
    let sum = mnt.sh("head -c 16M /dev/urandom > log; cksum < log").ok();
    for script in ["> log", "mv log next", "fallocate -p -l 4k log"] {
        mnt.sh(script).exits(1).says("No space left");
    }
    assert_eq!(mnt.sh("cksum < log; find .quarantine/unsafe -mindepth 1").ok(), sum);
    mnt.assert_nothing_staged();
}

#[test]
fn a_copy_that_would_leave_others_no_room_takes_no_block() {
    let mnt = TestMount::on_disk(64, "mkfs.ext4 -b 4096 -m 0", "rw");
    mnt.mount("");
    mnt.lease("*.log");
    // A second one would only just fit.
    let half = mnt.status()["quarantine"]["free"].as_u64().unwrap() / 2 - (2 << 20);
    mnt.sh(&format!("head -c {half} <(yes) > large.log; echo bytes > small.log")).ok();
    let io = format!("awk '/^wchar/ {{ print $2 }}' /proc/{}/io", mnt.worker_pid());
    let written = || mnt.sh(&io).ok().parse::<u64>().unwrap();
    let before = written();
    mnt.sh("> large.log").exits(1).says("No space left");
    assert!(written() - before < 128 << 10);

    // What is set aside for a file and still unwritten is not copied, and needs no room.
    mnt.sh(&format!("fallocate -l {half} small.log; > small.log")).ok();
    assert_eq!(mnt.paths("unsafe"), ["small.log"]);
}
