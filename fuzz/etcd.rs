#![no_main]
#![allow(dead_code)]

#[path = "../src/readers/etcd/records.rs"]
mod records;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // Reading a log in two steps finds what reading it at once does.
    let read = |scan: records::Scan, bytes| scan.read_on(std::io::Cursor::new(bytes)).unwrap();
    let at_once = read(Default::default(), bytes);
    let in_steps = read(read(Default::default(), &bytes[..bytes.len() / 2]), bytes);
    assert_eq!((at_once.end, at_once.committed), (in_steps.end, in_steps.committed));
    assert!(at_once.end <= bytes.len() as u64);
});
