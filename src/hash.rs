//! Numbers that stand for text.

/// A table key or an entry's id. It is the same in every release, since both are stored.
pub fn key<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> u64 {
    let chain = |seed, part| xxhash_rust::xxh3::xxh3_64_with_seed(part, seed);
    parts.into_iter().fold(0, chain)
}
