#![no_main]
#![allow(dead_code)]

#[path = "../src/readers/hbase/manifests.rs"]
mod manifests;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    manifests::named_by_snapshot(bytes);
    manifests::store_file(&String::from_utf8_lossy(bytes));
    manifests::named_by_tracker(bytes);
    let mut crc = flate2::Crc::new();
    crc.update(bytes);
    let length = (bytes.len() as u32).to_be_bytes();
    manifests::named_by_tracker(&[&length, bytes, &crc.sum().to_be_bytes()].concat());
});
