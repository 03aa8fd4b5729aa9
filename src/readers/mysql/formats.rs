//! The index of binary logs, and the headers of a binary log and of MySQL 8's redo files.

use std::collections::BTreeSet;

pub const BINLOG_HEAD_BYTES: u64 = 22;
pub const REDO_HEAD_BYTES: u64 = 2048;

/// What comes before the number in `STEM.000042`.
pub fn stem_of_log(name: &[u8]) -> Option<&[u8]> {
    let dot = name.iter().rposition(|&byte| byte == b'.')?;
    let number = &name[dot + 1..];
    (number.len() >= 6 && number.iter().all(u8::is_ascii_digit)).then_some(&name[..dot])
}

/// One path a line, oldest first. Only the base names are kept.
#[derive(Default)]
pub struct Index {
    pub logs: BTreeSet<Vec<u8>>,
    pub newest: Option<Vec<u8>>,
    /// A line names no log, or has no end.
    pub is_damaged: bool,
}

impl Index {
    pub fn parse(text: &[u8]) -> Self {
        let mut index = Self { is_damaged: !text.ends_with(b"\n"), ..Self::default() };
        for line in text.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii) {
            let name = line.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
            if stem_of_log(name).is_some() {
                index.logs.insert(name.to_vec());
                index.newest = Some(name.to_vec());
            } else {
                index.is_damaged |= !line.is_empty();
            }
        }
        index
    }
}

/// The first event has a flag that the server clears when it closes the log.
pub fn is_in_use(head: &[u8]) -> bool {
    head.starts_with(b"\xfebin") && head.get(21).is_some_and(|flags| flags & 1 != 0)
}

/// The four blocks at the start of `#ib_redoN`: the header, a checkpoint, one more, a checkpoint.
pub struct RedoHead {
    pub start: u64,
    pub checkpoint: Option<u64>,
}

impl RedoHead {
    pub fn parse(head: &[u8]) -> Option<Self> {
        let lsn_in = |block: usize| {
            let (body, sum) = head.chunks_exact(512).nth(block)?.split_last_chunk()?;
            let lsn = u64::from_be_bytes(*body.get(8..)?.first_chunk()?);
            (crc32c::crc32c(body) == u32::from_be_bytes(*sum)).then_some(lsn)
        };
        Some(Self { start: lsn_in(0)?, checkpoint: lsn_in(1).max(lsn_in(3)) })
    }
}
