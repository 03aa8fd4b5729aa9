#![no_main]
#![allow(dead_code)]

#[path = "../src/readers/redis/manifest.rs"]
mod manifest;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    manifest::AofPart::named(bytes);
    if let Ok(manifest) = manifest::Manifest::parse(b"a", bytes) {
        let _ = manifest.has_left_behind(b"a.1.incr.aof");
    }
});
