//! Work on a whole quarantine at once.

use std::thread;
use std::time::Duration;

use crate::figures::{count, median, p99, ratios, row, spread, table, time};
use crate::guard::{Guard, expect};
use crate::mounts::Mount;
use crate::populate::Tree;
use crate::writer::{RECORD, Writer, fill_segment, repeat};
use crate::{Bench, Result, run};

const REMOVAL_ROUNDS: usize = 5;

type Removal = fn(&Guard) -> Result<()>;

/// A guard with routine entries, on a disk of its own.
struct Full {
    // Dropped in this order.
    guard: Guard,
    _disk: Mount,
}

impl Full {
    fn new(bench: &Bench, name: &str, entries: usize, content: &[u8]) -> Result<Self> {
        let disk = Mount::disk(bench, name, entries)?;
        let mut tree = Tree::new(bench, disk.dir.join("guarded"), entries, content)?;
        tree.quarantine("routine")?;
        let guard = Guard::mount(bench, &tree.dir, "", &[])?;
        expect("entries", guard.await_index()?, entries)?;
        Ok(Self { guard, _disk: disk })
    }
}

pub fn list_and_restore(bench: &Bench, entries: usize) -> Result<()> {
    let Full { guard, .. } = &Full::new(bench, "restore", entries, &[])?;
    table(&format!("Commands on {} entries.", count(entries)), &["Command", "Time"]);
    for (verb, flag) in [("list", "--all"), ("list", "--json"), ("restore", "--all")] {
        let seconds = run::time(|| run::output(guard.command(verb).arg(flag)))?;
        row(&[format!("`{verb} {flag}`"), time(seconds)]);
    }
    expect("entries", guard.status()?.quarantine.entries, 0)
}

pub fn remove_beside_writer(bench: &Bench, entries: usize, window: Duration) -> Result<()> {
    let rounds = bench.rounds(REMOVAL_ROUNDS);
    let caption = format!(
        "The p99 of an 8 KiB overwrite + fdatasync for as long as it takes to remove {} entries of 4 KiB, \
         and for {window:?} before and after: medians of {rounds} rounds.",
        count(entries)
    );
    table(&caption, &["During", "p99 before and after", "p99 during", "Ratio", "Removal takes"]);
    for (name, remove) in [("expiry", expire as Removal), ("purge", purge)] {
        let (mut calm, mut during, mut lengths) = (Vec::new(), Vec::new(), Vec::new());
        for round in 0..rounds {
            let full = Full::new(bench, &format!("{name}-{round}"), entries, &[b'e'; 4096])?;
            let [outside, inside] = time_commits(&full.guard, remove, window)?;
            calm.push(p99(&outside));
            during.push(p99(&inside));
            lengths.push(inside.iter().sum());
        }
        row(&[
            name.into(),
            time(median(&calm)),
            time(median(&during)),
            spread(&ratios(&during, &calm)),
            time(median(&lengths)),
        ]);
    }
    Ok(())
}

/// The seconds that each commit took outside the removal, and inside it.
fn time_commits(guard: &Guard, remove: Removal, window: Duration) -> Result<[Vec<f64>; 2]> {
    let log = guard.dir.join("log");
    fill_segment(&log, RECORD.len())?;
    let mut writer = Writer::open(&log, 0)?;
    let mut outside = repeat(window, || false, || writer.commit())?;
    let inside = thread::scope(|scope| -> Result<_> {
        let removal = scope.spawn(|| remove(guard));
        let inside = repeat(Duration::MAX, || removal.is_finished(), || writer.commit())?;
        removal.join().map_err(|_| "the removal panicked")??;
        Ok(inside)
    })?;
    expect("entries", guard.status()?.quarantine.entries, 0)?;
    outside.extend(repeat(window, || false, || writer.commit())?);
    Ok([outside, inside])
}

fn expire(guard: &Guard) -> Result<()> {
    guard.reload("[quarantine]\nkeep_routine = '1s'\n")?;
    run::wait_until(|| {
        // Seldom, since starting a program disturbs the writer too.
        thread::sleep(Duration::from_millis(500));
        Ok(guard.status()?.quarantine.entries == 0)
    })
}

fn purge(guard: &Guard) -> Result<()> {
    run::output(guard.command("purge").arg("--all")).map(drop)
}
