//! The buffers that fuser reads requests into, made so that the death of a worker fails none.
//!
//! fuser makes each thread's buffer for itself, so the only say that we have is the allocator's.
//! Where the kernel cannot send a request again, the buffer is in memory that outlives this process.
//! The kernel writes a request there before it counts as read, which leaves no gap.

use std::alloc::{GlobalAlloc, Layout, System};
use std::io;
use std::os::fd::OwnedFd;
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{AcqRel, Relaxed, Release};

use rustix::fs::{FallocateFlags, fallocate};
use rustix::mm::{MapFlags, ProtFlags, mmap, mmap_anonymous, munmap};

/// fuser's `BUFFER_SIZE`. Its version is pinned, and `tests/survival` fails if this is wrong.
pub const BUFFER_BYTES: usize = (16 << 20) + 4096;
/// The part of a buffer that the largest request can fill.
pub const SLOT_BYTES: usize = (1 << 20) + (64 << 10);
/// For every thread, and for the last worker's unanswered requests with theirs.
pub const SLOTS: usize = 1024;

const FREE: usize = 0;
const RESERVED: usize = 1;

/// The file, and where in it the slots begin.
static FILE: OnceLock<(OwnedFd, u64)> = OnceLock::new();
/// For each slot, the address of its buffer or one of the two marks.
static OWNERS: [AtomicUsize; SLOTS] = [const { AtomicUsize::new(FREE) }; SLOTS];

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

/// From now on, new buffers are in `file`. The `reserved` slots keep their bytes until released.
pub fn share(file: OwnedFd, start: u64, reserved: &[usize]) -> io::Result<()> {
    for (slot, owner) in OWNERS.iter().enumerate() {
        match reserved.contains(&slot) {
            true => owner.store(RESERVED, Relaxed),
            false => clear(&file, start, slot)?,
        }
    }
    FILE.set((file, start)).map_err(|_| io::ErrorKind::AlreadyExists.into())
}

pub fn release(slot: usize) {
    if FILE.get().is_some_and(|(file, start)| clear(file, *start, slot).is_ok()) {
        OWNERS[slot].store(FREE, Release);
    }
}

fn clear(file: &OwnedFd, start: u64, slot: usize) -> io::Result<()> {
    let how = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
    Ok(fallocate(file, how, start + (slot * SLOT_BYTES) as u64, SLOT_BYTES as u64)?)
}

/// Zeroed pages, of which the first are a slot's if there is one.
fn map_buffer() -> Option<*mut u8> {
    let access = ProtFlags::READ | ProtFlags::WRITE;
    // Most of it is never used. As private memory it would still count towards `RLIMIT_DATA`.
    let unused = MapFlags::SHARED | MapFlags::NORESERVE;
    // SAFETY: the kernel picks the address, so no existing memory is replaced.
    let buffer =
        unsafe { mmap_anonymous(std::ptr::null_mut(), BUFFER_BYTES, access, unused) }.ok()?;
    let claim =
        |owner: &AtomicUsize| owner.compare_exchange(FREE, buffer.addr(), AcqRel, Relaxed).is_ok();
    let slot = FILE.get().and_then(|file| Some((file, OWNERS.iter().position(claim)?)));
    // The kernel faults in no page for a process that is being killed, and fails the request with
    // EIO. So the pages are there beforehand, and shared, since a fork would write-protect them.
    // They can still be swapped out.
    let flags = MapFlags::SHARED | MapFlags::FIXED | MapFlags::POPULATE;
    // SAFETY: this replaces only pages that were mapped just above, and that nobody has seen.
    let head = unsafe {
        match slot {
            Some(((file, start), slot)) => {
                mmap(buffer, SLOT_BYTES, access, flags, file, start + (slot * SLOT_BYTES) as u64)
            }
            None => mmap_anonymous(buffer, SLOT_BYTES, access, flags),
        }
    };
    Some(head.ok()?.cast())
}

fn is_buffer(layout: Layout) -> bool {
    layout.size() == BUFFER_BYTES && layout.align() == 1
}

struct Allocator;

// SAFETY: one layout is served by whole mappings of its size, which are zeroed and page-aligned,
// and are unmapped only when they are freed. Every other goes to the system's allocator.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if is_buffer(layout) {
            return map_buffer().unwrap_or_default();
        }
        // SAFETY: the caller's promises are passed on, here and below.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        if is_buffer(layout) {
            return map_buffer().unwrap_or_default();
        }
        // SAFETY: as above.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        if !is_buffer(layout) {
            // SAFETY: as above.
            return unsafe { System.dealloc(block, layout) };
        }
        // While the address is still ours, and so is in no other slot.
        if let Some(slot) = OWNERS.iter().position(|owner| owner.load(Relaxed) == block.addr()) {
            release(slot);
        }
        // SAFETY: `map_buffer` made this mapping, and the caller has finished with it.
        let _ = unsafe { munmap(block.cast(), BUFFER_BYTES) };
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller promises that the new size is valid with the old alignment, and that
        // the old block is theirs. The new one is apart from it, and has room for what is copied.
        unsafe {
            let wanted = Layout::from_size_align_unchecked(size, layout.align());
            if !(is_buffer(layout) || is_buffer(wanted)) {
                return System.realloc(block, layout, size);
            }
            let moved = self.alloc(wanted);
            if !moved.is_null() {
                moved.copy_from_nonoverlapping(block, size.min(layout.size()));
                self.dealloc(block, layout);
            }
            moved
        }
    }
}
