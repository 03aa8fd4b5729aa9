//! Truncating and hole punching. The kernel holds the file's lock throughout, so nothing is
//! written between the copy and the cut. That is why `O_TRUNC` is not taken with the open.

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

use rustix::fs::{FallocateFlags, OFlags};

use super::Guard;
use super::door::{Passage, Threat};
use crate::backing::{Caller, Changes, Entry, HandleId, NodeId};
use crate::fault;
use crate::policy::{Effect, Hold, Op};
use crate::quarantine::{self, Source, Tier};
use crate::sys::{self, Stat, proc};

/// An unleased file that is larger is not worth the wait for a copy.
const MAX_ROUTINE_COPY: u64 = 64 << 20;

impl Guard {
    pub fn change(
        &self,
        caller: &Caller,
        node: NodeId,
        handle: Option<HandleId>,
        changes: &Changes,
    ) -> io::Result<Entry> {
        let change = || self.backing.change(node, handle, changes);
        let entry = match changes.size {
            Some(size) => self.cut(caller, node, Op::Truncate, size..u64::MAX, change),
            None => change(),
        };
        entry.map(|entry| self.without_saved_links(entry))
    }

    pub fn allocate(
        &self,
        caller: &Caller,
        handle: HandleId,
        mode: FallocateFlags,
        offset: u64,
        length: u64,
    ) -> io::Result<()> {
        let handle = self.backing.handles.get(handle)?;
        let allocate = || self.backing.allocate(caller, &handle, mode, offset, length);
        if (mode - FallocateFlags::KEEP_SIZE).is_empty() {
            self.with_room(length, allocate)
        } else {
            self.cut(
                caller,
                handle.info.node,
                Op::Punch,
                offset..offset.saturating_add(length),
                allocate,
            )
        }
    }

    /// Runs `act`, which destroys `range` of the file, once that has been saved if need be.
    fn cut<T>(
        &self,
        caller: &Caller,
        node: NodeId,
        op: Op,
        range: Range<u64>,
        act: impl FnOnce() -> io::Result<T>,
    ) -> io::Result<T> {
        let file = self.backing.pin_for_change(node)?;
        let stat = Stat::of(&file)?;
        let lost = range.start..range.end.min(stat.size);
        if lost.is_empty() || !stat.is_file() {
            return act();
        }
        if stat.nlink > 1 || !self.backing.is_named(node) {
            // Some of its names may be entries. An index that is incomplete only costs a search.
            let _ = self.store.await_scan(Tier::Routine);
        }
        let _door = self.door.read();
        let passage = Passage::new(self, caller);
        let cuts_deep = Some(op == Op::Punch || lost.start == 0);
        let threat = |path| Threat { cuts_deep, ..Threat::new(op, path, stat) };
        let live = self
            .names_of(node, &stat)?
            .into_iter()
            .map(threat)
            .map(|threat| (passage.holds(&threat), threat));
        let saved = self
            .holds_in_quarantine(&passage, &stat)
            .into_iter()
            .map(|(holds, path)| (holds, threat(path)));
        let strongest =
            live.chain(saved).max_by_key(|(holds, _)| holds.iter().map(|hold| hold.effect).max());
        let Some((holds, threat)) = strongest else { return act() };

        let emptied_by_stranger = lost == (0..stat.size)
            && self.backing.creator(node) != Some(passage.actor.id)
            && !proc::program(passage.actor.process)
                .is_some_and(|program| passage.rules.policy.trusts(&program));
        if holds.is_empty() && !(emptied_by_stranger && stat.size <= MAX_ROUTINE_COPY) {
            return act();
        }
        let only_zeros =
            sys::reopen(&file, OFlags::RDONLY).and_then(|file| sys::copy::is_zeros(&file, lost));
        if only_zeros.unwrap_or(false) {
            return act();
        }
        let mut ruling = passage.judge(threat, holds)?;
        passage.save(&mut ruling, Source::Copy(&file, caller.user))?;
        // The copy stays even if the cut fails, since part of it may have happened.
        passage.conclude(&ruling);
        fault::step("cut.real")?;
        act()
    }

    /// Every path of a file. The request names only the inode, and a lease may cover any link.
    fn names_of(&self, node: NodeId, stat: &Stat) -> io::Result<Vec<PathBuf>> {
        let root = &self.backing.root;
        let is_it = |found: io::Result<Stat>| found.is_ok_and(|found| found.ino == stat.ino);
        let mut names =
            Vec::from_iter(self.backing.path(node).ok().filter(|path| is_it(root.stat(path))));
        if names.len() >= stat.nlink as usize {
            return Ok(names);
        }
        if names.len() + self.store.of_inode(stat.ino).len() < stat.nlink as usize {
            names.clear();
            root.walk(|dir, path, is_dir| {
                if !is_dir && is_it(dir.stat(sys::split(path).1)) {
                    names.push(path.to_owned());
                }
                Ok(path != Path::new(quarantine::NAME))
            })?;
        }
        Ok(names)
    }

    /// An entry is the inode itself, so a cut through a descriptor or another link would reach it.
    fn holds_in_quarantine(&self, passage: &Passage<'_>, stat: &Stat) -> Vec<(Vec<Hold>, PathBuf)> {
        let kept = |entry: &quarantine::Entry| {
            let effect = match entry.tier {
                Tier::Unsafe => Effect::Alarm,
                Tier::Routine if self.is_leased(&passage.rules, entry, passage.now) => {
                    Effect::Quiet
                }
                Tier::Routine => return None,
            };
            let hold = Hold {
                name: entry.cause.leases.first().map_or("(earlier)", String::as_str).into(),
                holder: None,
                effect,
            };
            Some((vec![hold], entry.path().to_owned()))
        };
        self.store.of_inode(stat.ino).iter().filter_map(|entry| kept(entry)).collect()
    }
}
