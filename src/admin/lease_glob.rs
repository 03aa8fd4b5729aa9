//! What the glob of a new lease reaches.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::FileType;

use crate::error::{Error, Result, fail};
use crate::evidence::{Doubt, Evidence};
use crate::lease::Move;
use crate::policy::pattern::{Part, Pattern};
use crate::quarantine::Tier;
use crate::text::escaped;
use crate::volume::Volume;

pub struct Reach {
    pub glob: OsString,
    /// The kernel follows symlinks before it asks, so a lease has to cover where they lead.
    pub symlinks: BTreeSet<Move>,
    pattern: Pattern,
    /// Why each other symlink on the way is not followed.
    dead_ends: BTreeSet<String>,
    /// Some branch is not cut short by one of those, or by a name that is absent.
    goes_anywhere: bool,
    has_match: bool,
}

impl Reach {
    /// Fails if all that the glob names is outside DIR.
    pub fn of(volume: &Volume, text: &OsStr) -> Result<Self> {
        let evidence = volume.engine().evidence();
        let glob = as_meant(&evidence, text);
        let pattern = Pattern::glob(&glob).map_err(Error::Invalid)?;
        let (symlinks, dead_ends) = Default::default();
        let mut reach = Self {
            glob,
            symlinks,
            pattern: pattern.clone(),
            dead_ends,
            goes_anywhere: false,
            has_match: false,
        };
        pattern.branches().iter().for_each(|parts| reach.follow(&evidence, parts));
        if let Some(why) = reach.dead_ends.first().filter(|_| !reach.goes_anywhere) {
            fail!(
                "cannot lease {}: {why}; take the lease where that directory is guarded",
                reach.pattern
            );
        }
        Ok(reach)
    }

    /// Goes along one branch of the pattern as far as its first `**`, which follows no symlink.
    fn follow(&mut self, evidence: &Evidence<'_>, parts: &[Part]) {
        let mut reached = vec![PathBuf::new()];
        for part in parts.iter().take_while(|part| matches!(part, Part::Name(_))) {
            let found = reached.iter().filter_map(|dir| evidence.matching(dir, part).ok());
            let found: Vec<PathBuf> = found.flatten().collect();
            reached = found.into_iter().filter(|path| self.leads_on(evidence, path)).collect();
        }
        let is_whole = parts.iter().all(|part| matches!(part, Part::Name(_)));
        self.goes_anywhere |= !reached.is_empty();
        self.has_match |= is_whole && !reached.is_empty();
    }

    fn leads_on(&mut self, evidence: &Evidence<'_>, path: &Path) -> bool {
        if !evidence.stat(path).is_ok_and(|it| it.is_some_and(|it| it.kind == FileType::Symlink)) {
            return true;
        }
        let target = evidence.resolve(path).map_err(|Doubt(why)| self.dead_ends.insert(why));
        target.map(|now| self.symlinks.insert(Move { now, was: path.into() })).is_ok()
    }

    /// How the lease may cover less than was meant.
    pub fn warnings(self, volume: &Volume) -> Vec<String> {
        let (evidence, quarantine) = (volume.engine().evidence(), &volume.quarantine);
        let is_live =
            || evidence.first_match(&self.pattern, &|_| true).is_ok_and(|it| it.is_some());
        let is_saved = || {
            let whole = self.pattern.with_contents();
            self.pattern.branches().iter().any(|parts| {
                let fixed: PathBuf = parts.iter().map_while(Part::literal).collect();
                let below = Tier::ALL.iter().flat_map(|&tier| quarantine.below(tier, &fixed));
                quarantine
                    .versions(&fixed)
                    .into_iter()
                    .chain(below)
                    .any(|it| whole.matches(it.path()))
            })
        };
        let is_idle = !(self.has_match || is_live() || is_saved());
        let idle = is_idle.then(|| {
            format!(
                "nothing matches {} yet; the lease covers what comes to match it, though not through a later symlink",
                escaped(&self.glob)
            )
        });
        let dead_ends = self.dead_ends.iter().map(|why| format!("{why}, and is not covered there"));
        dead_ends.chain(idle).collect()
    }
}

/// A file's own name means that file, whatever characters it has. A directory's is spelled out.
fn as_meant(evidence: &Evidence<'_>, text: &OsStr) -> OsString {
    let stat = evidence.stat(text.as_ref()).ok().flatten().filter(|_| !text.is_empty());
    let has_slash = text.as_bytes().ends_with(b"/");
    let is_plain = Pattern::glob(text).is_ok_and(|glob| has_slash || glob.matches(text.as_ref()));
    let mut glob = if stat.is_some() && !is_plain { Pattern::escape(text) } else { text.into() };
    if has_slash || stat.is_some_and(|stat| stat.is_dir()) {
        glob.push(if has_slash { "**" } else { "/**" });
    }
    glob
}
