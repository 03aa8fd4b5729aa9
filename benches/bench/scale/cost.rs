//! Work whose cost could grow faster than the work does, at one size and at ten times that size.

use std::fs::{self, File};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::process::Command;

use bytesize::ByteSize;
use rustix::fs::{Mode, OFlags, mkdirat, openat};

use crate::figures::{count, median, row, table, time};
use crate::guard::{Guard, expect};
use crate::mounts::Mount;
use crate::populate::{Tree, segment};
use crate::{Bench, Result, run};

const FACTOR: usize = 10;
const TRUNCATES: usize = 21;
/// Far more than any of this should take, so that a wasteful quarantine is measured, not full.
const DISK_FILES: usize = 1_000_000;

enum Unit {
    Seconds,
    Inodes,
    Bytes,
}

/// What was measured, with its unit and its value.
type Figure = (&'static str, Unit, f64);
/// Does work of some size in an empty directory.
type Work = fn(&Bench, &Path, usize) -> Result<Vec<Figure>>;

pub fn measure(bench: &Bench, base: usize) -> Result<()> {
    let (files, deletes) = (base * 25, (base * 3).div_ceil(4));
    let works: [(&str, usize, Work); 7] = [
        ("`rm -rf` of a chain of N directories", base, remove_chain),
        ("`rm -rf` of a comb of N levels", base, remove_comb),
        ("N renames of one leased directory", base, rename_one),
        ("One rename each of N leased directories", base, rename_each),
        ("Truncate among N files, linked through the mount", files, truncate_new_links),
        ("Truncate among N files, linked before the mount", files, truncate_old_links),
        ("N deletes of empty files, each by its own process", deletes, delete_singly),
    ];
    let caption = format!(
        "Each is measured once, on a new disk. A comb is a chain with a file and an empty directory at each \
         level. Truncates shorten {TRUNCATES} files that have two links, while another name is leased. A ratio \
         of {FACTOR} is linear for a total, and 1 is flat for one truncate."
    );
    let larger = format!("At {FACTOR} N");
    table(&caption, &["Work", "N", "Figure", "At N", &larger, "Ratio"]);
    for (index, (name, size, work)) in works.into_iter().enumerate() {
        let at = |size: usize| {
            let disk = Mount::disk(bench, &format!("cost-{index}-{size}"), DISK_FILES + size)?;
            work(bench, &Guard::prepare(bench, disk.dir.join("guarded"))?, size)
        };
        for ((what, unit, small), (.., large)) in at(size)?.into_iter().zip(at(size * FACTOR)?) {
            let ratio = if small > 0.0 { format!("{:.1}", large / small) } else { "–".into() };
            row(&[
                name.into(),
                count(size),
                what.into(),
                unit.show(small),
                unit.show(large),
                ratio,
            ]);
        }
    }
    Ok(())
}

impl Unit {
    fn show(&self, value: f64) -> String {
        match self {
            Self::Seconds => time(value),
            Self::Inodes => count(value as usize),
            Self::Bytes => ByteSize(value as u64).to_string(),
        }
    }
}

fn remove_chain(bench: &Bench, dir: &Path, levels: usize) -> Result<Vec<Figure>> {
    nest(dir, "d", levels, |_| Ok(()))?;
    remove_nest(bench, dir, levels)
}

fn remove_comb(bench: &Bench, dir: &Path, levels: usize) -> Result<Vec<Figure>> {
    nest(dir, "d", levels, |level| {
        openat(level, "file", OFlags::CREATE | OFlags::WRONLY, Mode::from(0o644))?;
        mkdirat(level, "empty", Mode::from(0o755))
    })?;
    remove_nest(bench, dir, 3 * levels)
}

/// Makes `NAME/NAME/…` from descriptors, since its path outgrows `PATH_MAX`.
pub(super) fn nest(
    dir: &Path,
    name: &str,
    levels: usize,
    fill: impl Fn(&OwnedFd) -> rustix::io::Result<()>,
) -> Result<()> {
    let mut level = OwnedFd::from(File::open(dir)?);
    for _ in 0..levels {
        run::go_on()?;
        mkdirat(&level, name, Mode::from(0o755))?;
        level = openat(&level, name, OFlags::DIRECTORY, Mode::empty())?;
        fill(&level)?;
    }
    Ok(())
}

fn remove_nest(bench: &Bench, dir: &Path, entries: usize) -> Result<Vec<Figure>> {
    let guard = mount(bench, dir)?;
    let seconds = run::time(|| run::output(Command::new("rm").arg("-rf").arg(dir.join("d"))))?;
    expect("entries", guard.status()?.quarantine.entries, entries)?;
    Ok(vec![
        ("Time", Unit::Seconds, seconds),
        ("Inodes in quarantine", Unit::Inodes, disk_use(guard, "--inodes")?),
    ])
}

fn rename_one(bench: &Bench, dir: &Path, renames: usize) -> Result<Vec<Figure>> {
    make_log_in(&dir.join("d0"))?;
    let steps = (0..renames).map(|number| [format!("d{number}"), format!("d{}", number + 1)]);
    rename_under_lease(bench, dir, "d0/*", &steps.collect::<Vec<_>>())
}

fn rename_each(bench: &Bench, dir: &Path, renames: usize) -> Result<Vec<Figure>> {
    let steps: Vec<_> =
        (0..renames).map(|number| [format!("d{number}"), format!("e{number}")]).collect();
    steps.iter().try_for_each(|[from, _]| make_log_in(&dir.join(from)))?;
    rename_under_lease(bench, dir, "d*/*", &steps)
}

fn make_log_in(dir: &Path) -> Result<()> {
    Ok(fs::create_dir(dir).and_then(|()| fs::write(dir.join("log"), "commit"))?)
}

fn rename_under_lease(
    bench: &Bench,
    dir: &Path,
    glob: &str,
    steps: &[[String; 2]],
) -> Result<Vec<Figure>> {
    let guard = mount(bench, dir)?;
    take_lease(&guard, glob)?;
    let rename = |[from, to]: &[String; 2]| -> Result<()> {
        run::go_on()?;
        Ok(fs::rename(dir.join(from), dir.join(to))?)
    };
    let seconds = run::time(|| steps.iter().try_for_each(rename))?;
    // A lease that did not follow would be cheap.
    let [_, last] = steps.last().ok_or("nothing was renamed")?;
    fs::remove_file(dir.join(last).join("log"))?;
    expect("unsafe entries", guard.status()?.quarantine.r#unsafe, 1)?;
    drop(guard);
    let bytes = fs::metadata(dir.join(".quarantine/leases.jsonl"))?.len();
    Ok(vec![("Time", Unit::Seconds, seconds), ("`leases.jsonl`", Unit::Bytes, bytes as f64)])
}

fn truncate_new_links(bench: &Bench, dir: &Path, files: usize) -> Result<Vec<Figure>> {
    Tree::new(bench, dir.into(), files, &[])?;
    let guard = mount(bench, dir)?;
    make_links(dir)?;
    Ok(vec![("Median", Unit::Seconds, median(&time_truncates(&guard)?))])
}

fn truncate_old_links(bench: &Bench, dir: &Path, files: usize) -> Result<Vec<Figure>> {
    Tree::new(bench, dir.into(), files, &[])?;
    make_links(dir)?;
    let times = time_truncates(&mount(bench, dir)?)?;
    Ok(vec![
        ("The first", Unit::Seconds, times[0]),
        ("Median of the rest", Unit::Seconds, median(&times[1..])),
    ])
}

fn make_links(dir: &Path) -> Result<()> {
    let (files, links) = (dir.join("files"), dir.join("links"));
    fs::create_dir(&files).and_then(|()| fs::create_dir(&links))?;
    for name in (0..TRUNCATES).map(segment) {
        fs::write(files.join(&name), "commit")?;
        fs::hard_link(files.join(&name), links.join(&name))?;
    }
    Ok(())
}

fn time_truncates(guard: &Guard) -> Result<Vec<f64>> {
    take_lease(guard, "elsewhere")?;
    let truncate = |name| {
        run::go_on()?;
        let file = File::options().write(true).open(guard.dir.join("files").join(name))?;
        // Not to nothing, which would add the time of a copy for a file from before the mount.
        Ok(run::time(|| file.set_len(1))?)
    };
    (0..TRUNCATES).map(segment).map(truncate).collect()
}

fn delete_singly(bench: &Bench, dir: &Path, files: usize) -> Result<Vec<Figure>> {
    let paths: Vec<_> = (0..files).map(|number| dir.join(segment(number))).collect();
    paths.iter().try_for_each(|path| fs::write(path, []))?;
    let guard = mount(bench, dir)?;
    for path in &paths {
        run::go_on()?;
        run::output(Command::new("rm").arg(path))?;
    }
    let quarantine = guard.status()?.quarantine;
    expect("entries", quarantine.entries, files)?;
    Ok(vec![
        ("Disk use, by `du`", Unit::Bytes, disk_use(guard, "--block-size=1")?),
        ("`quarantine.allocated`", Unit::Bytes, quarantine.allocated as f64),
    ])
}

/// Returns once neither the setup nor the start has work left that a measurement would pay for.
pub(super) fn mount(bench: &Bench, dir: &Path) -> Result<Guard> {
    run::flush(dir)?;
    let guard = Guard::mount(bench, dir, "", &[])?;
    guard.await_index().map(|_| guard)
}

fn take_lease(guard: &Guard, glob: &str) -> Result<()> {
    run::output(guard.command("lease take").args([glob, "--kind", "archive", "--ttl", "1d"]))?;
    expect("leases", guard.status()?.leases.taken, 1)
}

/// Unmounts, and has `du` measure both tiers on the bare directory.
fn disk_use(guard: Guard, unit: &str) -> Result<f64> {
    let tiers = ["routine", "unsafe"].map(|tier| guard.dir.join(".quarantine").join(tier));
    drop(guard);
    let report = run::output(Command::new("du").args(["--summarize", unit]).args(tiers))?;
    report.lines().map(|line| run::number_after(line, "")).sum()
}
