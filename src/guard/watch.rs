//! Calls that destroy nothing, and what rules learn from them.

use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rustix::fs::OFlags;

use super::Guard;
use super::door::{Passage, Ruling};
use crate::backing::{Caller, Entry, Handle, HandleId, Name, New, NodeId};
use crate::policy::Condition;
use crate::quarantine::Tier;
use crate::sys::proc::{self, Task};
use crate::sys::{ErrorExt, Stat};

/// How long after its start a worker makes a link count wait for the quarantine's index.
const WAIT_FOR_INDEX: Duration = Duration::from_millis(50);

impl Guard {
    pub(super) fn path_of(&self, at: &Name<'_>) -> io::Result<PathBuf> {
        Ok(self.backing.path(at.parent)?.join(at.name))
    }

    pub fn lookup(&self, caller: &Caller, parent: NodeId, name: &OsStr) -> io::Result<Entry> {
        let mut found = self.backing.lookup(parent, name);
        let (rules, absent) = (self.rules(), found.as_ref().is_err_and(ErrorExt::is_absent));
        if (rules.watches.lookups || (absent && rules.watches.heals))
            && let Ok(path) = self.backing.path(parent).map(|parent| parent.join(name))
        {
            let now = self.clock.now();
            for (_, condition) in rules.policy.conditions() {
                // The kernel stops asking at the first name that is missing.
                if let Condition::AfterLookup(pattern, _) = condition
                    && let Some(captures) = pattern
                        .captures(&path)
                        .or_else(|| pattern.captures_on_the_way(&path).filter(|_| absent))
                    && let Some(key) = condition.sighting(&captures)
                {
                    let _ = self.history.sight(key, now);
                }
            }
            if absent && rules.watches.heals && self.heal(caller, &rules, &path, now) {
                found = self.backing.lookup(parent, name);
            }
        }
        found.map(|entry| self.without_saved_links(entry))
    }

    pub fn stat(&self, node: NodeId) -> io::Result<Entry> {
        self.backing.stat(node).map(|entry| self.without_saved_links(entry))
    }

    /// A name in quarantine is not one of the file's links, as far as the daemon can tell.
    pub(super) fn without_saved_links(&self, mut entry: Entry) -> Entry {
        let stat = &mut entry.stat;
        if !entry.in_annex && (!entry.named || (stat.nlink > 1 && !stat.is_dir())) {
            self.store.is_scanned_by(Tier::Routine, self.started + WAIT_FOR_INDEX);
            let saved = self.store.of_inode(stat.ino).len() as u32;
            stat.nlink =
                if stat.is_dir() && saved > 0 { 0 } else { stat.nlink.saturating_sub(saved) };
        }
        entry
    }

    pub fn make(&self, caller: &Caller, at: &Name<'_>, new: New<'_>) -> io::Result<Entry> {
        let entry = self.with_room(0, || self.backing.make(caller, at, new))?;
        self.note_made(at, &entry.stat, !matches!(new, New::Link { .. }));
        Ok(self.without_saved_links(entry))
    }

    pub fn create(
        &self,
        caller: &Caller,
        at: &Name<'_>,
        mode_and_umask: (u32, u32),
        flags: OFlags,
    ) -> io::Result<(Entry, Arc<Handle>)> {
        let opener = self.actors.opener(caller);
        let (entry, handle) =
            self.with_room(0, || self.backing.create(caller, opener, at, mode_and_umask, flags))?;
        if !flags.contains(OFlags::TMPFILE) {
            self.note_made(at, &entry.stat, true);
        }
        Ok((entry, handle))
    }

    fn note_made(&self, at: &Name<'_>, stat: &Stat, is_new_inode: bool) {
        if !self.listings.is_empty() {
            self.path_of(at)
                .map_or_else(|_| self.listings.clear(), |path| self.listings.note(&path, true));
        }
        if is_new_inode {
            self.history.forget(stat.ino);
        }
        // A birth time says it all for a new inode. A new link is an arrival like a move.
        if (!is_new_inode || stat.btime.is_none()) && self.rules().watches.arrivals {
            let now = Some(self.clock.now());
            let _ = self.history.note(stat, |history| {
                *if is_new_inode { &mut history.created } else { &mut history.moved } = now
            });
        }
    }

    pub fn open_file(
        &self,
        caller: &Caller,
        node: NodeId,
        flags: OFlags,
    ) -> io::Result<Arc<Handle>> {
        let opener = self.actors.opener(caller);
        let handle = self.backing.open(caller, opener, node, flags)?;
        let rules = self.rules();
        let is_read = rules.watches.reads && handle.info.reads();
        if (is_read || self.history.has_inode(self.backing.node_of(node)))
            && let Ok(stat) = handle.file().and_then(Stat::of)
            // What is read in the quarantine, under an id of its own, is not read by the daemon.
            && self.backing.node_of(stat.ino) == node
        {
            let waits_for_read = |path: PathBuf| {
                let mut unread =
                    rules.policy.conditions().filter(|(_, each)| matches!(each, Condition::Unread));
                unread.any(|(rule, _)| rule.captures(&path, stat.is_dir()).is_some())
            };
            if is_read && self.backing.path(node).is_ok_and(waits_for_read) {
                let _ = self.history.note(&stat, |history| history.read = Some(self.clock.now()));
            }
            if self.history.of(&stat).is_some_and(|file| {
                file.crashed.is_some() && file.first_handle_of(opener.tag).is_none()
            }) {
                let _ =
                    self.history.note(&stat, |history| history.opened_by(opener.tag, handle.id));
            }
        }
        Ok(handle)
    }

    /// A descriptor is being closed. If that is because its opener is dying, the file is marked.
    pub fn flush(&self, caller: &Caller, handle: HandleId) -> io::Result<()> {
        let handle = self.backing.handles.get(handle)?;
        if handle.info.writes()
            && self.rules().watches.crashes
            && self.actors.has_no_memory(caller.thread)
            && Task::read(caller.thread).is_some_and(|task| task.is_exiting() && !is_clean_exit(task.exit_status))
            // A forked child closes what it inherited, too.
            && proc::process_of(caller.thread) == Some(handle.info.opener.process)
        {
            self.history
                .note(&Stat::of(handle.file()?)?, |history| history.crash(self.clock.now()))?;
        }
        Ok(())
    }

    /// Before a delete becomes durable, so does the entry that it made.
    pub fn sync_directory(
        &self,
        request: u64,
        handle: HandleId,
        data_only: bool,
    ) -> io::Result<()> {
        self.store.sync()?;
        self.backing.handles.fsync(request, handle, data_only)
    }

    pub fn release(&self, handle: HandleId) {
        if let Some(handle) = self.backing.handles.release(handle) {
            self.note_size(&handle);
        }
    }

    /// An entry grows while its writer has it open.
    pub(super) fn note_size(&self, handle: &Handle) {
        if handle.info.writes()
            && !self.backing.is_named(handle.info.node)
            && let Ok(stat) = handle.file().and_then(Stat::of)
        {
            self.store.resize(&stat);
        }
    }

    /// An inode has lost a name, by a delete or by being renamed over.
    pub(super) fn note_deleted(&self, ruling: &Ruling) {
        let stat = &ruling.threat.stat;
        let _ = self.backing.moved(stat.ino, stat.is_dir(), None);
        if ruling.entry.is_none() && (stat.nlink == 1 || stat.is_dir()) {
            self.history.forget(stat.ino);
        }
    }

    /// Nothing has this path any more. If it was a `while_missing` marker, that lease has ended.
    pub(super) fn note_name_gone(&self, passage: &Passage<'_>, path: &Path, ends_leases: bool) {
        self.listings.note(path, false);
        if passage.rules.watches.heals {
            self.note_outlived(path, passage.now);
        }
        for (_, condition) in passage.rules.policy.conditions().filter(|_| ends_leases) {
            if let Condition::Missing(pattern) = condition
                && let Some(key) =
                    pattern.captures(path).and_then(|captures| condition.sighting(&captures))
            {
                let _ = self.history.sight(key, passage.now);
            }
        }
    }

    /// An inode has been renamed to `at`.
    pub(super) fn note_arrival(
        &self,
        passage: &Passage<'_>,
        at: &Name<'_>,
        path: &Path,
        stat: &Stat,
    ) {
        let _ = self.backing.moved(stat.ino, stat.is_dir(), Some(at));
        self.listings.note(path, true);
        if passage.rules.watches.arrivals {
            let _ = self.history.note(stat, |history| history.moved = Some(self.clock.now()));
        }
    }
}

/// Exit code 0, or SIGINT or SIGTERM, as a signal or as the shell's code for it.
fn is_clean_exit(status: u64) -> bool {
    let (signal, code) = (status & 0x7f, status >> 8);
    matches!((signal, code), (0, 0 | 130 | 143) | (2 | 15, _))
}
