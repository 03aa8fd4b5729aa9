//! Bringing the index up to date with what other hosts have done.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::feed::Tail;
use super::folders::Folders;
use super::inbox::Reader;
use super::notices::{Arrival, FEED, Notice, Place};
use super::{Entry, EntryId, Folder, Incident, Quarantine, Who};
use crate::sys::{self, ErrorExt, Stat};

impl Quarantine {
    /// Comes before the scan, which finds all that the hosts have done until then.
    pub fn start_following(&self) -> io::Result<()> {
        if self.home.host.is_none() {
            return Ok(());
        }
        let mut readers = self.inbox.readers.lock();
        self.meet_hosts(&mut readers)?;
        readers.values_mut().try_for_each(|reader| reader.tail.skip())
    }

    /// Afterwards the index has each change that another host had made and flushed before.
    pub fn catch_up(&self) {
        if self.home.host.is_none() {
            return;
        }
        let mut readers = self.inbox.readers.lock();
        let met = self.meet_hosts(&mut readers);
        let read = readers.values_mut().map(|reader| self.read_notices(reader));
        if let Err(error) = read.fold(met, Result::and)
            && !self.inbox.needs_rescan.swap(true, Relaxed)
        {
            log::warn!("cannot read what other hosts have changed in the quarantine: {error}");
        }
    }

    fn meet_hosts(&self, readers: &mut BTreeMap<String, Reader>) -> io::Result<()> {
        for name in self.home.host_names()? {
            if Some(&*name) != self.home.host_name() && !readers.contains_key(&name) {
                let tail = Tail::from_start(self.home.home_of(&name)?, FEED);
                readers.insert(name, Reader { tail, last: None, incident: None });
            }
        }
        Ok(())
    }

    fn read_notices(&self, reader: &mut Reader) -> io::Result<()> {
        let news = reader.tail.read()?;
        self.inbox.needs_rescan.fetch_or(news.has_gap, Relaxed);
        let notices = news.lines.iter().map(|line| serde_json::from_slice::<Notice>(line));
        // The last one's change may have come since it was looked for.
        for notice in reader.last.take().map(Ok).into_iter().chain(notices) {
            let (notice, mut folders) = (notice?, self.folders.lock());
            let leaves = notice.leaves.iter().map(|place| self.see_departure(&mut folders, place));
            let mut is_done = leaves.collect::<io::Result<Vec<_>>>()?.iter().all(|done| *done);
            if let Some(arrival) = &notice.arrives {
                is_done &= self.see_arrival(&folders, arrival, &mut reader.incident)?;
            }
            reader.last = Some(notice).filter(|_| !is_done);
        }
        Ok(())
    }

    /// Returns whether the entry is there. `recent` is the incident of the last arrival.
    fn see_arrival(
        &self,
        folders: &Folders,
        Arrival { place, cause, who, since }: &Arrival,
        recent: &mut Option<Arc<Incident>>,
    ) -> io::Result<bool> {
        let folder = folder_of(place, who, recent)?;
        let stored = folder.path().join(folder.place_of(&place.path));
        let Some(stat) = self.find_stored(&stored)? else { return Ok(false) };
        let mut entry = Entry::new(folder, &place.path, cause.clone(), *since).on(&stat);
        let mut index = self.index.lock();
        // A plan that has this entry must find it current.
        let known = index.get(entry.id).filter(|it| (it.state, it.ino) == (entry.state, entry.ino));
        entry.since = known.map_or(entry.since, |known| known.since);
        let holder = sys::split(&stored).0;
        let is_counted = index.has_folder(holder);
        index.insert(Arc::new(entry));
        drop(index);
        for path in holder.ancestors().take_while(|it| !is_counted && it.iter().nth(1).is_some()) {
            let _ = self.home.dir.subdir(path).map(|dir| folders.measure(path, &dir));
        }
        self.inbox.changes.fetch_add(1, Relaxed);
        Ok(true)
    }

    /// Returns whether the entry has gone.
    fn see_departure(&self, folders: &mut Folders, place: &Place) -> io::Result<bool> {
        let folder = folder_of(place, &Who::default(), &mut None)?;
        let stored = folder.path().join(folder.place_of(&place.path));
        self.forget_if_gone(folders, EntryId::new(&folder, &place.path), &stored)
    }

    fn forget_if_gone(
        &self,
        folders: &mut Folders,
        id: EntryId,
        stored: &Path,
    ) -> io::Result<bool> {
        if self.find_stored(stored)?.is_some() {
            return Ok(false);
        }
        let mut index = self.index.lock();
        if index.get(id).is_none_or(|entry| entry.stored() == stored) {
            index.depart(id);
        }
        drop(index);
        // Whichever host gets here first removes the directories that led to it.
        folders.prune(sys::split(stored).0);
        self.inbox.changes.fetch_add(1, Relaxed);
        Ok(true)
    }

    fn find_stored(&self, stored: &Path) -> io::Result<Option<Stat>> {
        match self.home.dir.stat(stored) {
            Err(error) if error.has_vanished() => Ok(None),
            stat => stat.map(Some),
        }
    }

    /// Reads all the folders again, if notices have been lost.
    pub fn rescan_if_needed(&self) -> io::Result<()> {
        if !self.inbox.needs_rescan.swap(false, Relaxed) {
            return Ok(());
        }
        let forget = |it: &Arc<Entry>| {
            self.forget_if_gone(&mut self.folders.lock(), it.id, &it.stored()).map(drop)
        };
        let rescanned = self.all(|_| true).iter().try_for_each(forget).and_then(|()| self.rescan());
        rescanned.inspect_err(|_| self.inbox.needs_rescan.store(true, Relaxed))
    }
}

fn folder_of(place: &Place, who: &Who, recent: &mut Option<Arc<Incident>>) -> io::Result<Folder> {
    let incident = |id: &str| {
        let new = || Some(Arc::new(Incident { who: who.clone(), ..Incident::from_id(id)? }));
        *recent = recent.take().filter(|incident| *incident.id == *id).or_else(new);
        recent.clone()
    };
    Folder::parse(place.tier, &place.folder, incident)
        .ok_or_else(|| io::Error::other("a notice is damaged"))
}
