#![no_main]

#[path = "../src/readers/mongodb/turtle.rs"]
mod turtle;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    turtle::checkpoint_log(bytes);
});
