//! For the tests of a [`Format`]: a directory with a reader on it, and ways to damage a file.

use std::fs;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::{DATA_DIR, Format, Replay};
use crate::lease::readers::{Reader, Site, Subject};
use crate::lease::{Evidence, Listings};
use crate::policy::Finding;
use crate::sys::Dir;

/// DIR is `base/dir`.
pub struct Scratch {
    pub base: PathBuf,
    pub listings: Listings,
    root: Dir,
    reader: Box<dyn Reader>,
    _files: TempDir,
}

impl Scratch {
    /// In `data_dir`, `$BASE` stands for [`Self::base`].
    pub fn new<F: Format>(data_dir: Option<&str>) -> Self {
        let files = tempfile::tempdir().unwrap();
        let base = files.path().canonicalize().unwrap();
        let dir = base.join("dir");
        fs::create_dir(&dir).unwrap();
        let setting = |path: &str| (DATA_DIR.into(), path.replace("$BASE", base.to_str().unwrap()));
        let site = Site { dir: dir.clone(), given: dir.clone(), real: dir.clone() };
        let reader =
            Replay::<F>::open(&data_dir.map(setting).into_iter().collect(), &site).unwrap();
        let root = Dir::open(&dir).unwrap();
        Self { base, listings: Listings::default(), root, reader, _files: files }
    }

    pub fn write(&self, path: &str, contents: impl AsRef<[u8]>) {
        let path = self.base.join("dir").join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }

    fn evidence(&self) -> Evidence<'_> {
        Evidence { root: &self.root, listings: &self.listings, store: None }
    }

    pub fn needs(&self, path: &str) -> bool {
        let subject = Subject { path: Path::new(path), entry: None };
        self.reader.need(&self.evidence(), &subject).unwrap_or_else(Finding::from).holds.is_live()
    }

    pub fn check_site(&self) -> Result<(), String> {
        self.reader.check_site(&self.evidence())
    }
}

/// Every truncation of `whole`, then seeded copies with a changed byte, or with noise for a tail.
pub fn damaged(whole: &[u8]) -> Vec<Vec<u8>> {
    let mut random = fastrand::Rng::with_seed(7);
    let mut copies: Vec<_> = (0..whole.len()).map(|length| whole[..length].to_vec()).collect();
    for _ in 0..1000 {
        let mut copy = whole.to_vec();
        copy[random.usize(..whole.len())] ^= random.u8(1..);
        copies.push(copy);
    }
    for _ in 0..200 {
        let mut copy = whole.to_vec();
        let from = random.usize(..whole.len() - 4);
        random.fill(&mut copy[from..]);
        copies.push(copy);
    }
    copies
}
