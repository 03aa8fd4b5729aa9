//! How long a writer waits while the worker is replaced.

use std::fs;
use std::path::Path;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

use crate::figures::{count, median, quantile, row, table, time};
use crate::guard::{Guard, expect};
use crate::populate::{Tree, segment};
use crate::writer::{RECORD, Writer, fill_segment};
use crate::{Bench, Result, parse_count, run};

const COMMITS_PER_DELETE: usize = 8;
/// How long the writer is watched after a new worker has read the quarantine.
const AFTERMATH: Duration = Duration::from_millis(150);

#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
    /// How many kills, and how many upgrades
    #[arg(long, default_value_t = 20, value_parser = parse_count)]
    events: usize,
    /// The entries in quarantine at the start
    #[arg(long, value_delimiter = ',', default_value = "0,100000")]
    entries: Vec<usize>,
}

type Event = fn(&Guard) -> Result<()>;

const EVENTS: [(&str, Event); 3] =
    [("nothing", |_| Ok(())), ("`kill -9` of the worker", kill), ("`walguard upgrade`", upgrade)];

pub fn measure(bench: &Bench, options: &Options) -> Result<()> {
    let caption = format!(
        "## Pauses\n\nThe longest gap between two calls of a writer around each of {} events. It commits \
         8 KiB with fdatasync, and creates and deletes a file after every {COMMITS_PER_DELETE} commits.",
        options.events
    );
    table(&caption, &["Entries at the start", "Event", "Median", "Longest"]);
    for (index, &entries) in options.entries.iter().enumerate() {
        let mut tree = Tree::new(bench, bench.dir(&format!("pause-{index}"))?, entries, &[])?;
        tree.quarantine("routine")?;
        let guard = Guard::mount(bench, &tree.dir, "", &[])?;
        expect("entries", guard.await_index()?, entries)?;
        thread::scope(|scope| {
            let (report, gaps) = mpsc::channel();
            let writer = scope.spawn(|| write(&guard.dir, report));
            let disturbed = disturb(&guard, gaps, entries, options.events);
            writer.join().map_err(|_| "the writer panicked")?.and(disturbed)
        })?;
    }
    Ok(())
}

/// Reports the seconds from each call's return to the next one's, until nobody listens.
fn write(dir: &Path, report: Sender<f64>) -> Result<()> {
    let log = dir.join("log");
    fill_segment(&log, RECORD.len())?;
    let (mut writer, mut last) = (Writer::open(&log, 0)?, Instant::now());
    for step in 0.. {
        let passing = dir.join(segment(step / (COMMITS_PER_DELETE + 2)));
        match step % (COMMITS_PER_DELETE + 2) {
            0 => fs::write(passing, [])?,
            1 => fs::remove_file(passing)?,
            _ => writer.commit()?,
        }
        let now = Instant::now();
        if report.send((now - std::mem::replace(&mut last, now)).as_secs_f64()).is_err() {
            break;
        }
    }
    Ok(())
}

fn disturb(guard: &Guard, gaps: Receiver<f64>, entries: usize, events: usize) -> Result<()> {
    gaps.recv()?;
    for (name, event) in EVENTS {
        let mut pauses = Vec::new();
        for _ in 0..events {
            run::go_on()?;
            event(guard)?;
            guard.await_index()?;
            thread::sleep(AFTERMATH);
            let longest = gaps.try_iter().fold(0.0, f64::max);
            // A call that is still waiting counts too.
            pauses.push(longest.max(gaps.recv()?));
        }
        row(&[count(entries), name.into(), time(median(&pauses)), time(quantile(&pauses, 1.0))]);
    }
    Ok(())
}

fn kill(guard: &Guard) -> Result<()> {
    let worker = guard.status()?.worker_pid;
    kill_process(Pid::from_raw(worker).ok_or("there is no worker")?, Signal::KILL)?;
    run::wait_until(|| Ok(guard.status()?.worker_pid != worker))
}

fn upgrade(guard: &Guard) -> Result<()> {
    run::output(&mut guard.command("upgrade")).map(drop)
}
