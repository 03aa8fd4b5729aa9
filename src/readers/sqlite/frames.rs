//! The write-ahead log: a header, and then frames that each hold one page of the database.

use std::collections::BTreeMap;
use std::io::{self, Read};

const MAGIC: u32 = 0x377f_0682;
const HEADER_BYTES: usize = 32;
const FRAME_HEADER_BYTES: usize = 24;

/// What recovery would take from a log.
#[derive(Default)]
pub struct Commits {
    pub page_size: u64,
    /// By page number, from 1: where in the log its last version is.
    pub pages: BTreeMap<u32, u64>,
    /// Where the last commit ends.
    pub end: u64,
}

impl Commits {
    /// Stops at the first frame that is torn, or left from before the log was last restarted.
    pub fn read(mut log: impl Read) -> io::Result<Self> {
        let (mut commits, mut header) = (Self::default(), [0; HEADER_BYTES]);
        if !fill(&mut log, &mut header)? {
            return Ok(commits);
        }
        let (magic, page_size) = (word(&header, 0), word(&header, 8));
        let mut sum = Checksum { is_big_endian: magic & 1 != 0, words: [0; 2] };
        sum.add(&header[..24]);
        let is_page_size = page_size.is_power_of_two() && (512..=65536).contains(&page_size);
        if magic & !1 != MAGIC || !is_page_size || !sum.is_at(&header[24..]) {
            return Ok(commits);
        }
        commits.page_size = page_size.into();
        let mut frame = vec![0; FRAME_HEADER_BYTES + page_size as usize];
        let (mut end, mut pending) = (HEADER_BYTES as u64, BTreeMap::new());
        while fill(&mut log, &mut frame)? && frame[8..16] == header[16..24] && word(&frame, 0) > 0 {
            sum.add(&frame[..8]);
            sum.add(&frame[FRAME_HEADER_BYTES..]);
            if !sum.is_at(&frame[16..]) {
                break;
            }
            end += frame.len() as u64;
            pending.insert(word(&frame, 0), end - commits.page_size);
            // A commit's frame says how many pages the database has then.
            if let size @ 1.. = word(&frame, 4) {
                commits.pages.extend(std::mem::take(&mut pending));
                commits.pages.split_off(&size.saturating_add(1));
                commits.end = end;
            }
        }
        Ok(commits)
    }
}

struct Checksum {
    is_big_endian: bool,
    words: [u32; 2],
}

impl Checksum {
    fn add(&mut self, bytes: &[u8]) {
        let read = if self.is_big_endian { u32::from_be_bytes } else { u32::from_le_bytes };
        let [first, second] = &mut self.words;
        for [a, b] in bytes.as_chunks().0.as_chunks().0 {
            *first = first.wrapping_add(read(*a)).wrapping_add(*second);
            *second = second.wrapping_add(read(*b)).wrapping_add(*first);
        }
    }

    fn is_at(&self, stored: &[u8]) -> bool {
        self.words == [word(stored, 0), word(stored, 4)]
    }
}

fn word(bytes: &[u8], offset: usize) -> u32 {
    bytes[offset..].first_chunk().map_or(0, |word| u32::from_be_bytes(*word))
}

/// False at the end of the log.
fn fill(log: &mut impl Read, buffer: &mut [u8]) -> io::Result<bool> {
    match log.read_exact(buffer) {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(false),
        read => read.map(|()| true),
    }
}
