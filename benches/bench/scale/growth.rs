//! What grows with the number of files that the worker knows, or of entries in quarantine.

use std::fs;
use std::thread::sleep;
use std::time::{Duration, Instant};

use super::SMALL;
use crate::figures::{count, median, ratios, row, shuffled, spread, table, time};
use crate::guard::{Guard, expect};
use crate::mounts::Mount;
use crate::populate::{Tree, time_deletes};
use crate::{Bench, Result, run};

const ROUNDS: usize = 15;
const DELETES_PER_ROUND: usize = 100;
/// Lets the worker finish the chores that follow a start.
const SETTLE: Duration = Duration::from_millis(600);
const IDLE: Duration = Duration::from_secs(2);

pub fn measure(bench: &Bench, sizes: &[usize]) -> Result<()> {
    let caption = format!(
        "Files are looked up first, so that the worker knows them. Deletes alternate with those in a mount \
         that has {}; the ratio is the median of {} rounds, with its quartiles. \"Indexed\" is the time from \
         the start of the mount until it has read the quarantine. Memory is the worker's, with its peak.",
        count(SMALL),
        bench.rounds(ROUNDS)
    );
    let ratio = format!("To {}", count(SMALL));
    let columns = [
        "With", "Delete", &ratio, "Memory", "Idle CPU", "`mount`", "Indexed", "`status`", "`check`",
    ];
    table(&caption, &columns);
    for (index, &size) in sizes.iter().enumerate() {
        let disk = Mount::disk(bench, &format!("growth-{index}"), size)?;
        let mut large = Tree::new(bench, disk.dir.join("large"), size, &[])?;
        for tier in [None, Some("routine"), Some("unsafe")] {
            let name = format!("small-{}", tier.unwrap_or("files"));
            let mut small = Tree::new(bench, disk.dir.join(name), SMALL, &[])?;
            if let Some(tier) = tier {
                large.quarantine(tier)?;
                small.quarantine(tier)?;
            }
            run::flush(&disk.dir)?;
            compare(bench, &large, &small, tier)?;
        }
    }
    Ok(())
}

fn compare(bench: &Bench, large: &Tree, small: &Tree, tier: Option<&str>) -> Result<()> {
    let started = Instant::now();
    let guard = Guard::mount(bench, &large.dir, "", &[])?;
    fs::read_dir(&guard.dir)?.next().transpose()?;
    let mounted = started.elapsed();
    let entries = guard.await_index()?;
    let indexed = started.elapsed();
    let reference = Guard::mount(bench, &small.dir, "", &[])?;
    reference.await_index()?;
    if tier.is_some() {
        expect("entries", entries, large.files)?;
    } else {
        let look_up = |tree: &Tree| tree.for_each_file(|path| fs::metadata(path).map(drop));
        look_up(large).and(look_up(small))?;
    }

    let worker = guard.status()?.worker_pid;
    let idle = idle_share(worker)?;
    let status = command_time(bench, &guard, "status", 0)?;
    let check = command_time(bench, &guard, "check", (tier == Some("unsafe")).into())?;
    let mut deletes = [Vec::new(), Vec::new()];
    for round in 0..bench.rounds(ROUNDS) {
        for index in shuffled(2, round) {
            let dir = [&guard, &reference][index].dir.join("deleted");
            deletes[index].push(median(&time_deletes(&dir, DELETES_PER_ROUND)?));
        }
    }
    let what = tier.map_or("files".into(), |tier| format!("{tier} entries"));
    row(&[
        format!("{} {what}", count(large.files)),
        time(median(&deletes[0])),
        spread(&ratios(&deletes[0], &deletes[1])),
        memory(worker)?,
        format!("{:.2}%", 100.0 * idle),
        time(mounted.as_secs_f64()),
        time(indexed.as_secs_f64()),
        time(status),
        time(check),
    ]);
    // The next row starts without the entries that this one made.
    run::output(guard.command("purge").args(["--pid", &std::process::id().to_string()])).map(drop)
}

fn command_time(bench: &Bench, guard: &Guard, verb: &str, status: i32) -> Result<f64> {
    let once = |_| run::time(|| run::output_with_status(&mut guard.command(verb), status));
    Ok(median(&(0..bench.rounds(ROUNDS)).map(once).collect::<Result<Vec<_>>>()?))
}

/// The share of one core that a process uses while nothing is asked of it.
fn idle_share(pid: i32) -> Result<f64> {
    sleep(SETTLE);
    let before = cpu_time(pid)?;
    sleep(IDLE);
    Ok(cpu_time(pid)?.saturating_sub(before).div_duration_f64(IDLE))
}

/// From `schedstat`, since `stat` counts only whole ticks.
fn cpu_time(pid: i32) -> Result<Duration> {
    let mut nanoseconds = 0.0;
    for thread in fs::read_dir(format!("/proc/{pid}/task"))? {
        nanoseconds +=
            run::number_after(&fs::read_to_string(thread?.path().join("schedstat"))?, "")?;
    }
    Ok(Duration::from_secs_f64(nanoseconds / 1e9))
}

fn memory(pid: i32) -> Result<String> {
    let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
    let mebibytes = |label| run::number_after(&status, label).map(|kibibytes| kibibytes / 1024.0);
    Ok(format!("{:.0} MiB ({:.0})", mebibytes("VmRSS:")?, mebibytes("VmHWM:")?))
}
