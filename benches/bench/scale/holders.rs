//! A delete of a file that another process has open, by how many files that process has open.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use crate::figures::{count, median, row, table, time};
use crate::guard::{Guard, expect};
use crate::mounts::Mount;
use crate::{Bench, Result, run};

const DELETES: usize = 200;

pub fn measure(bench: &Bench, sizes: &[usize]) -> Result<()> {
    let caption = format!(
        "The caller's time for each of {DELETES} deletes of files that another process has open, \
         spread evenly over its descriptors. The ratio is that of the median to the first size's."
    );
    table(&caption, &["Open for", "Open files", "The first", "Median", "Ratio"]);
    for (purpose, mode) in [("writing", "+<"), ("reading", "<")] {
        let mut smallest = None;
        for &files in sizes {
            let times = time_deletes(bench, purpose, mode, files)?;
            let ratio = median(&times) / *smallest.get_or_insert(median(&times));
            let (first, usual) = (time(times[0]), time(median(&times)));
            row(&[purpose.into(), count(files), first, usual, format!("{ratio:.2}")]);
        }
    }
    Ok(())
}

fn time_deletes(bench: &Bench, purpose: &str, mode: &str, files: usize) -> Result<Vec<f64>> {
    let disk = Mount::disk(bench, &format!("{purpose}-{files}"), 2 * files)?;
    let dir = Guard::prepare(bench, disk.dir.join("guarded"))?;
    (0..files).try_for_each(|number| fs::write(dir.join(number.to_string()), []))?;
    run::flush(&dir)?;
    let descriptors = files + files / 2 + 1000;
    let guard = Guard::mount_with(descriptors, bench, &dir, "", &[])?;
    guard.await_index()?;
    let _holder = Holder::start(&dir, mode, files, descriptors)?;
    let delete = |number: usize| {
        run::go_on()?;
        Ok(run::time(|| fs::remove_file(dir.join(number.to_string())))?)
    };
    let chosen = (0..files).rev().step_by(files.div_ceil(DELETES));
    let times = chosen.map(delete).collect::<Result<Vec<_>>>()?;
    expect("unsafe entries", guard.status()?.quarantine.r#unsafe, times.len())?;
    Ok(times)
}

/// A process that has every file open until this is dropped.
struct Holder(Child);

impl Holder {
    fn start(dir: &Path, mode: &str, files: usize, descriptors: usize) -> Result<Self> {
        let script = r#"my ($dir, $mode, $files) = @ARGV;
            open $held[$_], $mode, "$dir/$_" or die $! for 0..$files - 1; $| = 1; print "\n"; <STDIN>"#;
        let mut command = Command::new("prlimit");
        command.arg(format!("--nofile={descriptors}")).args(["perl", "-e", script]).arg(dir);
        command.arg(mode).arg(files.to_string()).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut holder = Self(command.spawn()?);
        let mut replies = BufReader::new(holder.0.stdout.take().ok_or("the holder has no output")?);
        match replies.read_line(&mut String::new())? {
            0 => Err("the holder could not open its files".into()),
            _ => Ok(holder),
        }
    }
}

impl Drop for Holder {
    /// Waiting closes its input, which ends it.
    fn drop(&mut self) {
        let _ = self.0.wait();
    }
}
