#![no_main]
#![allow(dead_code)]

#[path = "../src/readers/mysql/formats.rs"]
mod formats;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    formats::Index::parse(bytes);
    formats::is_in_use(bytes);
    formats::RedoHead::parse(bytes);
});
