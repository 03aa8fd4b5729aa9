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

/// Fills the empty file `to` with `from`: by reflink, or else leaving holes as holes.
pub fn contents(from: &File, to: &File) -> io::Result<()> {
    if ioctl_ficlone(to, from).is_ok() {
        return Ok(());
    }
    let size = from.metadata()?.len();
    to.set_len(size)?;
    read_data(from, 0..size, |offset, bytes| to.write_all_at(bytes, offset).map(|()| true))?;
    Ok(())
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
    while offset < range.end {
        offset = match seek(file, SeekFrom::Data(offset)) {
            Err(Errno::NXIO) => break,
            found => found?,
        };
        let end = seek(file, SeekFrom::Hole(offset))?.min(range.end);
        while offset < end {
            let chunk = &mut buffer[..CHUNK.min(end - offset) as usize];
            file.read_exact_at(chunk, offset)?;
            if !visit(offset, chunk)? {
                return Ok(false);
            }
            offset += chunk.len() as u64;
        }
    }
    Ok(true)
}
