//! For the tests of a reader: a directory with a reader on it, and ways to damage a file.

use std::fs;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use crate::evidence::{Evidence, Listings, Site};
use crate::policy::{Case, Finding, Op, ReaderSettings, Truth};
use crate::readers::reader::Unknown;
use crate::readers::{Deleter, Opened, Reader, Subject, allowance};
use crate::sys::{Dir, Stat};

/// DIR is `base/dir`.
pub struct Scratch {
    pub base: PathBuf,
    pub listings: Listings,
    root: Dir,
    reader: Box<dyn Reader>,
    _files: TempDir,
}

impl Scratch {
    /// In the setting's value, `$BASE` stands for [`Self::base`].
    pub fn new(open: fn(&ReaderSettings, &Site) -> Opened, setting: Option<(&str, &str)>) -> Self {
        let files = tempfile::tempdir().unwrap();
        let base = files.path().canonicalize().unwrap();
        let dir = base.join("dir");
        fs::create_dir(&dir).unwrap();
        let filled =
            |(key, path): (&str, &str)| (key.into(), path.replace("$BASE", base.to_str().unwrap()));
        let site = Site { dir: dir.clone(), given: dir.clone(), real: dir.clone() };
        let reader = open(&setting.map(filled).into_iter().collect(), &site).unwrap();
        let root = Dir::open(&dir).unwrap();
        Self { base, listings: Listings::default(), root, reader, _files: files }
    }

    pub fn write(&self, path: &str, contents: impl AsRef<[u8]>) {
        let path = self.base.join("dir").join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }

    fn evidence(&self) -> Evidence<'_> {
        Evidence::bare(&self.root, &self.listings)
    }

    pub fn ask(&self, call: Case<'_>, deleter: &dyn Deleter) -> Truth {
        let subject = Subject { call, entry: None, deleter };
        self.reader.need(&self.evidence(), &subject).unwrap_or_else(Finding::from).holds
    }

    /// Whether a stranger's unlink would be unsafe.
    pub fn needs(&self, path: &str) -> bool {
        self.ask(unlink(path), &Unknown).is_live()
    }

    /// Asserts that a call gives up on a large file, and has its answer once that has been read.
    #[track_caller]
    pub fn assert_read_later(&self, path: &str) {
        assert_eq!(allowance::within(|| self.needs(path)), (true, true));
        assert!(!self.needs(path));
        assert_eq!(allowance::within(|| self.needs(path)), (false, false));
    }

    /// Whether a stranger's truncate to `size` would be unsafe.
    pub fn needs_past(&self, path: &str, size: u64) -> bool {
        let call = Case { op: Op::Truncate, range: Some(&(size..u64::MAX)), ..unlink(path) };
        self.ask(call, &Unknown).is_live()
    }

    pub fn check_site(&self) -> Result<(), String> {
        self.reader.check_site(&self.evidence())
    }
}

pub fn unlink(path: &str) -> Case<'_> {
    Case::delete(Path::new(path), false, jiff::Timestamp::now())
}

/// The daemon's own process, which has every file open.
pub struct TheDaemon;

impl Deleter for TheDaemon {
    fn is_daemon(&self) -> bool {
        true
    }

    fn makes_files(&self) -> bool {
        true
    }

    fn is_writing(&self, _: &Stat) -> bool {
        true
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
