//! Work on a whole quarantine at once.

use std::thread;
use std::time::Duration;

use crate::figures::{count, p99, row, table, time};
use crate::guard::{Guard, expect};
use crate::mounts::Mount;
use crate::populate::Tree;
use crate::writer::{RECORD, Writer, fill_segment, repeat};
use crate::{Bench, Result, run};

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
    let caption = format!(
        "The p99 of an 8 KiB overwrite + fdatasync while {} entries of 4 KiB are removed. Removal slows down \
         for a writer, so the writer stops after {window:?}.",
        count(entries)
    );
    table(
        &caption,
        &["During", "p99 before", "p99 during", "Ratio", "Commits", "Removed meanwhile"],
    );
    for (name, remove) in [("expiry", expire as Removal), ("purge", purge)] {
        let Full { guard, .. } = &Full::new(bench, name, entries, &[b'e'; 4096])?;
        let log = guard.dir.join("log");
        fill_segment(&log, RECORD.len())?;
        let mut writer = Writer::open(&log, 0)?;
        let before = repeat(window, || false, || writer.commit())?;
        let (during, left) = thread::scope(|scope| -> Result<_> {
            let removal = scope.spawn(|| remove(guard));
            let during = repeat(window, || removal.is_finished(), || writer.commit())?;
            let left = guard.status()?.quarantine.entries;
            removal.join().map_err(|_| "the removal panicked")??;
            Ok((during, left))
        })?;
        expect("entries", guard.status()?.quarantine.entries, 0)?;
        row(&[
            name.into(),
            time(p99(&before)),
            time(p99(&during)),
            format!("{:.2}", p99(&during) / p99(&before)),
            count(during.len()),
            count(entries - left),
        ]);
    }
    Ok(())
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
