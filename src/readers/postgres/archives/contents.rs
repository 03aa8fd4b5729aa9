//! What an archive holds, and what it should.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::super::names::{Segment, WalFile};
use super::gaps;
use crate::evidence::{Doubt, Evidence};
use crate::quarantine;
use crate::readers::{Audit, Gap};
use crate::sys::{self, Dir};
use crate::text::readable;

/// How far below DIR archives are looked for.
pub const SEARCH_DEPTH: usize = 3;

#[derive(Default)]
pub struct Contents {
    pub segments: BTreeSet<Segment>,
    /// Where its oldest backup starts.
    pub start: Option<Segment>,
    /// A gap that ends just before one of these is as it should be.
    pub excused: BTreeSet<Segment>,
    /// A backup says that the log reaches this far.
    pub tip: Option<Segment>,
}

impl Contents {
    /// `tip` is the newest segment that the server has reported as archived.
    pub fn report(&self, archive: &Path, tip: Option<Segment>, is_own: bool, audit: &mut Audit) {
        let Some(start) = self.start else { return };
        for (first, last, segments) in gaps::find(&self.segments, start, tip.max(self.tip)) {
            if !self.segments.range(last..).next().is_some_and(|next| self.excused.contains(next)) {
                let (archive, first, last) =
                    (readable(archive), first.to_string(), last.to_string());
                audit.add(Gap { archive, first, last, segments }, is_own);
            }
        }
    }
}

/// The names in a directory, which has none if it is absent.
pub fn names(root: &Dir, dir: &Path) -> Result<Vec<String>, Doubt> {
    let names = sys::optional(root.subdir(dir).and_then(|dir| dir.list()));
    let names = names.map_err(|error| Doubt::unreadable(dir, &error))?.unwrap_or_default();
    Ok(names.into_iter().filter_map(|(name, _)| name.into_string().ok()).collect())
}

pub fn segment_of(name: &str) -> Option<Segment> {
    match WalFile::parse_archived(name)? {
        WalFile::Segment(segment) => Some(segment),
        _ => None,
    }
}

/// The directories that `is_it` picks, from the top to `depth` levels down, and none within those.
pub fn find_dirs(root: &Dir, depth: usize, is_it: impl Fn(&Path) -> bool) -> Vec<PathBuf> {
    let (mut found, mut pending) = (Vec::new(), vec![(PathBuf::new(), depth)]);
    while let Some((dir, depth)) = pending.pop() {
        if is_it(&dir) {
            found.push(dir);
        } else if depth > 0 {
            let names =
                root.subdir(&dir).and_then(|dir| dir.list()).unwrap_or_default().into_iter();
            let dirs = names.filter(|(name, is_dir)| *is_dir && name != quarantine::NAME);
            pending.extend(dirs.map(|(name, _)| (dir.join(name), depth - 1)));
        }
    }
    found.sort();
    found
}

/// Audits each of these archives in DIR.
pub fn audit_own(
    evidence: &Evidence<'_>,
    archives: Vec<PathBuf>,
    read: impl Fn(&Path) -> Result<Contents, Doubt>,
    audit: &mut Audit,
) {
    let top = evidence.site.map_or(Path::new(""), |site| &site.dir);
    for dir in archives {
        match read(&dir) {
            Ok(contents) => {
                contents.report(top.join(dir).components().as_path(), None, true, audit)
            }
            Err(Doubt(why)) => audit.unreadable.push(why),
        }
    }
}
