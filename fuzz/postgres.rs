#![no_main]
#![allow(dead_code)]

#[path = "../src/readers/postgres/config.rs"]
mod config;
#[path = "../src/readers/postgres/control.rs"]
mod control;
#[path = "../src/readers/postgres/names.rs"]
mod names;
#[path = "../src/readers/postgres/slot.rs"]
mod slot;
#[path = "../src/readers/postgres/timeline.rs"]
mod timeline;

#[path = "../src/readers/postgres/archives"]
mod archives {
    pub mod catalogue;
    pub mod gaps;
}

use std::path::{Path, PathBuf};

struct EveryFile<'a>(&'a str);

impl config::Files for EveryFile<'_> {
    fn read(&self, _: &Path) -> Option<Option<String>> {
        Some(Some(self.0.into()))
    }

    fn list(&self, dir: &Path) -> Option<Vec<PathBuf>> {
        Some(vec![dir.join("one.conf")])
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let text = String::from_utf8_lossy(bytes);
    config::archive_mode(&EveryFile(&text), Path::new("/data"));
    timeline::History::parse(9, bytes);
    control::start_of_backup(bytes);
    names::WalFile::parse_archived(&text);
    archives::catalogue::parse_pgbackrest(&text);
    archives::catalogue::parse_barman("", &text);
    let segments: Vec<_> = text.lines().filter_map(names::Segment::parse).collect();
    if let [start, tip, rest @ ..] = &segments[..] {
        archives::gaps::find(&rest.iter().copied().collect(), *start, Some(*tip));
    }
    let checksum = crc32c::crc32c(bytes);
    slot::Slot::parse(&[&0x0105_1CA1_u32.to_ne_bytes(), &checksum.to_ne_bytes(), bytes].concat());
    let sealed = [bytes, &crc32c::crc32c(bytes).to_ne_bytes()].concat();
    if let Ok(control) = control::Control::parse(&sealed) {
        control.has_written(control.redo, bytes);
    }
});
