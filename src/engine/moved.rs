//! Moving a directory aside sheds no lease: what rules leased in it then stays leased.

use std::io;
use std::path::{Path, PathBuf};

use super::facts::FileFacts;
use super::{DestructiveOp, Engine, Sources};
use crate::evidence::MovedFile;
use crate::identity::Actor;
use crate::policy::{Case, ConditionReport, Finding, LeaseMatch, Op, Rule, RuleReport};
use crate::sys::{self, Stat};
use crate::text::escaped;

impl Engine<'_> {
    /// The files that would take a lease along if the directory `from` were renamed, by inode.
    /// This walks as much of it as any rule covers.
    pub fn leased_below(
        &self,
        from: &Path,
        to: &Path,
        actor: Actor,
    ) -> io::Result<Vec<(u64, MovedFile)>> {
        if self.sources.observed.history.copy_above(from).is_some() {
            return Ok(Vec::new());
        }
        let (root, mut found) = (&self.sources.backing.root, Vec::new());
        let rules = self.rules.policy.rules.iter().filter(|rule| !rule.ends_anywhere_below(to));
        let rules: Vec<&Rule> =
            if self.is_allowed_for(Some(actor)) { Vec::new() } else { rules.collect() };
        let goes_into = |dir: &Path| rules.iter().any(|rule| rule.may_cover_below(dir));
        let mut judge = |path: PathBuf, is_dir: bool| {
            if rules.iter().any(|rule| rule.captures(&path, is_dir).is_some())
                && let Some(stat) = root.find(&path)?
            {
                let new_path = sys::rebase(&path, from, to);
                let op = DestructiveOp {
                    new_path,
                    ..DestructiveOp::new(Op::Rename, path, stat, Some(actor))
                };
                found.extend(self.to_carry(op, from)?.map(|file| (stat.ino, file)));
            }
            io::Result::Ok(())
        };
        judge(from.into(), true)?;
        if goes_into(from) {
            root.subdir(from)?.walk(|_, below, is_dir| {
                let path = from.join(below);
                judge(path.clone(), is_dir).map(|()| is_dir && goes_into(&path))
            })?;
        }
        Ok(found)
    }

    fn to_carry(&self, op: DestructiveOp, dir: &Path) -> io::Result<Option<MovedFile>> {
        let (policy, facts) = (&self.rules.policy, FileFacts::of_moved(self, &op));
        let Sources { quarantine, observed, .. } = self.sources;
        let Some(now) = op.new_path.clone() else { return Ok(None) };
        // One that is aside already keeps its first place.
        let is_aside =
            |file: MovedFile| file.was == now || !self.carried_leases(&op, &facts).is_empty();
        if observed.history.moved_aside.of(&op.stat).is_some_and(is_aside) {
            return Ok(None);
        }
        let mut leases = policy.leases(&facts.case, &facts);
        // A rule that excepts the new place hands the file over, if another rule has that.
        if policy.rules.iter().any(|rule| rule.captures(&now, op.stat.is_dir()).is_some()) {
            leases.retain(|lease| !policy.rule(&lease.name).is_some_and(|rule| rule.excepts(&now)));
        }
        if leases.is_empty()
            || (observed.links.count(quarantine, &op.stat) > 1
                && self.is_spare_link(&op, &leases)?)
        {
            return Ok(None);
        }
        let rules = leases.into_iter().map(|lease| lease.name).collect();
        let (born, was) = (op.stat.born(), op.path.clone());
        Ok(Some(MovedFile { born, time: self.now, dir: dir.into(), now: was.clone(), was, rules }))
    }

    /// The leases that a file has brought along from where it was.
    pub(super) fn carried_leases(
        &self,
        op: &DestructiveOp,
        facts: &FileFacts<'_>,
    ) -> Vec<LeaseMatch> {
        let file = self.sources.observed.history.moved_aside.of(&op.stat);
        let is_back =
            |file: &MovedFile| file.was == op.path || Some(&file.was) == op.new_path.as_ref();
        let Some(file) = file.filter(|file| !is_back(file)) else { return Vec::new() };
        let case = Case { path: &file.was, ..facts.case };
        let rules = file.rules.iter().filter_map(|name| self.rules.policy.rule(name));
        let live = rules.filter(|rule| rule.judge_moved(&file.dir, &case, facts).is_live());
        live.map(|rule| rule.as_match(facts)).collect()
    }

    pub(super) fn explain_moved(
        &self,
        op: &DestructiveOp,
        facts: &FileFacts<'_>,
    ) -> Vec<RuleReport> {
        let Some(file) = self.sources.observed.history.moved_aside.of(&op.stat) else {
            return Vec::new();
        };
        let why = format!("it was leased as {} when its directory was renamed", escaped(&file.was));
        let report = |lease: LeaseMatch| {
            let condition = ConditionReport {
                condition: "moved aside".into(),
                says: why.clone(),
                finding: Finding::yes(why.clone()),
            };
            let kind = self.rules.policy.rule(&lease.name)?.kind;
            Some(RuleReport { name: lease.name, kind, live: true, conditions: vec![condition] })
        };
        self.carried_leases(op, facts).into_iter().filter_map(report).collect()
    }

    /// The files that are aside and still leased, while nothing has their old names. The daemon
    /// would start without them.
    pub fn missing_files(&self) -> Vec<MovedFile> {
        let Sources { backing, observed, .. } = self.sources;
        let is_missing = |(ino, file): &(u64, MovedFile)| {
            let is_it =
                |stat: &Stat| (stat.ino, stat.born()) == (*ino, file.born) && !stat.is_dir();
            let Some(stat) = backing.root.stat(&file.now).ok().filter(is_it) else { return false };
            let op = DestructiveOp::delete(file.now.clone(), stat, None);
            !matches!(self.evidence().stat(&file.was), Ok(Some(_)))
                && !self.carried_leases(&op, &FileFacts::of_op(self, &op)).is_empty()
        };
        let files = observed.history.moved_aside.all().into_iter();
        files
            .filter(|file| !self.is_observing() && is_missing(file))
            .map(|(_, file)| file)
            .collect()
    }

    /// The inodes that need their old leases no more, now that one of them is being written to:
    /// the daemon has moved with its directory, and the same rules cover them where they are.
    pub fn at_home_with(&self, stat: &Stat) -> Vec<u64> {
        let moved_aside = &self.sources.observed.history.moved_aside;
        let is_covered = |file: &MovedFile| {
            let mut rules = file.rules.iter().filter_map(|name| self.rules.policy.rule(name));
            rules.all(|rule| rule.captures(&file.now, rule.for_dirs).is_some())
        };
        let Some(written) = moved_aside.of(stat).filter(is_covered) else { return Vec::new() };
        let came_with_it =
            |file: &MovedFile| (file.time, &file.dir) == (written.time, &written.dir);
        let files = moved_aside.below(written.way_back().1).into_iter();
        files
            .filter(|(_, file)| came_with_it(file) && is_covered(file))
            .map(|(ino, _)| ino)
            .collect()
    }
}
