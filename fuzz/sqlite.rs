#![no_main]
#![allow(dead_code)]

#[path = "../src/readers/sqlite/frames.rs"]
mod frames;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ = frames::Commits::read(bytes);
});
