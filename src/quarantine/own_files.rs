//! Keeping each of the quarantine's small files equal to its copy in memory.

use std::fs::File;
use std::io;
use std::sync::Arc;

use super::copies::{Copies, FORMAT_FILE, LEASES_FILE, OWN_FILES, OwnFile};
use super::dir::Host;
use super::{Damage, LineFile, QuarantineDir};
use crate::memory::{Blob, Memory};
use crate::sys::{self, Stat};

impl QuarantineDir {
    /// The same quarantine, with its small files read from the copies that `memory` has.
    pub fn with_copies(&self, memory: &Memory) -> io::Result<Self> {
        let copies = Some(Arc::new(Copies::open(memory)?));
        let host = self.host.as_ref().map(|host| {
            let home = Self { copies: copies.clone(), ..host.home.clone() };
            Arc::new(Host { name: host.name.clone(), home })
        });
        Ok(Self { host, copies, ..self.clone() })
    }

    /// For a worker, which must come up even if its host's directory, or all of it, is gone.
    pub fn for_worker(&self, host: Option<&str>, memory: &Memory) -> io::Result<Self> {
        let Some(name) = host else { return self.with_copies(memory) };
        if Stat::of(&self.dir)?.nlink == 0 {
            let host = Some(Arc::new(Host { name: name.into(), home: self.clone() }));
            return Self { host, ..self.clone() }.with_copies(memory);
        }
        if let Some(opened) = sys::optional(self.for_host(name))? {
            return opened.with_copies(memory);
        }
        let made = self.spending_reserve(|| self.add_host(name))?.with_copies(memory)?;
        let found = "was gone and has been made again, which the other hosts do not see";
        let fix =
            "run `walguard upgrade DIR` on each, and then `walguard dismiss DIR --damage` here";
        made.report(Damage::problem(&made.own().path, found).with_fix(fix));
        Ok(made)
    }

    /// Each file, with the directory that has it and its copy.
    pub(super) fn own_files(&self) -> impl Iterator<Item = (&Self, &'static OwnFile, &Blob)> {
        OWN_FILES.iter().filter_map(move |file| {
            Some((if file.is_per_host { self.own() } else { self }, file, self.copy_of(file.name)?))
        })
    }

    /// Copies the files that have no copy yet. One that cannot be read is left to its reader.
    pub fn fill_copies(&self) {
        for (home, file, copy) in self.own_files().filter(|(.., copy)| copy.length().is_none()) {
            if let Ok(Some(bytes)) = home.read_from_disk(file.name) {
                copy.set(&bytes);
            }
        }
        if let Ok((format, false)) = self.format_and_whether_stated() {
            let found = "had no version number, so the folders say which it is";
            self.correct(FORMAT_FILE, format!("{format}\n").as_bytes());
            self.report(Damage::note(&self.path.join(FORMAT_FILE), found));
        }
    }

    /// For the reader of a damaged file: makes these its bytes, which the next mending writes.
    pub fn correct(&self, name: &str, bytes: &[u8]) {
        if let Some(copy) = self.copy_of(name) {
            let _writer = copy.writer.lock();
            copy.set(bytes);
            copy.set_mark(true);
        }
    }

    /// Adds lines to a private file, as [`LineFile::append`] does.
    pub fn append(
        &self,
        name: &str,
        lines: String,
        confirm: impl FnOnce(&File) -> io::Result<()>,
    ) -> io::Result<()> {
        let open = || LineFile::open(self.open_log(&self.dir, name)?);
        let Some(copy) = self.copy_of(name) else { return open()?.append(lines, confirm) };
        let (_writer, mut file) = (copy.writer.lock(), open()?);
        if copy.is_marked() || copy.length().is_some_and(|length| length != file.length()) {
            self.write_again(name, 0o600, copy)?;
            file = open()?;
        }
        copy.set_mark(true);
        file.append(lines.clone(), confirm).map(|()| copy.append((lines + "\n").as_bytes()))
    }

    /// Writes a file if it differs from its copy. The caller holds the copy's lock.
    pub(super) fn write_again(&self, name: &str, mode: u32, copy: &Blob) -> io::Result<()> {
        let Some(bytes) = copy.get() else { return Ok(()) };
        let found = match self.read_from_disk(name) {
            Ok(Some(found)) if found == bytes => None,
            // The first lease makes this file.
            Ok(None) if name == LEASES_FILE && bytes.is_empty() => None,
            Ok(None) => Some("was gone"),
            Ok(Some(_)) => Some("was damaged"),
            Err(_) => Some("could not be read"),
        };
        if let Some(found) = found {
            self.spending_reserve(|| self.write_in(&self.dir, name, &bytes, mode))?;
            if !copy.is_marked() {
                let found = format_args!("{found}, and has been written again from memory");
                self.report(Damage::note(&self.path.join(name), found));
            }
        }
        copy.set_mark(false);
        Ok(())
    }
}
