#![no_main]
#![allow(dead_code)]

#[path = "../src/readers/zookeeper/log.rs"]
mod log;
#[path = "../src/readers/zookeeper/snapshot.rs"]
mod snapshot;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    assert!(log::transactions(std::io::Cursor::new(bytes)).is_sorted_by_key(|it| it.end));
    for name in ["snapshot.1", "snapshot.1.gz", "snapshot.1.snappy"] {
        let _ = snapshot::is_whole(name, bytes, |_| Ok(()));
    }
});
