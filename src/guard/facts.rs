//! Answers the policy's questions about one file, and finds the leases on it.

use std::cell::OnceCell;
use std::ffi::{OsStr, OsString};
use std::path::Path;

use jiff::Timestamp;

use super::actors::Actor;
use super::{Guard, Rules};
use crate::backing::Handle;
use crate::lease::FileHistory;
use crate::lease::readers::Subject;
use crate::policy::pattern::{Part, Pattern};
use crate::policy::{Case, Facts, Finding, Hold, Op, Rule, Truth};
use crate::quarantine::{Entry, Tier};
use crate::sys::{Stat, proc};

pub struct FileFacts<'a> {
    guard: &'a Guard,
    rules: &'a Rules,
    path: &'a Path,
    ino: u64,
    entry: Option<&'a Entry>,
    stat: OnceCell<Option<Stat>>,
    history: OnceCell<Option<FileHistory>>,
    program: OnceCell<Option<OsString>>,
    pub deleter: Option<Actor>,
    /// Set for a truncate or a punch: whether it does more than trim the tail.
    pub cuts_deep: Option<bool>,
}

impl<'a> FileFacts<'a> {
    pub fn of_file(guard: &'a Guard, rules: &'a Rules, path: &'a Path, stat: &Stat) -> Self {
        Self { stat: Some(*stat).into(), ..Self::new(guard, rules, path, stat.ino) }
    }

    pub fn of_entry(guard: &'a Guard, rules: &'a Rules, entry: &'a Entry) -> Self {
        Self { entry: Some(entry), ..Self::new(guard, rules, entry.path(), entry.ino) }
    }

    fn new(guard: &'a Guard, rules: &'a Rules, path: &'a Path, ino: u64) -> Self {
        let (stat, history, program) = Default::default();
        Self {
            guard,
            rules,
            path,
            ino,
            entry: None,
            stat,
            history,
            program,
            deleter: None,
            cuts_deep: None,
        }
    }

    fn stat(&self) -> Option<&Stat> {
        self.stat.get_or_init(|| self.guard.store.home.dir.stat(self.entry?.stored()).ok()).as_ref()
    }

    fn history(&self) -> Option<&FileHistory> {
        self.history.get_or_init(|| self.guard.history.of(self.stat()?)).as_ref()
    }
}

impl Facts for FileFacts<'_> {
    fn open_elsewhere(&self) -> Finding {
        self.guard.open_elsewhere(self.ino, self.deleter)
    }

    fn crashed(&self) -> Option<Timestamp> {
        self.history()?.crashed
    }

    fn opened_by_deleter_since_crash(&self) -> bool {
        let first = self
            .deleter
            .zip(self.history())
            .and_then(|(deleter, history)| history.first_handle_of(deleter.id));
        // `> file` and its kin open the file only to cut it. Recovery reads, then trims a torn tail.
        let only_to_cut =
            |handle: &Handle| self.cuts_deep.is_some_and(|deep| deep || !handle.info.reads());
        first.is_some_and(|id| {
            !self.guard.backing.handles.get(id).is_ok_and(|handle| only_to_cut(&handle))
        })
    }

    fn created(&self) -> Option<Timestamp> {
        let born = self.stat().and_then(Stat::born).or_else(|| self.history()?.created);
        born.or(self.entry.map(|entry| entry.cause.time))
    }

    fn moved(&self) -> Option<Timestamp> {
        let moved =
            |dir: &Path| self.guard.history.of(&self.guard.backing.root.stat(dir).ok()?)?.moved;
        let parents = self.path.ancestors().skip(1).filter_map(moved);
        parents.chain(self.history().and_then(|history| history.moved)).max()
    }

    fn last_read(&self) -> Option<Timestamp> {
        self.history()?.read
    }

    fn sighted(&self, key: u64) -> Option<Timestamp> {
        self.guard.history.sighted(key)
    }

    fn exists(&self, pattern: &Pattern) -> Finding {
        self.guard.evidence().exists(pattern).unwrap_or_else(Finding::from)
    }

    fn needed_by(&self, reader: &str) -> Finding {
        self.rules.readers.need(
            reader,
            &self.guard.evidence(),
            &Subject { path: self.path, entry: self.entry },
        )
    }

    fn deleter_program(&self) -> Option<&OsStr> {
        let program = || match self.entry {
            Some(entry) => Some(entry.incident().who.program.clone().into()),
            None => proc::program(self.deleter?.process),
        };
        self.program.get_or_init(program).as_deref()
    }

    fn deleter_has_open(&self, pattern: &Pattern) -> bool {
        let Some(deleter) = self.deleter.filter(|deleter| deleter.id != 0) else { return false };
        let backing = &self.guard.backing;
        // A wildcard may match far more files than anyone has open.
        let is_plain = |part: &Part| matches!(part, Part::Name(name) if name.literal().is_some());
        if !pattern.branches().iter().flatten().all(is_plain) {
            let handles = backing.handles.all();
            let mut own = handles.iter().filter(|handle| handle.info.opener.tag == deleter.id);
            return own.any(|handle| {
                backing.path(handle.info.node).is_ok_and(|path| pattern.matches(&path))
            });
        }
        let held = |path: &Path| {
            let handles = backing
                .root
                .stat(path)
                .map(|stat| backing.handles.on_node(backing.node_of(stat.ino)));
            handles.is_ok_and(|handles| {
                handles.iter().any(|handle| handle.info.opener.tag == deleter.id)
            })
        };
        self.guard.evidence().first_match(pattern, &held).is_ok_and(|found| found.is_some())
    }
}

impl Guard {
    /// The live leases against a call. During a meant wipe the rules rest, and taken leases do not.
    pub(super) fn holds(
        &self,
        rules: &Rules,
        case: &Case<'_>,
        facts: &FileFacts<'_>,
        allowed: bool,
    ) -> Vec<Hold> {
        let mut holds = if allowed { Vec::new() } else { rules.policy.holds(case, facts) };
        if !case.is_dir {
            holds.extend(self.leases.covering(case.path, case.now));
        }
        holds
    }

    /// The taken leases on an entry, which cover it by its original path.
    pub(super) fn taken_on(&self, entry: &Entry, now: Timestamp) -> Vec<Hold> {
        if entry.is_dir { Vec::new() } else { self.leases.covering(entry.path(), now) }
    }

    /// Whether a rule's lease covers an entry. Only one that starts late can cover a routine one.
    pub(super) fn rule_on(
        &self,
        rules: &Rules,
        rule: &Rule,
        entry: &Entry,
        now: Timestamp,
    ) -> Truth {
        if entry.tier == Tier::Routine && (entry.cause.meant || !rule.starts_late()) {
            return Truth::No;
        }
        let case =
            Case { op: Op::Unlink, path: entry.path(), is_dir: entry.is_dir, new_path: None, now };
        rule.judge(&case, &FileFacts::of_entry(self, rules, entry))
    }

    pub(super) fn is_leased(&self, rules: &Rules, entry: &Entry, now: Timestamp) -> bool {
        !self.taken_on(entry, now).is_empty()
            || rules.policy.rules.iter().any(|rule| self.rule_on(rules, rule, entry, now).is_live())
    }
}
