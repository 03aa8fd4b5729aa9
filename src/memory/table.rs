//! A concurrent map whose contents survive `kill -9` at any instant.
//!
//! The region is a run of blocks: a header word, the key, and the encoded value. A change fills a
//! free block, marks it live with one store, and only then frees the old block. A kill in between
//! leaves two versions of a change that nobody was told about, so either may be kept.

use std::io;
use std::marker::PhantomData;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use dashmap::{DashMap, Entry};
use parking_lot::Mutex;
use rustc_hash::{FxBuildHasher, FxHashMap};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::sys::Errno;
use crate::sys::mapping::Words;

/// In a header word. The rest of it is the block's length in words, and zero ends the run.
const LIVE: u64 = 1 << 63;
const KEY: usize = 1;
const VALUE: usize = 2;

pub struct Table<V> {
    words: Words,
    /// Where each key's block starts. Lock order: a shard of this, then `free`.
    blocks: DashMap<u64, usize, FxBuildHasher>,
    free: Mutex<Free>,
    value: PhantomData<fn(V) -> V>,
}

#[derive(Default)]
struct Free {
    by_length: FxHashMap<usize, Vec<usize>>,
    end: usize,
}

impl<V> Table<V> {
    pub(super) fn open(words: Words) -> Self {
        let blocks = DashMap::default();
        let mut free = Free::default();
        while let Some(header @ 1..) = words.get(free.end).map(|word| word.load(Acquire)) {
            let (block, length) = (free.end, (header & !LIVE) as usize);
            let key = words[block + KEY].load(Relaxed);
            if header & LIVE == 0 || *blocks.entry(key).or_insert(block) != block {
                words[block].store(length as u64, Release);
                free.by_length.entry(length).or_default().push(block);
            }
            free.end += length;
        }
        Self { words, blocks, free: Mutex::new(free), value: PhantomData }
    }

    pub fn len(&self) -> usize {
        self.blocks.len()
    }

    pub fn contains(&self, key: u64) -> bool {
        self.blocks.contains_key(&key)
    }

    /// Returns whether the key was there.
    pub fn remove(&self, key: u64) -> bool {
        // Freed under the shard's lock, so that no later version is ever live beside this one.
        let release = |_: &u64, block: &usize| {
            self.release(*block);
            true
        };
        self.blocks.remove_if(&key, release).is_some()
    }

    fn length(&self, block: usize) -> usize {
        (self.words[block].load(Relaxed) & !LIVE) as usize
    }

    fn release(&self, block: usize) {
        let length = self.length(block);
        self.words[block].store(length as u64, Release);
        self.free.lock().by_length.entry(length).or_default().push(block);
    }

    fn allocate(&self, length: usize) -> io::Result<usize> {
        let mut free = self.free.lock();
        if let Some(block) = free.by_length.get_mut(&length).and_then(Vec::pop) {
            return Ok(block);
        }
        let block = free.end;
        if block + length > self.words.len() {
            return Err(Errno::NOMEM.into());
        }
        self.words[block].store(length as u64, Release);
        free.end += length;
        Ok(block)
    }
}

impl<V: Serialize + DeserializeOwned> Table<V> {
    pub fn get(&self, key: u64) -> Option<V> {
        self.blocks.get(&key).and_then(|block| self.read(*block))
    }

    pub fn insert(&self, key: u64, value: V) -> io::Result<()> {
        self.update(key, |slot| *slot = Some(value))
    }

    pub fn extend(&self, pairs: impl IntoIterator<Item = (u64, V)>) -> io::Result<()> {
        pairs.into_iter().try_for_each(|(key, value)| self.insert(key, value))
    }

    /// Lets `change` add, alter or remove one value, atomically. It must not use this table.
    pub fn update<T>(&self, key: u64, change: impl FnOnce(&mut Option<V>) -> T) -> io::Result<T> {
        let entry = self.blocks.entry(key);
        let mut slot = match &entry {
            Entry::Occupied(old) => self.read(*old.get()),
            Entry::Vacant(_) => None,
        };
        let result = change(&mut slot);
        match (entry, slot) {
            (Entry::Occupied(mut old), Some(value)) => {
                self.release(old.insert(self.write(key, &value)?));
            }
            (Entry::Occupied(old), None) => {
                self.release(*old.get());
                old.remove();
            }
            (Entry::Vacant(vacant), Some(value)) => drop(vacant.insert(self.write(key, &value)?)),
            (Entry::Vacant(_), None) => {}
        }
        Ok(result)
    }

    pub fn entries(&self) -> Vec<(u64, V)> {
        let read = |key: &u64, block: &usize| Some((*key, self.read(*block)?));
        self.blocks.iter().filter_map(|pair| read(pair.key(), pair.value())).collect()
    }

    pub fn retain(&self, mut keep: impl FnMut(u64, &V) -> bool) {
        self.blocks.retain(|&key, &mut block| {
            let kept = self.read(block).is_some_and(|value| keep(key, &value));
            if !kept {
                self.release(block);
            }
            kept
        });
    }

    fn read(&self, block: usize) -> Option<V> {
        let words = &self.words[block + VALUE..block + self.length(block)];
        let mut bytes = Vec::with_capacity(words.len() * 8);
        for word in words {
            bytes.extend_from_slice(&word.load(Relaxed).to_ne_bytes());
        }
        postcard::from_bytes(&bytes).ok()
    }

    fn write(&self, key: u64, value: &V) -> io::Result<usize> {
        let mut bytes =
            postcard::to_extend(value, Vec::with_capacity(128)).map_err(io::Error::other)?;
        // Few distinct lengths, so that freed blocks find a new use.
        let step = (bytes.len().next_power_of_two() / 16).max(16);
        bytes.resize(bytes.len().next_multiple_of(step), 0);
        let length = VALUE + bytes.len() / 8;
        let block = self.allocate(length)?;
        self.words[block + KEY].store(key, Relaxed);
        for (word, chunk) in self.words[block + VALUE..].iter().zip(bytes.as_chunks().0) {
            word.store(u64::from_ne_bytes(*chunk), Relaxed);
        }
        self.words[block].store(length as u64 | LIVE, Release);
        Ok(block)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use crate::memory::{Memory, Region, Table};

    #[test]
    fn a_reopened_table_holds_what_a_map_would() {
        let memory = Memory::new().unwrap();
        let mut random = fastrand::Rng::with_seed(1);
        let mut model = BTreeMap::new();
        for _ in 0..50 {
            let table: Table<String> = memory.table(Region::Nodes).unwrap();
            assert_eq!(BTreeMap::from_iter(table.entries()), model);
            for _ in 0..100 {
                let (key, value) = (random.u64(..40), "x".repeat(random.usize(..300)));
                if random.bool() {
                    table.insert(key, value.clone()).unwrap();
                    model.insert(key, value);
                } else {
                    assert_eq!(table.remove(key), model.remove(&key).is_some());
                }
            }
        }
    }

    #[test]
    fn a_change_cut_short_leaves_one_version() {
        let memory = Memory::new().unwrap();
        let open = || memory.table::<u32>(Region::Nodes).unwrap();
        open().insert(7, 1).unwrap();
        open().write(7, &2).unwrap();
        assert!(matches!(open().get(7), Some(1 | 2)));
        assert!(open().remove(7));
        assert_eq!(open().get(7), None);
    }
}
