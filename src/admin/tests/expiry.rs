//! Exactly which entries there are, as leases start and end and time passes.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use rustix::fs::RenameFlags;

use super::harness::Harness;
use crate::admin::Command;

const KEEP_ROUTINE: u64 = 10;
const LOOKUP_TTL: u64 = 20;
const POLICY: &str = r#"
    profile = "none"
    quarantine = { keep_routine = "10s", keep_unsafe = "30s", min_free = "0%", max_size = "100%" }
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
        // Nothing here ends an alarm, so `keep_unsafe` never begins to count.
        let has_alarm = |at| self.saved.iter().any(|other| other.at == at && other.is_unsafe);
        let stays =
            |it: &&Saved| self.now - it.at < KEEP_ROUTINE || covered(it) || has_alarm(it.at);
        self.saved = self.saved.iter().filter(stays).cloned().collect();
    }
}

/// Calls may fail here. Whether one should have shows in the files afterwards.
fn apply(harness: &Harness, step: Step, fresh: &str) {
    let wal = |file: u8| format!("wal/{file}");
    let real = |dir: &str, file: u8| harness.dir.join(format!("{dir}/{file}"));
    let rename = |from, to: &str| harness.rename(&wal(from), to, RenameFlags::empty());
    match step {
        Step::Write(file) if real("wal", file).exists() => {}
        Step::Write(file) => fs::write(real("wal", file), fresh).unwrap(),
        Step::Unlink(file) => drop(harness.unlink(&wal(file))),
        Step::Truncate(file) => drop(harness.truncate(&wal(file))),
        Step::Rename(from, to) => drop(rename(from, &wal(to))),
        Step::Ship(file) => {
            let _ = rename(file, &format!("shipped/{file}"))
                .and(fs::remove_file(real("shipped", file)));
        }
        Step::Toggle(dir, file) => {
            fs::remove_file(real(dir, file)).or_else(|_| fs::write(real(dir, file), "")).unwrap()
        }
        Step::LookUp(file) => drop(harness.look_up(&format!("recovery/{file}"))),
        Step::Take { id, file, ttl, quiet } => {
            assert!(harness.take_lease(id, format!("w*/{file}"), quiet, ttl))
        }
        Step::Release(id) => _ = harness.run(Command::ReleaseLease(id.to_string())),
        Step::Wait(seconds) => harness.time.pass(Duration::from_secs(seconds)),
    }
    harness.sweep();
}

proptest! {
    #![proptest_config(Config { cases: 150, rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..Config::default() })]

    #[test]
    fn leased_bytes_always_survive_and_an_ended_lease_protects_nothing(steps in steps()) {
        let harness = Harness::new(POLICY, &["wal", "outbox", "pins", "recovery", "shipped"]);
        let mut model = Model::default();
        for (number, step) in steps.into_iter().enumerate() {
            let fresh = format!("written at step {number}");
            apply(&harness, step, &fresh);
            model.apply(step, &fresh);
            for file in 0..3 {
                prop_assert_eq!(harness.read(&format!("wal/{file}")), model.files.get(&file).cloned());
            }
            let expected = model.saved.iter().map(|saved| (format!("wal/{}", saved.file), saved.bytes.clone(), saved.is_unsafe));
            let found = harness.saved().into_iter().map(|(entry, bytes)| (entry.path().display().to_string(), bytes, entry.is_unsafe()));
            let (mut expected, mut found) = (expected.collect::<Vec<_>>(), found.collect::<Vec<_>>());
            expected.sort();
            found.sort();
            prop_assert_eq!(found, expected, "after step {}", number);
        }
    }
}
