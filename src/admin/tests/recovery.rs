//! No command makes things worse: what was live, leased or held before it is so after it.

use std::collections::{BTreeMap, BTreeSet};

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::harness::Harness;
use crate::admin::{Command, Restore, Selection, Undo};
use crate::quarantine::Who;

/// There is room for only a few routine entries.
const POLICY: &str = r#"
    profile = "none"
    lease = [{ name = "logs", covers = "wal/*" }]
    quarantine = { max_size = "24KiB", min_free = "0B" }"#;
const PATHS: [&str; 5] = ["wal/0", "wal/1", "wal/2", "db/0", "db/1"];

#[derive(Clone, Copy, Debug)]
enum Step {
    Write(&'static str),
    Delete(&'static str),
    Truncate(&'static str),
    /// With which of the entries, counted round, by its id or its incident; or else with all.
    Restore {
        pick: Option<(usize, bool)>,
        replace: bool,
        undo: bool,
    },
    Undo,
    Heal,
    Restart,
    Evict,
    FillDisk,
    FreeDisk,
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let path = || prop::sample::select(&PATHS[..]);
    let restore =
        (prop::option::of((0..20usize, any::<bool>())), prop::bool::weighted(0.8), any::<bool>());
    let step = prop_oneof![
        10 => path().prop_map(Step::Write),
        5 => path().prop_map(Step::Delete),
        1 => path().prop_map(Step::Truncate),
        4 => restore.prop_map(|(pick, replace, undo)| Step::Restore { pick, replace, undo }),
        3 => Just(Step::Undo),
        1 => Just(Step::Heal),
        1 => Just(Step::Restart),
        2 => Just(Step::Evict),
        1 => Just(Step::FillDisk),
        3 => Just(Step::FreeDisk),
    ];
    prop::collection::vec(step, 1..50)
}

fn tree(harness: &Harness) -> BTreeMap<&'static str, String> {
    PATHS.into_iter().filter_map(|path| Some((path, harness.read(path)?))).collect()
}

/// The contents of each file that is live, unsafe or held. No two writes have the same.
fn promised(harness: &Harness) -> BTreeSet<String> {
    let kept = harness.saved().into_iter().filter(|(it, _)| it.is_unsafe() || it.is_held());
    kept.map(|(_, bytes)| bytes).chain(tree(harness).into_values()).collect()
}

fn restore(harness: &Harness, pick: Option<(usize, bool)>, replace: bool) -> bool {
    let (saved, mut selection) = (harness.saved(), Selection::default());
    match pick.and_then(|(index, by_id)| Some((&saved.get(index % saved.len().max(1))?.0, by_id))) {
        Some((entry, true)) => selection.ids.push(entry.id.to_string()),
        Some((entry, false)) => selection.incidents.push(entry.incident().id.to_string()),
        None => {}
    }
    harness.run(Command::Restore(Restore { selection, replace, ..Restore::default() }))
}

proptest! {
    #![proptest_config(Config { cases: 150, rng_seed: RngSeed::Fixed(12), failure_persistence: None, ..Config::default() })]

    #[test]
    fn no_command_loses_a_byte_and_an_undo_gives_back_the_tree(steps in steps()) {
        let (mut harness, mut is_full) = (Harness::new(POLICY, &["wal", "db"]), false);
        for (number, step) in steps.into_iter().enumerate() {
            let (before, old_tree) = (promised(&harness), tree(&harness));
            let (bytes, undo) = (format!("written at step {number:03}"), || Command::Undo(Undo::default()));
            match step {
                Step::Write(path) if old_tree.contains_key(path) => drop(harness.overwrite(path, &bytes)),
                Step::Write(path) => drop(harness.create(path, &bytes)),
                Step::Delete(path) => drop(harness.unlink(path)),
                Step::Truncate(path) => drop(harness.truncate(path)),
                Step::Restore { pick, replace, undo: undoes } => {
                    restore(&harness, pick, replace);
                    if undoes && !is_full && tree(&harness) != old_tree {
                        prop_assert!(harness.run(undo()), "the undo failed at step {}", number);
                        prop_assert_eq!(tree(&harness), old_tree, "at step {}", number);
                    }
                }
                Step::Undo => drop(harness.run(undo())),
                Step::Heal => drop(harness.run(Command::Heal(Who::default()))),
                Step::Restart if is_full => {}
                Step::Restart => harness.restart(),
                Step::Evict => harness.sweep(),
                Step::FillDisk => harness.fill_disk(false),
                Step::FreeDisk => harness.free_disk(),
            }
            is_full = matches!(step, Step::FillDisk) || (is_full && !matches!(step, Step::FreeDisk));
            if !matches!(step, Step::Write(_) | Step::Delete(_) | Step::Truncate(_)) {
                let lost: Vec<_> = before.difference(&promised(&harness)).cloned().collect();
                prop_assert!(lost.is_empty(), "{:?} is lost at step {}", lost, number);
            }
        }
    }
}
