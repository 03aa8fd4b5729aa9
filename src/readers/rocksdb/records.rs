//! The framing of a MANIFEST (`db/log_format.h`): records, cut into fragments at each 32 KiB.

use std::io::{self, ErrorKind, Read};

const BLOCK: u64 = 32_768;
/// A masked CRC-32C, a length of two bytes, and a type.
pub const HEADER: usize = 7;
const FULL: u8 = 1;
const FIRST: u8 = 2;
const MIDDLE: u8 = 3;
const LAST: u8 = 4;

pub struct Records<R> {
    pub bytes: R,
    /// Where in the file `bytes` is.
    pub offset: u64,
}

impl<R: Read> Records<R> {
    /// `None` at the end, also where the last record is still being written.
    pub fn read(&mut self) -> io::Result<Option<Vec<u8>>> {
        let (mut record, mut has_begun) = (Vec::new(), false);
        loop {
            match (self.append_fragment(&mut record), has_begun) {
                (Ok(FULL), false) | (Ok(LAST), true) => return Ok(Some(record)),
                (Ok(FIRST), false) | (Ok(MIDDLE), true) => has_begun = true,
                (Ok(_), _) => return Err(self.damage()),
                (Err(error), _) if error.kind() == ErrorKind::UnexpectedEof => return Ok(None),
                (Err(error), _) => return Err(error),
            }
        }
    }

    /// Returns the fragment's type.
    fn append_fragment(&mut self, record: &mut Vec<u8>) -> io::Result<u8> {
        let mut header = [0; HEADER];
        if let Some(padding) = header.get_mut(..self.left_in_block()).filter(|it| it.len() < HEADER)
        {
            self.fill(padding)?;
        }
        let room = self.left_in_block() - HEADER;
        self.fill(&mut header)?;
        let [crc @ .., low, high, kind] = header;
        let (start, length) = (record.len(), usize::from(u16::from_le_bytes([low, high])));
        if length > room {
            return Err(self.damage());
        }
        record.resize(start + length, 0);
        self.fill(&mut record[start..])?;
        match checksum(kind, &record[start..]) == u32::from_le_bytes(crc) {
            true => Ok(kind),
            false => Err(self.damage()),
        }
    }

    fn left_in_block(&self) -> usize {
        (BLOCK - self.offset % BLOCK) as usize
    }

    fn fill(&mut self, buffer: &mut [u8]) -> io::Result<()> {
        self.offset += buffer.len() as u64;
        self.bytes.read_exact(buffer)
    }

    fn damage(&self) -> io::Error {
        io::Error::new(ErrorKind::InvalidData, format!("it is damaged before byte {}", self.offset))
    }
}

pub fn checksum(kind: u8, fragment: &[u8]) -> u32 {
    crc32c::crc32c_append(crc32c::crc32c(&[kind]), fragment)
        .rotate_right(15)
        .wrapping_add(0xa282_ead8)
}
