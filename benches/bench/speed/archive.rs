//! pgbench on servers that archive and recycle their WAL, with and without `[reader.postgres] archive`.

use std::fs;

use super::postgres::{Server, Template, give_to_postgres};
use crate::figures::{count, median, ratios, row, shuffled, spread, table};
use crate::guard::Guard;
use crate::{Bench, Result, run};

const VARIANTS: [(&str, bool); 3] = [("without", false), ("without-again", false), ("with", true)];
const SECONDS: u64 = 3;

pub fn measure(bench: &Bench, scale: usize) -> Result<()> {
    let template = Template::new(bench, scale)?;
    let servers = VARIANTS.map(|(name, is_set)| start(bench, &template, name, is_set));
    let servers = servers.into_iter().collect::<Result<Vec<_>>>()?;
    let caption = "\n## The archive\n\npgbench as a ratio to a guard without `archive`: the median of \
                   interleaved rounds, with its quartiles.";
    table(caption, &["Clients", "Rounds", "without, a second", "without again", "with `archive`"]);
    for clients in [1, 8] {
        let mut rates = VARIANTS.map(|_| Vec::new());
        for round in 0..bench.rounds(21) {
            for index in shuffled(servers.len(), round) {
                run::go_on()?;
                run::flush(&bench.scratch)?;
                rates[index].push(servers[index].0.transact(clients, SECONDS)?.rate);
            }
        }
        let mut cells =
            vec![count(clients), count(rates[0].len()), count(median(&rates[0]) as usize)];
        cells.extend(rates[1..].iter().map(|other| spread(&ratios(other, &rates[0]))));
        row(&cells);
    }
    for (_, guard) in &servers {
        if guard.status()?.quarantine.r#unsafe > 0 {
            return Err("a healthy archiver raised an alarm".into());
        }
    }
    Ok(())
}

/// The server comes first, since it must be dropped before its mount.
fn start(bench: &Bench, template: &Template, name: &str, is_set: bool) -> Result<(Server, Guard)> {
    let dir = bench.dir(name)?;
    let [wal, archive] = ["pg_wal", "archive"].map(|name| dir.join(name));
    fs::create_dir(&wal).and_then(|()| fs::create_dir(&archive))?;
    give_to_postgres(&dir)?;
    let (data, archive) = (bench.scratch.join(format!("pg-{name}/data")), archive.display());
    let setting = if is_set { format!("archive = '{archive}'") } else { String::new() };
    let policy = format!(
        "profile = 'postgres'\n[reader.postgres]\ndata_dir = '{}'\n{setting}",
        data.display()
    );
    let guard = Guard::mount(bench, &wal, &policy, &[])?;
    // So small that most turns have a checkpoint, which recycles segments.
    let settings = format!(
        "archive_mode = on\narchive_command = 'cp %p {archive}/%f'\nmin_wal_size = 32MB\nmax_wal_size = 32MB\n"
    );
    Ok((template.start(bench, name, &dir, &settings)?, guard))
}
