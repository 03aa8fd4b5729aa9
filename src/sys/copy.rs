//! Copying a file's bytes as cheaply as its filesystem allows.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;

use rustix::fs::{self, FileType, Mode, SeekFrom, ioctl_ficlone, seek};

use super::{Dir, Errno, Stat, attrs};

const CHUNK: u64 = 256 * 1024;
/// A copy asks whether it may go on after this many.
const CHUNKS_PER_CHECK: u32 = 16;

/// Fills the empty file `to` with `from`: by reflink, or else leaving holes as holes. `check`
/// is called with the bytes written so far, before the first and then now and again.
pub fn contents(from: &File, to: &File, check: impl Fn(u64) -> io::Result<()>) -> io::Result<()> {
    if ioctl_ficlone(to, from).is_ok() {
        return Ok(());
    }
    let (size, mut chunks, mut written) = (from.metadata()?.len(), 0, 0);
    to.set_len(size)?;
    read_data(from, 0..size, |offset, bytes| {
        if chunks % CHUNKS_PER_CHECK == 0 {
            check(written)?;
        }
        (chunks, written) = (chunks + 1, written + bytes.len() as u64);
        to.write_all_at(bytes, offset).map(|()| true)
    })?;
    Ok(())
}

/// How much of a file is not holes.
pub fn data_bytes(file: &File) -> io::Result<u64> {
    let (mut offset, mut bytes) = (0, 0);
    while let Some(data) = next_data(file, offset..u64::MAX)? {
        (offset, bytes) = (data.end, bytes + (data.end - data.start));
    }
    Ok(bytes)
}

/// Makes a new inode like `from`, which is anything but a regular file. A directory stays empty.
pub fn without_contents(from: impl AsFd, dir: &Dir, name: &OsStr) -> io::Result<()> {
    let stat = Stat::of(&from)?;
    match stat.kind {
        FileType::Directory => dir.mkdir(name, 0o700)?,
        FileType::Symlink => fs::symlinkat(fs::readlinkat(&from, "", Vec::new())?, dir, name)?,
        kind => fs::mknodat(dir, name, kind, Mode::empty(), stat.rdev)?,
    }
    attrs::mirror(from, dir.pin(name)?)
}

/// Whether `range` of the file reads as nothing but zeros.
pub fn is_zeros(file: &File, range: Range<u64>) -> io::Result<bool> {
    read_data(file, range, |_, bytes| Ok(bytes.iter().all(|&byte| byte == 0)))
}

/// Shows `visit` the parts of `range` that are not holes. Returns false as soon as `visit` does.
fn read_data(
    file: &File,
    range: Range<u64>,
    mut visit: impl FnMut(u64, &[u8]) -> io::Result<bool>,
) -> io::Result<bool> {
    let mut buffer = vec![0; CHUNK as usize];
    let mut offset = range.start;
    while let Some(data) = next_data(file, offset..range.end)? {
        offset = data.start;
        while offset < data.end {
            let chunk = &mut buffer[..CHUNK.min(data.end - offset) as usize];
            file.read_exact_at(chunk, offset)?;
            if !visit(offset, chunk)? {
                return Ok(false);
            }
            offset += chunk.len() as u64;
        }
    }
    Ok(true)
}

/// The first part of `range` that is not a hole.
fn next_data(file: &File, range: Range<u64>) -> io::Result<Option<Range<u64>>> {
    let start = match seek(file, SeekFrom::Data(range.start)) {
        Err(Errno::NXIO) => return Ok(None),
        found => found?,
    };
    let end = seek(file, SeekFrom::Hole(start))?.min(range.end);
    Ok((start < end).then_some(start..end))
}
