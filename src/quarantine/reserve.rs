//! A few blocks and inodes set aside, so that a full disk still has room for an unsafe delete.

use std::io::{self, Write};

use rustix::fs::{FallocateFlags, fallocate};

use super::QuarantineDir;
use super::dir::RESERVE;
use crate::sys::{Errno, ErrorExt, Space};

/// Small pieces, since a hungry writer takes whatever one delete leaves over.
const PIECES: u64 = 64;
const PIECE_BYTES: u64 = 16 << 10;

impl QuarantineDir {
    /// Runs `call`, giving pieces back to the filesystem for as long as it finds the disk full.
    pub fn spending_reserve<T>(&self, mut call: impl FnMut() -> io::Result<T>) -> io::Result<T> {
        loop {
            match call() {
                Err(error) if error.is_full() && self.spend_piece() => {}
                result => return result,
            }
        }
    }

    fn spend_piece(&self) -> bool {
        let Ok(dir) = self.dir.subdir(RESERVE) else { return false };
        let spent = (0..PIECES).rev().any(|piece| dir.unlink(piece.to_string()).is_ok());
        // Journalling filesystems hand out freed blocks and inodes only after a commit.
        let _ = dir.sync();
        spent
    }

    /// Makes the missing pieces, if the disk has room to spare.
    pub fn refill_reserve(&self) -> io::Result<()> {
        let dir = self.dir.subdir(RESERVE)?;
        let is_whole =
            |piece: u64| dir.stat(piece.to_string()).is_ok_and(|stat| stat.size == PIECE_BYTES);
        // The last is the first to be spent.
        if is_whole(PIECES - 1) {
            return Ok(());
        }
        let space = Space::of(&dir)?;
        if space.free_bytes < 2 * PIECES * PIECE_BYTES
            || (space.inodes > 0 && space.free_inodes < 2 * PIECES)
        {
            return Ok(());
        }
        for piece in (0..PIECES).filter(|&piece| !is_whole(piece)) {
            let mut file = self.open_log(&dir, &piece.to_string())?;
            file.set_len(0)?;
            match fallocate(&file, FallocateFlags::empty(), 0, PIECE_BYTES) {
                Err(Errno::NOTSUP) => file.write_all(&[1; PIECE_BYTES as usize])?,
                allocated => allocated?,
            }
        }
        Ok(())
    }
}
