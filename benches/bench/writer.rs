//! The loop of a daemon that commits to a log.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, Instant};

use crate::{Result, run};

pub const RECORD: &[u8] = &[b'w'; 8 << 10];
pub const SEGMENT_BYTES: usize = 16 << 20;

/// Writes a whole segment, as a daemon does before it uses one. The size of these writes decides
/// the size of the cached pages, and so the cost of later ones.
pub fn fill_segment(path: &Path, write_size: usize) -> Result<()> {
    let (mut file, zeros) = (File::create_new(path)?, vec![0; write_size]);
    (0..SEGMENT_BYTES / write_size).try_for_each(|_| file.write_all(&zeros))?;
    Ok(file.sync_all()?)
}

/// Overwrites a filled segment, round and round.
pub struct Writer {
    file: File,
    offset: usize,
}

impl Writer {
    pub fn open(path: &Path, offset: usize) -> io::Result<Self> {
        Ok(Self { file: File::options().write(true).open(path)?, offset })
    }

    /// One record, and fdatasync.
    pub fn commit(&mut self) -> io::Result<()> {
        self.file.write_all_at(RECORD, self.offset as u64)?;
        self.offset = (self.offset + RECORD.len()) % SEGMENT_BYTES;
        self.file.sync_data()
    }
}

/// Repeats an operation for this long, or until `is_over`. Returns the seconds that each took.
pub fn repeat(
    duration: Duration,
    is_over: impl Fn() -> bool,
    mut operation: impl FnMut() -> io::Result<()>,
) -> Result<Vec<f64>> {
    let (started, mut times) = (Instant::now(), Vec::new());
    while times.is_empty() || (started.elapsed() < duration && !is_over()) {
        run::go_on()?;
        times.push(run::time(&mut operation)?);
    }
    Ok(times)
}
