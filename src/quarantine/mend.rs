//! One look at all that the quarantine keeps for itself. What is damaged or gone is made again from
//! memory, and what cannot be is listed until a later look finds it well.

use std::path::Path;

use super::dir::{JOURNAL, LOCK};
use super::mender::{Mender, PATIENCE};
use super::notes::NOTES;
use super::{Damage, Entry, Note, Quarantine, Tier};
use crate::sys::Dir;
use crate::text;

impl Quarantine {
    /// Only for a guard. It writes nothing while all is well.
    pub fn mend(&self, root: &Dir, root_path: &Path) {
        let (home, Some(copies)) = (&self.home, &self.home.copies) else { return };
        let Some(mut mender) = self.mender.try_lock_for(PATIENCE) else { return };
        if let Err(error) = home.reopen_if_gone(root, root_path) {
            let found = format_args!("is gone, and cannot be made again: {error}");
            let fix = "stop the daemon, unmount, and mount again with the policy";
            return copies
                .damage
                .set_present(vec![Damage::problem(&home.own().path, found).with_fix(fix)]);
        }
        let mut present = home.mend_folders();
        present.extend(home.own().unwritable(LOCK, mender.keep_lock(home.own())));
        present.extend(home.mend_files());
        // No entry depends on these, and a full disk is enough to stop them.
        let lesser = [
            home.own().unwritable(JOURNAL, self.journal.mend()),
            home.unwritable(NOTES, self.mend_notes()),
        ]
        .into_iter();
        present.extend(lesser.flatten().map(|it| Damage { is_problem: false, ..it }));
        present.extend(mender.read_receipts(home));
        for tier in Tier::ALL {
            // A job that removes old files takes this one first.
            let oldest = self.index.lock().oldest(tier, None).next();
            if oldest.is_some_and(|it| self.is_gone(&it)) {
                self.drop_vanished(tier);
            }
        }
        copies.damage.set_present(present);
    }

    /// With nothing mounted there is no [`Self::mend`], so it then reads the receipts itself.
    pub fn damage(&self, is_mounted: bool) -> Vec<Damage> {
        let mut all = Vec::from_iter(self.home.copies.iter().flat_map(|it| it.damage.all()));
        if !is_mounted {
            all.extend(Mender::default().read_receipts(&self.home));
        }
        all
    }

    fn is_gone(&self, entry: &Entry) -> bool {
        matches!(self.home.dir.find(entry.stored()), Ok(None)) && self.is_current(entry)
    }

    /// Forgets the entries whose files have been removed from outside. In a cluster, that may be
    /// another host's doing.
    pub fn drop_vanished(&self, tier: Tier) {
        if self.home.host.is_some() || !self.scanned.is_over() {
            return;
        }
        let (mut count, mut first) = (0, None);
        for entry in self.entries(tier) {
            let mut folders = self.folders.lock();
            if self.is_gone(&entry) {
                self.depart(&mut folders, &entry);
                drop(folders);
                count += 1;
                first.get_or_insert(entry.clone());
                if self.is_alarmed(&entry.incident().id) {
                    self.add_note(&entry.incident().id, Note::Missing, entry.path());
                }
            }
        }
        if let Some(first) = first {
            let entries = text::count(count, "entry", "entries");
            let path = text::escaped(first.path());
            let need = if tier == Tier::Unsafe {
                ", so only a backup has what the daemon needs"
            } else {
                ""
            };
            let found = format_args!(
                "has lost {entries} that walguard did not remove, starting with {path}{need}"
            );
            let damage = Damage::note(&self.home.path.join(tier.folder()), found);
            self.home.report(Damage { is_problem: tier == Tier::Unsafe, ..damage });
        }
    }
}
