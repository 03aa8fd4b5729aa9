//! rename, which can destroy at both ends: it replaces its target, and a daemon that recycles a
//! log renames it and then overwrites it.

use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::RenameFlags;

use super::Guard;
use super::door::{Passage, Ruling, Threat};
use super::remove::require_empty;
use crate::backing::{Caller, Name};
use crate::fault;
use crate::policy::{Op, Verdict};
use crate::quarantine::Source;
use crate::sys::{Errno, Stat, creds};

/// One end of a rename, as it is beforehand.
struct End<'a> {
    at: &'a Name<'a>,
    path: PathBuf,
    stat: Option<Stat>,
}

impl Guard {
    pub fn rename(
        &self,
        caller: &Caller,
        from: &Name<'_>,
        to: &Name<'_>,
        flags: RenameFlags,
    ) -> io::Result<()> {
        let exchange = flags.contains(RenameFlags::EXCHANGE);
        let end =
            |at| io::Result::Ok(End { at, path: self.path_of(at)?, stat: at.dir.find(at.name)? });
        {
            let _door = self.door.read();
            let (from, to) = (end(from)?, end(to)?);
            if !(from.is_dir() || (exchange && to.is_dir())) {
                return self.rename_ends(&Passage::new(self, caller), &from, &to, flags);
            }
        }
        // Every path below a directory changes with it, so no verdict may be under way.
        let _door = self.door.write();
        self.rename_ends(&Passage::new(self, caller), &end(from)?, &end(to)?, flags)
    }

    fn rename_ends(
        &self,
        passage: &Passage<'_>,
        from: &End<'_>,
        to: &End<'_>,
        flags: RenameFlags,
    ) -> io::Result<()> {
        let exchange = flags.contains(RenameFlags::EXCHANGE);
        if self.was_done(passage.caller, from, flags)? {
            for end in [from, to] {
                end.stat.inspect(|stat| self.note_arrival(passage, end.at, &end.path, stat));
            }
            return Ok(());
        }
        let source = from.stat.ok_or(Errno::NOENT)?;
        let mut rulings = Vec::new();
        let renamed = self.save_ends(passage, from, to, flags, &mut rulings).and_then(|()| {
            // A whiteout is a new inode, and belongs to the caller.
            let user = if flags.contains(RenameFlags::WHITEOUT) {
                passage.caller.user
            } else {
                creds::me()
            };
            self.evicting(0, || {
                fault::step("rename.real")?;
                creds::acting_as(user, || {
                    from.at.dir.rename(from.at.name, &to.at.dir, to.at.name, flags)
                })
            })
        });
        if renamed.is_err() {
            rulings.iter().for_each(|ruling| passage.withdraw(ruling));
            return renamed;
        }
        let _ = fault::step("rename.journal");
        for ruling in &rulings {
            if ruling.threat.op == Op::Replace {
                self.note_deleted(ruling);
            }
            passage.conclude(ruling);
        }
        let was_unsafe =
            |ruling: &Ruling| ruling.verdict == Verdict::Unsafe && ruling.threat.path == from.path;
        // The new name first, so that a marker that is renamed is never missing from a listing.
        self.note_arrival(passage, to.at, &to.path, &source);
        match to.stat.filter(|_| exchange) {
            Some(other) => self.note_arrival(passage, from.at, &from.path, &other),
            None => self.note_name_gone(passage, &from.path, !rulings.iter().any(was_unsafe)),
        }
        let _ = fault::step("rename.reply");
        Ok(())
    }

    /// Whether the last worker made this very rename and died before it answered.
    fn was_done(&self, caller: &Caller, from: &End<'_>, flags: RenameFlags) -> io::Result<bool> {
        let Some(source) = from.stat else { return Ok(caller.resent) };
        if !flags.intersects(RenameFlags::EXCHANGE | RenameFlags::WHITEOUT) {
            return Ok(false);
        }
        // These leave the source name taken, so only its inode tells. The kernel's lock on the
        // directory keeps any other rename from overwriting the note.
        self.swaps.update(from.at.parent, |note| match *note {
            Some((request, ino)) if request == caller.request => ino != source.ino,
            _ => {
                *note = Some((caller.request, source.ino));
                false
            }
        })
    }

    /// Saves what the rename puts at risk. Whatever is in `rulings` on failure must be withdrawn.
    fn save_ends(
        &self,
        passage: &Passage<'_>,
        from: &End<'_>,
        to: &End<'_>,
        flags: RenameFlags,
        rulings: &mut Vec<Ruling>,
    ) -> io::Result<()> {
        match to.stat {
            None => {}
            Some(_) if flags.contains(RenameFlags::NOREPLACE) => return Err(Errno::EXIST.into()),
            // Between two names of one file, a rename does nothing.
            Some(target) if from.stat.is_some_and(|source| source.ino == target.ino) => {
                return Ok(());
            }
            Some(_) if flags.contains(RenameFlags::EXCHANGE) => {
                rulings.extend(self.save_leaving(passage, to, &from.path)?)
            }
            Some(target) => {
                if target.is_dir() {
                    require_empty(to.at)?;
                }
                let threat = Threat::new(Op::Replace, to.path.clone(), target);
                let holds = passage.holds(&threat);
                let mut ruling = passage.judge(threat, holds)?;
                passage.save(&mut ruling, Source::Link(&to.at.dir, to.at.name))?;
                rulings.push(ruling);
            }
        }
        rulings.extend(self.save_leaving(passage, from, &to.path)?);
        Ok(())
    }

    /// Copies a leased file that is about to be renamed. A hard link would be overwritten with it.
    fn save_leaving(
        &self,
        passage: &Passage<'_>,
        end: &End<'_>,
        new_path: &Path,
    ) -> io::Result<Option<Ruling>> {
        let stat = end.stat.ok_or(Errno::NOENT)?;
        if stat.is_dir() {
            return self.at_any_cost(|| self.leases.follow(&end.path, new_path)).map(|()| None);
        }
        let threat = Threat {
            new_path: Some(new_path.into()),
            ..Threat::new(Op::Rename, end.path.clone(), stat)
        };
        let holds = passage.holds(&threat);
        if holds.is_empty() {
            return Ok(None);
        }
        let mut ruling = passage.judge(threat, holds)?;
        passage
            .save(&mut ruling, Source::Copy(&end.at.dir.pin(end.at.name)?, passage.caller.user))?;
        Ok(Some(ruling))
    }
}

impl End<'_> {
    fn is_dir(&self) -> bool {
        self.stat.is_some_and(|stat| stat.is_dir())
    }
}
