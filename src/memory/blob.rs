//! A string of bytes that survives `kill -9` at any instant.
//!
//! It has room for two versions. A change writes where no reader looks, and takes effect with one
//! store to the head word. Unlike a table, it can be read while another worker still changes it.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use parking_lot::Mutex;

use crate::sys::mapping::Words;

/// How many fit into a region, after its page of head words.
pub(super) const PER_REGION: usize = 12;
const HEADS_BYTES: u64 = 4096;
const MAX_BYTES: u64 = 80 << 20;

/// The parts of a head word. Version zero means that there are no bytes.
const LENGTH: u64 = MARK - 1;
const MARK: u64 = 1 << 32;
const VERSION: u64 = 1 << 33;

pub struct Blob {
    region: Arc<(File, u64, Words)>,
    index: usize,
    /// For whoever changes it to hold.
    pub writer: Mutex<()>,
}

impl Blob {
    pub(super) fn all(file: File, start: u64, heads: Words) -> [Self; PER_REGION] {
        let region = Arc::new((file, start, heads));
        std::array::from_fn(|index| Self { region: region.clone(), index, writer: ().into() })
    }

    fn head(&self) -> &AtomicU64 {
        &self.region.2[self.index]
    }

    fn offset(&self, head: u64) -> u64 {
        self.region.1 + HEADS_BYTES + (2 * self.index as u64 + head / VERSION % 2) * MAX_BYTES
    }

    pub fn length(&self) -> Option<u64> {
        Some(self.head().load(SeqCst)).filter(|&head| head >= VERSION).map(|head| head & LENGTH)
    }

    pub fn get(&self) -> Option<Vec<u8>> {
        loop {
            let head = Some(self.head().load(SeqCst)).filter(|&head| head >= VERSION)?;
            let mut bytes = vec![0; (head & LENGTH) as usize];
            self.region.0.read_exact_at(&mut bytes, self.offset(head)).ok()?;
            if self.head().load(SeqCst) / VERSION == head / VERSION {
                return Some(bytes);
            }
        }
    }

    /// If the bytes do not fit, it is left with none, and so is never out of date.
    pub fn set(&self, bytes: &[u8]) {
        self.extend((self.head().load(SeqCst) / VERSION + 1) * VERSION, bytes);
    }

    /// Adds to the bytes, if it has any.
    pub fn append(&self, bytes: &[u8]) {
        let head = self.head().load(SeqCst) & !MARK;
        if head >= VERSION {
            self.extend(head, bytes);
        }
    }

    fn extend(&self, head: u64, bytes: &[u8]) {
        let (length, added) = (head & LENGTH, bytes.len() as u64);
        let written = match length + added {
            ..=MAX_BYTES => self.region.0.write_all_at(bytes, self.offset(head) + length),
            _ => Err(io::ErrorKind::FileTooLarge.into()),
        };
        self.head().store(written.map_or(0, |()| head + added), SeqCst);
    }

    pub fn clear(&self) {
        self.head().store(0, SeqCst);
    }

    /// One bit for its user, which the next change of the bytes takes away.
    pub fn set_mark(&self, is_marked: bool) {
        match is_marked {
            true => self.head().fetch_or(MARK, SeqCst),
            false => self.head().fetch_and(!MARK, SeqCst),
        };
    }

    pub fn is_marked(&self) -> bool {
        self.head().load(SeqCst) & MARK != 0
    }
}

#[cfg(test)]
mod tests {
    use crate::memory::{Memory, Region};

    #[test]
    fn reopened_blobs_hold_what_vectors_would() {
        let (memory, mut random) = (Memory::new().unwrap(), fastrand::Rng::with_seed(1));
        let mut models = vec![None::<Vec<u8>>; super::PER_REGION];
        for _ in 0..500 {
            let blobs = memory.blobs(Region::OwnFiles).unwrap();
            assert_eq!(Vec::from_iter(blobs.iter().map(|it| it.get())), models);
            let index = random.usize(..models.len());
            let (blob, model) = (&blobs[index], &mut models[index]);
            let bytes = vec![random.u8(..); random.usize(..5000)];
            blob.set_mark(random.bool());
            match random.u8(..5) {
                0 => (blob.clear(), *model = None),
                1 | 2 => (blob.set(&bytes), *model = Some(bytes)),
                _ => (blob.append(&bytes), model.iter_mut().for_each(|it| it.extend(&bytes))),
            };
        }
    }
}
