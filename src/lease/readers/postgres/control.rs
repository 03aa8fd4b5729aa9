//! What the bytes of `pg_control`, `backup_label` and a segment's first page say.
//!
//! The binary ones are C structs in the machine's byte order. The offsets are those of 64-bit
//! builds; with any other layout the CRC fails.

use super::names::Segment;

// Offsets in `ControlFileData`, from `catalog/pg_control.h`. They are the same from 13 to 18.
const SYSTEM_ID: usize = 0;
const VERSION: usize = 8;
const REDO: usize = 40;
const TIMELINE: usize = 48;
const SEGMENT_SIZE: usize = 228;

// Offsets in `XLogLongPageHeaderData`, from `access/xlog_internal.h`.
const PAGE_FLAGS: usize = 2;
const PAGE_SYSTEM_ID: usize = 24;
const IS_LONG_HEADER: u16 = 2;

/// All that is read of any of these files. PostgreSQL keeps `pg_control` within one sector.
pub const HEAD_BYTES: u64 = 512;

#[derive(Debug, PartialEq)]
pub struct Control {
    /// Chosen by `initdb`, and shared by every replica and backup of that cluster.
    pub system_id: u64,
    /// The segment in which crash recovery starts.
    pub redo: Segment,
}

impl Control {
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        let short = || "is cut short".to_owned();
        let u32_at = |offset| field(bytes, offset).map(u32::from_ne_bytes).ok_or_else(short);
        let u64_at = |offset| field(bytes, offset).map(u64::from_ne_bytes).ok_or_else(short);
        let crc_offset = match u32_at(VERSION)? {
            // 13 to 16, and 17.
            1300 | 1700 => 288,
            1800 => 292,
            other => return Err(format!("has version {other}, not that of PostgreSQL 13 to 18")),
        };
        if Some(u32_at(crc_offset)?) != bytes.get(..crc_offset).map(crc32c::crc32c) {
            return Err("fails its CRC check".into());
        }
        let size = u32_at(SEGMENT_SIZE)?;
        if !size.is_power_of_two() || !(1 << 20..=1 << 30).contains(&size) {
            return Err(format!("gives an impossible segment size, {size}"));
        }
        let redo = Segment::holding(u64_at(REDO)?, u32_at(TIMELINE)?, size);
        Ok(Self { system_id: u64_at(SYSTEM_ID)?, redo })
    }
}

/// The segment in a label's first line: `START WAL LOCATION: 0/2000028 (file SEGMENT)`.
pub fn start_of_backup(label: &[u8]) -> Option<Segment> {
    let line = str::from_utf8(label.split(|&byte| byte == b'\n').next()?).ok()?;
    let (_, file) = line.strip_prefix("START WAL LOCATION: ")?.split_once(" (file ")?;
    Segment::parse(file.strip_suffix(')')?)
}

/// The system identifier of the cluster that wrote a segment. A blank one has none.
pub fn writer_of(segment: &[u8]) -> Option<u64> {
    let flags = u16::from_ne_bytes(field(segment, PAGE_FLAGS)?);
    field(segment, PAGE_SYSTEM_ID).map(u64::from_ne_bytes).filter(|_| flags & IS_LONG_HEADER != 0)
}

fn field<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u8; N]> {
    bytes.get(offset..)?.first_chunk().copied()
}
