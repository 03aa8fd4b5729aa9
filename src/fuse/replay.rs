//! Serving again what the last worker read and never answered, where the kernel cannot resend it.
//!
//! Each thread's last request is still in its buffer, and the kernel says which it still awaits.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;

use rustix::fs::{MemfdFlags, memfd_create};

use super::adapter::Adapter;
use super::translate::RESENT;
use crate::memory::{Memory, Region};
use crate::sys::buffers::{self, SLOT_BYTES, SLOTS};
use crate::sys::device;

/// Where the id is, in the headers of both requests and replies. Each begins with its length.
const ID: std::ops::Range<usize> = 8..16;
const ERROR: std::ops::Range<usize> = 4..8;

pub struct Unanswered {
    slot: usize,
    pub id: u64,
    bytes: Vec<u8>,
}

/// Has this worker's requests kept too. The last one's stay until they are answered.
pub fn take_over(memory: &Memory, device: &OwnedFd) -> io::Result<Vec<Unanswered>> {
    let ((file, start), mut found) = (memory.place_of(Region::RequestBuffers), Vec::new());
    for slot in 0..SLOTS {
        let (offset, mut length, mut id) = (start + (slot * SLOT_BYTES) as u64, [0; 4], [0; 8]);
        file.read_exact_at(&mut length, offset)?;
        file.read_exact_at(&mut id, offset + ID.start as u64)?;
        let (length, id) = (u32::from_ne_bytes(length) as usize, u64::from_ne_bytes(id));
        // An interrupt has the id of its request, plus one.
        if (ID.end..=SLOT_BYTES).contains(&length)
            && id % 2 == 0
            && device::is_unanswered(device, id)
        {
            let mut bytes = vec![0; length];
            file.read_exact_at(&mut bytes, offset)?;
            found.push(Unanswered { slot, id, bytes });
        }
    }
    let reserved: Vec<usize> = found.iter().map(|request| request.slot).collect();
    buffers::share(file.try_clone()?.into(), start, &reserved)?;
    Ok(found)
}

impl Unanswered {
    /// Gives a session a file in place of the device. It reads the request, appends the reply, and
    /// ends for want of another. `WouldBlock` means that its thread did not start.
    pub(super) fn serve(&self, adapter: Adapter, device: &OwnedFd) -> io::Result<()> {
        let mut file = File::from(memfd_create("request", MemfdFlags::CLOEXEC)?);
        file.write_all(&self.bytes).and_then(|()| file.rewind())?;
        file.write_all_at(&(self.id | RESENT).to_ne_bytes(), ID.start as u64)?;
        match adapter.terms.clone().join(&file, adapter)?.run() {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Err(error),
            _ => {}
        }

        let mut reply = Vec::new();
        file.seek(SeekFrom::Start(self.bytes.len() as u64))?;
        file.read_to_end(&mut reply)?;
        reply
            .get_mut(ID)
            .ok_or(io::ErrorKind::UnexpectedEof)?
            .copy_from_slice(&self.id.to_ne_bytes());
        // A caller that waits for a lock is answered when it has it.
        if reply[ERROR] != (-libc::EINPROGRESS).to_ne_bytes() {
            rustix::io::write(device, &reply)?;
        }
        buffers::release(self.slot);
        Ok(())
    }
}
