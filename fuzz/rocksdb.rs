#![no_main]
#![allow(dead_code)]

#[path = "../src/readers/rocksdb/edit.rs"]
mod edit;
#[path = "../src/readers/rocksdb/manifest.rs"]
mod manifest;
#[path = "../src/readers/rocksdb/records.rs"]
mod records;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut manifest = manifest::Manifest::default().read_on(bytes).unwrap();
    assert!(manifest.offset <= bytes.len() as u64);
    // No mutation gets past a checksum, so the edits are also fed in bare.
    let edits = bytes.split(|&byte| byte == 0xff).filter_map(edit::Edit::decode);
    edits.for_each(|edit| manifest.apply(edit));
    for number in [0, 7, u64::MAX] {
        let _ = (manifest.table(number), manifest.blob(number), manifest.log(number));
    }
});
