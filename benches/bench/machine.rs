//! The command and the hardware that the figures belong to.

use std::fs;
use std::process::Command;

use crate::{Bench, Result, run};

const TICKS_PER_SECOND: f64 = 100.0;

/// Seconds since boot, of all cores together.
pub struct Cpu {
    pub working: f64,
    /// Ready to work, while the host of this virtual machine ran something else.
    pub stolen: f64,
}

pub fn cpu() -> Result<Cpu> {
    let stat = fs::read_to_string("/proc/stat")?;
    let ticks = stat.split_whitespace().skip(1).map_while(|word| word.parse::<f64>().ok());
    let seconds: Vec<f64> = ticks.map(|ticks| ticks / TICKS_PER_SECOND).collect();
    let [user, nice, system, _idle, _waiting, interrupts, soft_interrupts, stolen, ..] =
        seconds[..]
    else {
        return Err("/proc/stat does not start with the processors' times".into());
    };
    Ok(Cpu { working: user + nice + system + interrupts + soft_interrupts, stolen })
}

pub fn describe(bench: &Bench) -> Result<()> {
    let processors = fs::read_to_string("/proc/cpuinfo")?;
    let model = processors.lines().find_map(|line| line.strip_prefix("model name\t: "));
    let memory_kib = run::number_after(&fs::read_to_string("/proc/meminfo")?, "MemTotal:")?;
    let filesystem =
        run::output(Command::new("findmnt").args(["-no", "FSTYPE", "-T"]).arg(&bench.scratch))?;
    let command: Vec<String> = std::iter::once("scripts/bench".to_owned())
        .chain(std::env::args().skip(1).filter(|word| word != "--bench"))
        .collect();
    println!(
        "`{}`: {} on {} cores ({}), {:.0} GiB, Linux {}, {}.",
        command.join(" "),
        run::output(Command::new(&bench.walguard).arg("--version"))?.trim(),
        std::thread::available_parallelism()?,
        model.unwrap_or(std::env::consts::ARCH),
        memory_kib / f64::from(1 << 20),
        fs::read_to_string("/proc/sys/kernel/osrelease")?.trim(),
        filesystem.trim(),
    );
    Ok(())
}
