//! `rm -rf` of a deep tree: its time, and what it adds to the worker's memory and to the journal.

use std::fs;
use std::process::Command;

use bytesize::ByteSize;
use rustix::fs::{Mode, OFlags, openat};

use super::cost::{mount, nest};
use crate::figures::{count, row, table, time};
use crate::guard::{Guard, expect};
use crate::mounts::Mount;
use crate::{Bench, Result, run};

const DISK_FILES: usize = 1_000_000;

pub fn measure(bench: &Bench, depths: &[usize]) -> Result<()> {
    let caption = "`rm -rf` of a chain of directories with a file in each, once on a new disk. \
                   Memory is the rise of the worker's peak.";
    table(caption, &["Bytes in a name", "Levels", "Time", "For each level", "Memory", "Journal"]);
    for name in [10, 250].map(|length| "d".repeat(length)) {
        for &levels in depths {
            let disk = Mount::disk(bench, &format!("deep-{}-{levels}", name.len()), DISK_FILES)?;
            let dir = Guard::prepare(bench, disk.dir.join("guarded"))?;
            nest(&dir, &name, levels, |level| {
                openat(level, "file", OFlags::CREATE | OFlags::WRONLY, Mode::from(0o644)).map(drop)
            })?;
            let guard = mount(bench, &dir)?;
            let before = peak_memory(&guard)?;
            let mut remove = Command::new("rm");
            let seconds = run::time(|| run::output(remove.arg("-rf").arg(dir.join(&name))))?;
            expect("entries", guard.status()?.quarantine.entries, 2 * levels)?;
            let memory = peak_memory(&guard)? - before;
            drop(guard);
            let files = fs::read_dir(dir.join(".quarantine/journal"))?;
            let journal = files.map(|file| Ok(file?.metadata()?.len())).sum::<Result<u64>>()?;
            row(&[
                name.len().to_string(),
                count(levels),
                time(seconds),
                time(seconds / levels as f64),
                ByteSize(memory as u64).to_string(),
                ByteSize(journal).to_string(),
            ]);
        }
    }
    Ok(())
}

fn peak_memory(guard: &Guard) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{}/status", guard.status()?.worker_pid))?;
    Ok(1024.0 * run::number_after(&status, "VmHWM:")?)
}
