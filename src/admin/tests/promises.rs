//! No leased byte escapes, through directory renames, hard links, restores and a full disk.
//!
//! The model says which files are leased at the least. Whatever a call then takes from one must be
//! in an unsafe entry after every later step, until it is restored.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use rustix::fs::RenameFlags;

use super::harness::Harness;
use crate::admin::{Command, Restore, Selection};
use crate::quarantine::Entry;
use crate::sys::ErrorExt;

const POLICY: &str = r#"
    profile = "none"
    lease = [{ name = "unshipped", covers = "wal/<n>", while_exists = "outbox/<n>" }]"#;
const DIRS: [&str; 3] = ["wal", "aside", "other"];
const WAL: usize = 0;

/// A directory out of [`DIRS`], and a file's number in it.
type Name = (usize, u8);

fn path((dir, file): Name) -> String {
    format!("{}/{file}", DIRS[dir])
}

#[derive(Clone, Copy, Debug)]
enum Step {
    Create(Name),
    Overwrite(Name),
    Unlink(Name),
    Truncate(Name),
    Rename(Name, Name),
    Link(Name, Name),
    /// An exchange, if both exist.
    MoveDir(usize, usize),
    ToggleMarker(u8),
    Take(u8),
    /// One of the entries, counted round.
    Restore(usize),
    Fill {
        inodes: bool,
    },
    Free,
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let (dir, file) = (|| prop_oneof![Just(WAL), 0..DIRS.len()], || 0..3u8);
    let name = || (dir(), file());
    let step = prop_oneof![
        6 => name().prop_map(Step::Create),
        5 => name().prop_map(Step::Overwrite),
        4 => name().prop_map(Step::Unlink),
        2 => name().prop_map(Step::Truncate),
        2 => (name(), name()).prop_map(|(from, to)| Step::Rename(from, to)),
        6 => (name(), name()).prop_map(|(from, to)| Step::Link(from, to)),
        3 => (dir(), 0..DIRS.len()).prop_map(|(from, to)| Step::MoveDir(from, to)),
        2 => file().prop_map(Step::ToggleMarker),
        1 => file().prop_map(Step::Take),
        3 => (0..20usize).prop_map(Step::Restore),
        1 => any::<bool>().prop_map(|inodes| Step::Fill { inodes }),
        2 => Just(Step::Free),
    ];
    prop::collection::vec(step, 1..100)
}

#[derive(Clone, Debug, PartialEq)]
struct Inode {
    number: u64,
    bytes: String,
}

type Tree = BTreeMap<Name, Inode>;

fn read_tree(harness: &Harness) -> Tree {
    let read = |name: Name| {
        let number = fs::metadata(harness.dir.join(path(name))).ok()?.ino();
        Some((name, Inode { number, bytes: harness.read(&path(name))? }))
    };
    (0..DIRS.len()).flat_map(|dir| (0..3).map(move |file| (dir, file))).filter_map(read).collect()
}

#[derive(Default)]
struct Model {
    tree: Tree,
    markers: BTreeSet<u8>,
    /// The names that taken leases cover, with those that their directories have been moved to.
    taken: BTreeSet<Name>,
    /// Files that the rule leased when their directory was moved, unless they have other links.
    carried: BTreeSet<Name>,
    /// The step at which a name was made as a link.
    linked: BTreeMap<Name, usize>,
    promised: Vec<String>,
    has_had_lease: bool,
}

impl Model {
    fn is_leased(&self, name: Name) -> bool {
        let is_covered = name.0 == WAL || self.carried.contains(&name);
        self.taken.contains(&name) || (is_covered && self.markers.contains(&name.1))
    }

    fn names_of(&self, name: Name) -> Vec<Name> {
        let same = self.tree.iter().filter(|(_, it)| Some(*it) == self.tree.get(&name));
        same.map(|(name, _)| *name).collect()
    }

    /// Takes a name away. Only a link that was added to a file which stays may go unsaved.
    fn remove(&mut self, name: Name, may_be_spare: bool) -> Option<Inode> {
        let is_older =
            |other: &Name| *other != name && self.linked.get(other) <= self.linked.get(&name);
        let is_spare = may_be_spare && self.names_of(name).iter().any(is_older);
        if self.is_leased(name) && !is_spare {
            self.promised.extend(self.tree.get(&name).map(|inode| inode.bytes.clone()));
        }
        self.carried.remove(&name);
        self.linked.remove(&name);
        self.tree.remove(&name)
    }

    fn write(&mut self, name: Name, bytes: &str) {
        for name in self.names_of(name) {
            self.tree.entry(name).and_modify(|inode| inode.bytes = bytes.into());
        }
    }

    fn move_dir(&mut self, from: usize, to: usize, is_exchange: bool) {
        let moved = |(dir, file): Name| match dir {
            _ if dir == from => (to, file),
            _ if dir == to && is_exchange => (from, file),
            _ => (dir, file),
        };
        let is_carried = |name: &Name| {
            let is_new =
                name.0 == WAL && self.markers.contains(&name.1) && self.names_of(*name).len() == 1;
            is_new || self.carried.contains(name)
        };
        self.carried = self
            .tree
            .keys()
            .copied()
            .filter(is_carried)
            .map(moved)
            .filter(|it| it.0 != WAL)
            .collect();
        let for_good = self.taken.iter().copied().filter(|name| name.0 == WAL);
        self.taken = self.taken.iter().copied().map(moved).chain(for_good).collect();
        self.tree = std::mem::take(&mut self.tree)
            .into_iter()
            .map(|(name, it)| (moved(name), it))
            .collect();
        self.linked = self.linked.iter().map(|(name, step)| (moved(*name), *step)).collect();
    }

    /// Makes the call, and then does to the model what a plain filesystem would have done.
    fn apply(&mut self, harness: &Harness, step: Step, number: usize) -> io::Result<()> {
        let (fresh, real) =
            (format!("written at step {number:03}"), |it: &str| harness.dir.join(it));
        let has = |name: Name| self.tree.contains_key(&name);
        match step {
            Step::Create(name) if !has(name) => {
                fs::create_dir_all(real(DIRS[name.0]))?;
                let file = real(&path(name));
                fs::write(&file, &fresh).inspect_err(|_| drop(fs::remove_file(&file)))?;
                self.tree.insert(name, Inode { number: fs::metadata(file)?.ino(), bytes: fresh });
            }
            Step::Overwrite(name) if has(name) => {
                harness.overwrite(&path(name), &fresh)?;
                self.write(name, &fresh);
            }
            Step::Unlink(name) if has(name) => {
                harness.unlink(&path(name))?;
                self.remove(name, true);
            }
            Step::Truncate(name) if has(name) => {
                harness.truncate(&path(name))?;
                let is_leased = self.names_of(name).into_iter().any(|name| self.is_leased(name));
                let lost = self.tree[&name].bytes.clone();
                self.promised.extend(Some(lost).filter(|lost| is_leased && !lost.is_empty()));
                self.write(name, "");
            }
            Step::Rename(from, to) if has(from) && real(DIRS[to.0]).exists() => {
                harness.rename(&path(from), &path(to), RenameFlags::empty())?;
                if !self.names_of(from).contains(&to) {
                    // A file that goes back to where it was carried from loses nothing.
                    if to == (WAL, from.1) {
                        self.carried.remove(&from);
                    }
                    self.remove(to, true);
                    let linked = self.linked.get(&from).map(|step| (to, *step));
                    let moved = self.remove(from, false).map(|inode| (to, inode));
                    self.tree.extend(moved);
                    self.linked.extend(linked);
                    self.names_of(to).iter().for_each(|name| _ = self.carried.remove(name));
                }
            }
            Step::Link(from, to) if has(from) && !has(to) && real(DIRS[to.0]).exists() => {
                harness.link(&path(from), &path(to))?;
                self.tree.insert(to, self.tree[&from].clone());
                self.linked.insert(to, number);
            }
            Step::MoveDir(from, to) if from != to && real(DIRS[from]).exists() => {
                let is_exchange = real(DIRS[to]).exists();
                let flags = if is_exchange { RenameFlags::EXCHANGE } else { RenameFlags::empty() };
                harness.rename(DIRS[from], DIRS[to], flags)?;
                self.move_dir(from, to, is_exchange);
            }
            Step::ToggleMarker(file) if self.markers.remove(&file) => {
                fs::remove_file(real(&format!("outbox/{file}")))?;
            }
            Step::ToggleMarker(file) => {
                fs::write(real(&format!("outbox/{file}")), "")?;
                self.has_had_lease |= self.markers.insert(file);
            }
            Step::Take(file)
                if harness.take_lease(number as u8, path((WAL, file)), false, 1000) =>
            {
                self.has_had_lease |= self.taken.insert((WAL, file));
            }
            Step::Restore(index) => {
                let mut saved = harness.saved();
                saved.retain(|(entry, _)| !entry.path().starts_with("outbox"));
                if let Some((entry, bytes)) = saved.get(index % saved.len().max(1)) {
                    self.restore(harness, entry, bytes);
                }
            }
            Step::Fill { inodes } => harness.fill_disk(inodes),
            Step::Free => harness.free_disk(),
            _ => {}
        }
        Ok(())
    }

    fn restore(&mut self, harness: &Harness, entry: &Entry, bytes: &str) {
        let selection = Selection { ids: vec![entry.id.to_string()], ..Selection::default() };
        if !harness.run(Command::Restore(Restore {
            selection,
            replace: true,
            ..Restore::default()
        })) {
            return;
        }
        let tree = read_tree(harness);
        let (&name, inode) = tree.iter().find(|(name, _)| *entry.path() == *path(**name)).unwrap();
        assert_eq!(inode.bytes, bytes);
        if let Some(old) = self.tree.insert(name, inode.clone()).filter(|old| old != inode) {
            assert!(
                harness.saved().iter().any(|(_, saved)| *saved == old.bytes),
                "{old:?} is not kept"
            );
            self.linked.remove(&name);
            self.carried.remove(&name);
        }
        let kept = self.promised.iter().position(|it| it == bytes && entry.is_unsafe());
        kept.map(|index| self.promised.swap_remove(index));
    }
}

proptest! {
    #![proptest_config(Config { cases: 250, rng_seed: RngSeed::Fixed(11), failure_persistence: None, ..Config::default() })]

    #[test]
    fn what_a_call_takes_from_a_leased_file_stays_in_quarantine(steps in steps()) {
        let (harness, mut model) = (Harness::new(POLICY, &["wal", "outbox"]), Model::default());
        for (number, step) in steps.into_iter().enumerate() {
            // A call fails only for want of space, and then changes nothing.
            if let Err(error) = model.apply(&harness, step, number) {
                prop_assert!(error.is_full(), "{} at step {}", error, number);
            }
            harness.sweep();
            prop_assert_eq!(&read_tree(&harness), &model.tree, "after step {}", number);
            let saved = harness.saved().into_iter().filter(|(entry, _)| entry.is_unsafe());
            let mut kept: Vec<String> = saved.map(|(_, bytes)| bytes).collect();
            prop_assert!(model.has_had_lease || kept.is_empty(), "a false alarm at step {}", number);
            for bytes in &model.promised {
                let index = kept.iter().position(|it| it == bytes);
                prop_assert!(index.is_some(), "{:?} has escaped at step {}", bytes, number);
                index.map(|index| kept.swap_remove(index));
            }
        }
    }
}
