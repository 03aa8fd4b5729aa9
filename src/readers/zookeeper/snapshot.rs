//! Whether a snapshot was finished, and is undamaged (`SnapStream`).

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};

use flate2::read::GzDecoder;
use simd_adler32::Adler32;

/// What the name of a compressed snapshot ends in.
pub const SUFFIXES: [&str; 2] = [GZIP, SNAPPY];
const GZIP: &str = ".gz";
const SNAPPY: &str = ".snappy";

const MAGIC: &[u8] = b"ZKSN";
/// A finished snapshot ends with eight bytes for its Adler-32, and then the string "/".
const END: &[u8] = b"\0\0\0\x01/";
const SEAL_BYTES: usize = 8 + END.len();

/// snappy-java's own framing: this, two versions, and then blocks that each start with a length.
const SNAPPY_MAGIC: &[u8] = b"\x82SNAPPY\0";
/// It writes blocks of 32 KiB.
const MAX_BLOCK_BYTES: usize = 1 << 20;

/// `spend` is told of the bytes that come of unpacking, and ends the reading if it fails.
pub fn is_whole(name: &str, file: impl Read, spend: Spend) -> io::Result<bool> {
    let (mut file, mut seal) = (BufReader::with_capacity(1 << 16, file), Seal::default());
    let mut unpacked = Metered(&mut seal, spend);
    match name {
        _ if name.ends_with(GZIP) => _ = io::copy(&mut GzDecoder::new(file), &mut unpacked)?,
        _ if name.ends_with(SNAPPY) => copy_snappy(file, &mut unpacked)?,
        _ => _ = io::copy(&mut file, &mut seal)?,
    }
    let sum = u64::from(seal.sum.finish()).to_be_bytes();
    Ok(seal.head == MAGIC && seal.tail == [&sum[..], END].concat())
}

fn copy_snappy(mut file: impl BufRead, to: &mut impl Write) -> io::Result<()> {
    let (mut header, mut length, mut block) = ([0; 16], [0; 4], Vec::new());
    file.read_exact(&mut header)?;
    let require = |holds: bool| holds.then_some(()).ok_or(ErrorKind::InvalidData);
    require(header.starts_with(SNAPPY_MAGIC))?;
    while !file.fill_buf()?.is_empty() {
        file.read_exact(&mut length)?;
        let length = u32::from_be_bytes(length) as usize;
        require(length <= MAX_BLOCK_BYTES)?;
        block.resize(length, 0);
        file.read_exact(&mut block)?;
        require(snap::raw::decompress_len(&block)? <= MAX_BLOCK_BYTES)?;
        to.write_all(&snap::raw::Decoder::new().decompress_vec(&block)?)?;
    }
    Ok(())
}

type Spend = fn(u64) -> io::Result<()>;

struct Metered<'a>(&'a mut Seal, Spend);

impl Write for Metered<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.1(bytes.len() as u64).and_then(|()| self.0.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Keeps the first and the last bytes that are written to it, and sums all but the last.
#[derive(Default)]
struct Seal {
    head: Vec<u8>,
    sum: Adler32,
    tail: Vec<u8>,
}

impl Write for Seal {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.head.extend(bytes.iter().take(MAGIC.len() - self.head.len()));
        self.tail.extend_from_slice(bytes);
        let sealed = self.tail.len().saturating_sub(SEAL_BYTES);
        self.sum.write(&self.tail[..sealed]);
        self.tail.drain(..sealed);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
