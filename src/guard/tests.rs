//! The engine against a reference model, over random calls, leases and steps of the clock.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs;
use std::path::Path;
use std::time::Duration;

use jiff::Timestamp;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use rustix::fs::RenameFlags;

use super::commands::{Answer, Command};
use super::*;
use crate::backing::{Caller, Changes, Name, ROOT};
use crate::lease::Lease;
use crate::policy::{Op, Source};
use crate::sys::creds;

const KEEP_ROUTINE: u64 = 10;
const KEEP_UNSAFE: u64 = 30;
const LOOKUP_TTL: u64 = 20;
const POLICY: &str = r#"
    profile = "none"
    quarantine = { keep_routine = "10s", keep_unsafe = "30s", min_free = "0%" }
    lease = [
        { name = "unshipped", covers = "wal/<n>", while_exists = "outbox/<n>", moves_to = "shipped/<n>" },
        { name = "pinned", covers = "wal/<n>", while_exists = "pins/<n>", on_delete = "deny" },
        { name = "wanted", covers = "wal/<n>", after_lookup = "recovery/<n>", ttl = "20s" },
    ]"#;

/// The numbers name files in `wal/`.
#[derive(Clone, Copy, Debug)]
enum Step {
    Write(u8),
    Unlink(u8),
    Truncate(u8),
    Rename(u8, u8),
    Ship(u8),
    Toggle(&'static str, u8),
    LookUp(u8),
    Take { id: u8, file: u8, ttl: u64, quiet: bool },
    Release(u8),
    Wait(u64),
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let file = || 0..3u8;
    let step = prop_oneof![
        6 => file().prop_map(Step::Write),
        2 => file().prop_map(Step::Unlink),
        1 => file().prop_map(Step::Truncate),
        2 => (file(), file()).prop_map(|(from, to)| Step::Rename(from, to)),
        1 => file().prop_map(Step::Ship),
        2 => (prop::sample::select(&["outbox", "outbox", "pins"][..]), file()).prop_map(|(dir, file)| Step::Toggle(dir, file)),
        1 => file().prop_map(Step::LookUp),
        1 => (0..3u8, file(), 1..40u64, any::<bool>()).prop_map(|(id, file, ttl, quiet)| Step::Take { id, file, ttl, quiet }),
        1 => (0..3u8).prop_map(Step::Release),
        3 => (2..15u64).prop_map(Step::Wait),
    ];
    prop::collection::vec(step, 1..80)
}

#[derive(Clone)]
struct Saved {
    file: u8,
    bytes: String,
    is_unsafe: bool,
    /// Every wait ends an incident, so this also tells incidents apart.
    at: u64,
}

#[derive(Default)]
struct Model {
    now: u64,
    files: BTreeMap<u8, String>,
    markers: BTreeSet<(&'static str, u8)>,
    looked_up: BTreeMap<u8, u64>,
    /// By id: the file, the end, and whether it is quiet.
    taken: BTreeMap<u8, (u8, u64, bool)>,
    saved: Vec<Saved>,
}

impl Model {
    fn is_taken(&self, file: u8, or_quietly: bool) -> bool {
        self.taken.values().any(|&(covered, ends, quiet)| {
            covered == file && self.now < ends && (or_quietly || !quiet)
        })
    }

    fn is_wanted(&self, file: u8) -> bool {
        self.looked_up.get(&file).is_some_and(|then| self.now - then < LOOKUP_TTL)
    }

    fn has(&self, dir: &'static str, file: u8) -> bool {
        self.markers.contains(&(dir, file))
    }

    fn alarms(&self, file: u8, shipping: bool) -> bool {
        self.is_taken(file, false)
            || self.is_wanted(file)
            || self.has("pins", file)
            || (self.has("outbox", file) && !shipping)
    }

    fn save(&mut self, file: u8, bytes: String, shipping: bool) {
        self.saved.push(Saved {
            file,
            bytes,
            is_unsafe: self.alarms(file, shipping),
            at: self.now,
        });
    }

    fn rename_away(&mut self, file: u8, shipping: bool) -> Option<String> {
        let bytes = self.files.remove(&file)?;
        if self.alarms(file, shipping) || self.is_taken(file, true) {
            self.save(file, bytes.clone(), shipping);
        }
        Some(bytes)
    }

    fn apply(&mut self, step: Step, fresh: &str) {
        match step {
            Step::Write(file) => drop(self.files.entry(file).or_insert(fresh.into())),
            Step::Unlink(file) | Step::Truncate(file) if self.has("pins", file) => {}
            Step::Unlink(file) => {
                self.files.remove(&file).into_iter().for_each(|bytes| self.save(file, bytes, false))
            }
            Step::Truncate(file) => {
                let lost =
                    self.files.get_mut(&file).map(std::mem::take).filter(|bytes| !bytes.is_empty());
                lost.into_iter().for_each(|bytes| self.save(file, bytes, false));
            }
            Step::Rename(from, to) if from == to => {}
            Step::Rename(from, to) => {
                let replaced =
                    self.rename_away(from, false).and_then(|bytes| self.files.insert(to, bytes));
                replaced.into_iter().for_each(|bytes| self.save(to, bytes, false));
            }
            Step::Ship(file) => drop(self.rename_away(file, true)),
            Step::Toggle(dir, file) => {
                _ = self.markers.remove(&(dir, file)) || self.markers.insert((dir, file))
            }
            Step::LookUp(file) => _ = self.looked_up.insert(file, self.now),
            Step::Take { id, file, ttl, quiet } => {
                _ = self.taken.insert(id, (file, self.now + ttl, quiet))
            }
            Step::Release(id) => _ = self.taken.remove(&id),
            Step::Wait(seconds) => self.now += seconds,
        }
        self.expire();
    }

    fn expire(&mut self) {
        let covered = |saved: &Saved| self.is_taken(saved.file, true) || self.is_wanted(saved.file);
        let unsafe_stays = |saved: &Saved| {
            saved.is_unsafe
                && (self.now - saved.at < KEEP_UNSAFE
                    || covered(saved)
                    || self.alarms(saved.file, false))
        };
        let routine_stays = |saved: &Saved| {
            let beside_unsafe =
                self.saved.iter().any(|other| other.at == saved.at && unsafe_stays(other));
            !saved.is_unsafe
                && (self.now - saved.at < KEEP_ROUTINE || covered(saved) || beside_unsafe)
        };
        self.saved = self
            .saved
            .iter()
            .filter(|saved| unsafe_stays(saved) || routine_stays(saved))
            .cloned()
            .collect();
    }
}

/// A real guard on a real directory, called as the FUSE adapter would call it.
struct Engine {
    guard: Guard,
    caller: Caller,
    _scratch: tempfile::TempDir,
}

impl Engine {
    fn new() -> Self {
        let scratch = tempfile::tempdir_in("/dev/shm").unwrap();
        let dir = scratch.path().to_owned();
        ["wal", "outbox", "pins", "recovery", "shipped"]
            .iter()
            .for_each(|name| fs::create_dir(dir.join(name)).unwrap());
        let (root, site) = (
            Dir::open(&dir).unwrap(),
            Site { dir: dir.clone(), given: dir.clone(), real: dir.clone() },
        );
        let home = Home::establish(&root, &dir, None).unwrap();
        home.prepare(&dir).unwrap();
        let rules =
            Rules::checked(&Source { text: POLICY.into(), ..Source::default() }, &site, &root)
                .unwrap();
        let guard = Guard::open(Parts {
            site,
            root,
            home,
            rules,
            memory: &Memory::new().unwrap(),
            connection: None,
        })
        .unwrap();
        guard.scan_and_repair();
        *guard.clock.fixed.lock() = Some(Timestamp::now());
        let caller =
            Caller { user: creds::me(), thread: std::process::id(), request: 0, resent: false };
        Self { guard, caller, _scratch: scratch }
    }

    fn name(&self, dir: &str, file: u8) -> Name<'static> {
        let parent = self.guard.lookup(&self.caller, ROOT, dir.as_ref()).unwrap().node;
        self.guard.backing.name(parent, OsStr::new(["0", "1", "2"][usize::from(file)])).unwrap()
    }

    /// Calls may fail here. Whether one should have shows in the files afterwards.
    fn apply(&self, step: Step, fresh: &str) {
        let (guard, caller) = (&self.guard, &self.caller);
        let path = |dir: &str, file: u8| guard.site.dir.join(format!("{dir}/{file}"));
        let look_up = |at: Name<'_>| guard.lookup(caller, at.parent, at.name);
        let rename =
            |from, to| guard.rename(caller, &self.name("wal", from), &to, RenameFlags::empty());
        let execute = |command| {
            guard.execute(command, &mut Answer(&mut |_| Ok(()))).map_err(io::Error::other)
        };
        let _ = match step {
            Step::Write(file) if path("wal", file).exists() => Ok(()),
            Step::Write(file) => fs::write(path("wal", file), fresh),
            Step::Unlink(file) => guard.remove(caller, &self.name("wal", file), Op::Unlink),
            Step::Truncate(file) => look_up(self.name("wal", file))
                .and_then(|found| {
                    guard.change(
                        caller,
                        found.node,
                        None,
                        &Changes { size: Some(0), ..Changes::default() },
                    )
                })
                .map(drop),
            Step::Rename(from, to) => rename(from, self.name("wal", to)),
            Step::Ship(file) => rename(file, self.name("shipped", file))
                .and_then(|()| fs::remove_file(path("shipped", file))),
            Step::Toggle(dir, file) => {
                fs::remove_file(path(dir, file)).or_else(|_| fs::write(path(dir, file), ""))
            }
            Step::LookUp(file) => look_up(self.name("recovery", file)).map(drop),
            Step::Take { id, file, ttl, quiet } => {
                let lease = Lease {
                    id: id.to_string(),
                    glob: format!("w*/{file}").into(),
                    quiet,
                    ..Lease::default()
                };
                execute(Command::TakeLease { lease, ttl: Some(Duration::from_secs(ttl)) })
            }
            Step::Release(id) => execute(Command::ReleaseLease(id.to_string())),
            Step::Wait(seconds) => {
                let later = guard.clock.now() + Duration::from_secs(seconds);
                *guard.clock.fixed.lock() = Some(later);
                Ok(())
            }
        };
        // The second pass takes the routine entries of an unsafe one that expired in the first.
        for _ in 0..2 {
            guard.store.reconsider();
            guard.sweep(|_| true).unwrap();
        }
    }

    fn read(&self, path: &Path) -> Option<String> {
        fs::read_to_string(self.guard.site.dir.join(path)).ok()
    }

    fn saved(&self) -> Vec<(String, String, bool)> {
        let entries = Tier::ALL.iter().flat_map(|&tier| self.guard.store.entries(tier));
        let stored = |entry: &quarantine::Entry| {
            self.read(&Path::new(quarantine::NAME).join(entry.stored())).unwrap()
        };
        entries
            .map(|entry| {
                (entry.path().display().to_string(), stored(&entry), entry.tier == Tier::Unsafe)
            })
            .collect()
    }
}

proptest! {
    #![proptest_config(Config { cases: 150, rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..Config::default() })]

    #[test]
    fn leased_bytes_always_survive_and_an_ended_lease_protects_nothing(steps in steps()) {
        let (engine, mut model) = (Engine::new(), Model::default());
        for (number, step) in steps.into_iter().enumerate() {
            let fresh = format!("written at step {number}");
            engine.apply(step, &fresh);
            model.apply(step, &fresh);
            for file in 0..3 {
                prop_assert_eq!(engine.read(format!("wal/{file}").as_ref()), model.files.get(&file).cloned());
            }
            let expected = model.saved.iter().map(|saved| (format!("wal/{}", saved.file), saved.bytes.clone(), saved.is_unsafe));
            let (mut expected, mut found) = (expected.collect::<Vec<_>>(), engine.saved());
            expected.sort();
            found.sort();
            prop_assert_eq!(found, expected, "after step {}", number);
        }
    }
}
