//! An entry's path in memory. Those of a deep tree are nearly all alike, so they share their pieces.

use std::cmp::Ordering;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::{Arc, OnceLock};

const PIECE_BYTES: usize = 2048;

/// It sorts as its bytes do.
#[derive(Clone, Debug)]
pub(super) enum EntryPath {
    Short(Arc<OsStr>),
    Long(Arc<Pieces>),
}

#[derive(Debug)]
pub(super) struct Pieces {
    /// All but the last have [`PIECE_BYTES`].
    pieces: Vec<Arc<OsStr>>,
    joined: OnceLock<OsString>,
}

impl EntryPath {
    pub fn new(path: &[u8]) -> Self {
        let piece = |bytes| OsStr::from_bytes(bytes).into();
        match path.len() {
            ..=PIECE_BYTES => Self::Short(piece(path)),
            _ => Self::long(path.chunks(PIECE_BYTES).map(piece).collect()),
        }
    }

    fn long(pieces: Vec<Arc<OsStr>>) -> Self {
        Self::Long(Arc::new(Pieces { pieces, joined: OnceLock::new() }))
    }

    pub fn is_long(&self) -> bool {
        matches!(self, Self::Long(_))
    }

    /// A long one takes up its whole length from then on, and so does each clone of it.
    pub fn as_path(&self) -> &Path {
        match self {
            Self::Short(path) => Path::new(path),
            Self::Long(long) => {
                Path::new(long.joined.get_or_init(|| long.pieces.iter().map(|it| &**it).collect()))
            }
        }
    }

    /// The same long path, not joined, and made of the `others`' pieces where they are the same.
    pub fn sharing(&self, others: &[&Self]) -> Self {
        let shared = |(number, own): (usize, &Arc<OsStr>)| {
            let mut theirs = others.iter().filter_map(|other| other.pieces().get(number));
            theirs.find(|piece| *piece == own).unwrap_or(own).clone()
        };
        Self::long(self.pieces().iter().enumerate().map(shared).collect())
    }

    pub fn starts_with(&self, prefix: &[u8]) -> bool {
        let mut pieces = self.pieces().iter();
        let mut wanted = prefix.chunks(PIECE_BYTES);
        wanted.all(|part| pieces.next().is_some_and(|piece| piece.as_bytes().starts_with(part)))
    }

    fn pieces(&self) -> &[Arc<OsStr>] {
        match self {
            Self::Short(path) => std::slice::from_ref(path),
            Self::Long(long) => &long.pieces,
        }
    }
}

impl Ord for EntryPath {
    fn cmp(&self, other: &Self) -> Ordering {
        let (own, other) = (self.pieces(), other.pieces());
        let shared = own.iter().zip(other).take_while(|(a, b)| Arc::ptr_eq(a, b)).count();
        own[shared..].cmp(&other[shared..])
    }
}

impl PartialOrd for EntryPath {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for EntryPath {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for EntryPath {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_sorts_and_starts_as_its_bytes_do_wherever_the_pieces_end() {
        let lengths = [0, PIECE_BYTES - 1, PIECE_BYTES, 2 * PIECE_BYTES - 1, 2 * PIECE_BYTES];
        let with_ends = |length| ["", "/", "z"].map(|end| "d".repeat(length) + end);
        let texts: Vec<String> = lengths.into_iter().flat_map(with_ends).collect();
        for (a, b) in texts.iter().flat_map(|a| texts.iter().map(move |b| (a, b))) {
            let (own, other) = (EntryPath::new(a.as_bytes()), EntryPath::new(b.as_bytes()));
            for own in [own.sharing(&[&other]), own] {
                assert_eq!(own.as_path().as_os_str(), a.as_str());
                assert_eq!(own.cmp(&other), a.cmp(b));
                assert_eq!(own.starts_with(b.as_bytes()), a.starts_with(b));
            }
        }
    }
}
