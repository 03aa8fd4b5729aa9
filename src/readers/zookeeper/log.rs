//! A transaction log (`FileTxnLog`).

use std::io::{BufReader, Read, Seek};

const FILE_HEADER: u64 = 16;

pub struct Transaction {
    pub zxid: u64,
    /// Where the next one begins.
    pub end: u64,
}

/// The transactions in a log, up to its padding or to whatever cannot be read.
pub fn transactions(log: impl Read + Seek) -> impl Iterator<Item = Transaction> {
    let (mut log, mut end, mut skip) = (BufReader::new(log), FILE_HEADER, FILE_HEADER as i64);
    std::iter::from_fn(move || {
        // A checksum and a length; within that length a session, a cxid and the zxid; an end mark.
        let (mut frame, mut header) = ([0; 12], [0; 20]);
        log.seek_relative(skip).ok()?;
        log.read_exact(&mut frame).and_then(|()| log.read_exact(&mut header)).ok()?;
        let length = u32::from_be_bytes(*frame.last_chunk()?);
        skip = i64::from(length.checked_sub(header.len() as u32)?) + 1;
        end += frame.len() as u64 + u64::from(length) + 1;
        Some(Transaction { zxid: u64::from_be_bytes(*header.last_chunk()?), end })
    })
}
