//! unlink and rmdir.

use std::io;

use super::Guard;
use super::door::{Passage, Threat};
use crate::backing::{Caller, Name};
use crate::fault;
use crate::policy::{Op, Verdict};
use crate::quarantine::Source;
use crate::sys::Errno;
use crate::sys::attrs::{self, SetTime};

impl Guard {
    /// `op` is [`Op::Unlink`] or [`Op::Rmdir`].
    pub fn remove(&self, caller: &Caller, at: &Name<'_>, op: Op) -> io::Result<()> {
        let _door = self.door.read();
        let stat = match at.dir.stat(at.name) {
            Ok(stat) => stat,
            Err(error) => return caller.once(Err(error), Errno::NOENT),
        };
        // A rename would carry off a whole tree, so the checks of the real calls are made here.
        match (op, stat.is_dir()) {
            (Op::Rmdir, true) => require_empty(at)?,
            (Op::Rmdir, false) => return Err(Errno::NOTDIR.into()),
            (_, true) => return Err(Errno::ISDIR.into()),
            (_, false) => {}
        }
        let passage = Passage::new(self, caller);
        let threat = Threat::new(op, self.path_of(at)?, stat);
        let holds = passage.holds(&threat);
        let mut ruling = passage.judge(threat, holds)?;
        self.incidents.note_times(&ruling.incident, at, passage.now);
        passage.save(&mut ruling, Source::Move(&at.dir, at.name))?;
        match &ruling.entry {
            None => at.dir.remove(at.name, stat.is_dir())?,
            Some(entry) if stat.is_dir() => {
                if let Some((atime, mtime)) =
                    self.incidents.take_times(&ruling.incident, self.backing.node_of(stat.ino))
                    && let Ok(saved) = self.store.home.dir.subdir(entry.stored())
                {
                    let _ = attrs::set_times(saved, SetTime::To(atime), SetTime::To(mtime));
                }
            }
            Some(_) => {}
        }
        // The call has happened, and nothing below can undo that.
        let _ = fault::step("delete.journal");
        self.note_deleted(&ruling);
        self.note_name_gone(&passage, &ruling.threat.path, ruling.verdict != Verdict::Unsafe);
        passage.conclude(&ruling);
        let _ = fault::step("delete.reply");
        Ok(())
    }
}

/// The kernel holds the directory's lock, so nothing can arrive through the mount meanwhile.
pub(super) fn require_empty(at: &Name<'_>) -> io::Result<()> {
    match at.dir.subdir(at.name)?.is_empty() {
        Ok(true) => Ok(()),
        Ok(false) => Err(Errno::NOTEMPTY.into()),
        Err(error) => Err(error),
    }
}
