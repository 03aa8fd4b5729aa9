//! Redis 7 and Valkey: the append-only file is in parts, and a manifest beside them lists those
//! that the next start will load.

mod manifest;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::{BuiltIn, Reader, Subject};
use crate::lease::{Doubt, Evidence};
use crate::policy::{Finding, ReaderSpec};
use crate::sys;
use crate::text::inert;
use manifest::{Manifest, Part};

pub(super) const READERS: &[BuiltIn] = &[
    BuiltIn { spec: ReaderSpec { name: "redis", settings: &[] }, open: |_, _| Ok(Box::new(Parts)) },
    BuiltIn {
        spec: ReaderSpec { name: "redis-orphans", settings: &[] },
        open: |_, _| Ok(Box::new(Orphans)),
    },
];

const SUFFIX: &str = ".manifest";
const MAX_MANIFEST_BYTES: u64 = 1 << 20;

/// Needs every part that a manifest has not left behind.
struct Parts;

impl Reader for Parts {
    fn need(&self, evidence: &Evidence<'_>, subject: &Subject<'_>) -> Result<Finding, Doubt> {
        let (dir, name) = sys::split(subject.path);
        let mut superseded = false;
        // Servers with different `appendfilename`s can share a directory.
        for file in evidence.names(dir, SUFFIX)?.iter() {
            let (Some(stem), path) = (stem_of(file), dir.join(file)) else { continue };
            let Some(text) = evidence.read(&path, MAX_MANIFEST_BYTES)? else { continue };
            let manifest = Manifest::parse(stem, &text).map_err(|why| Doubt::about(&path, why))?;
            if manifest.loads(name.as_bytes()) {
                return Ok(Finding::yes(format!("{} lists it", inert(&path))));
            }
            superseded |= manifest
                .has_left_behind(name.as_bytes())
                .map_err(|why| Doubt::about(&path, why))?;
        }
        vouch_for_manifest(evidence, subject.path)?;
        Ok(match Part::named(name.as_bytes()) {
            _ if superseded => Finding::no("a rewrite has replaced it"),
            Some(part) => return Err(Doubt::about(&manifest_of(dir, &part), "is missing")),
            None => Finding::no("no manifest lists it"),
        })
    }

    fn check_site(&self, evidence: &Evidence<'_>) -> Result<(), String> {
        let mut manifests = BTreeSet::new();
        // A directory that cannot be listed is no reason to go unguarded.
        let _ = evidence.root.walk(|_, path, _| {
            let (dir, name) = sys::split(path);
            manifests.extend(Part::named(name.as_bytes()).map(|part| manifest_of(dir, &part)));
            Ok(name != crate::quarantine::NAME)
        });
        for manifest in manifests {
            if manifest.parent() == Some(Path::new("")) {
                return Err("this is Redis's `appenddirname`, and a rewrite could not rename its \
                            file into a mount here; guard the directory above, Redis's `dir`"
                    .into());
            }
            if matches!(evidence.find(&manifest), Ok(None)) {
                return Err(format!(
                    "Redis's {} is missing, so it would start with no keys; put it back \
                     (`walguard check` says whether it is in quarantine), or move its parts away",
                    inert(&manifest)
                ));
            }
        }
        Ok(())
    }
}

/// Needs the parts whose manifest was deleted unsafely. A Redis that starts without one numbers
/// its parts from 1 again, and so overwrites them.
struct Orphans;

impl Reader for Orphans {
    fn need(&self, evidence: &Evidence<'_>, subject: &Subject<'_>) -> Result<Finding, Doubt> {
        // If this one were saved too, a restore would take it for the original.
        if subject.entry.is_none()
            && !evidence
                .lost_below(sys::split(subject.path).0, |lost| lost == subject.path)?
                .is_empty()
        {
            return Ok(Finding::no("the part that had this name is in quarantine already"));
        }
        vouch_for_manifest(evidence, subject.path)?;
        Ok(Finding::no("no manifest of it has been deleted unsafely"))
    }
}

/// Fails if a manifest that may have listed this file was deleted unsafely.
fn vouch_for_manifest(evidence: &Evidence<'_>, path: &Path) -> Result<(), Doubt> {
    let (dir, name) = sys::split(path);
    if let Some(part) = Part::named(name.as_bytes()) {
        return evidence.vouch(&manifest_of(dir, &part));
    }
    let is_manifest = |lost: &Path| {
        let (parent, name) = sys::split(lost);
        parent == dir && stem_of(name).is_some()
    };
    evidence.lost_below(dir, is_manifest)?.iter().try_for_each(|lost| evidence.vouch(lost))
}

/// The `appendfilename` that a manifest of this name belongs to.
fn stem_of(manifest: &OsStr) -> Option<&[u8]> {
    manifest.as_bytes().strip_suffix(SUFFIX.as_bytes()).filter(|stem| !stem.starts_with(b"temp-"))
}

fn manifest_of(dir: &Path, part: &Part<'_>) -> PathBuf {
    let mut name = OsString::from(OsStr::from_bytes(part.stem));
    name.push(SUFFIX);
    dir.join(name)
}
