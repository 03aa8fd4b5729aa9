//! The time of one verdict: how much leases and rules add to the worker's own time for a delete.
//!
//! No lease is live on the deleted files and nothing is kept, so every case makes the same unlink.

use std::fs;

use jiff::Timestamp;
use serde_json::json;

use crate::figures::{count, median, quantile, row, shuffled, table, time};
use crate::guard::{Guard, expect};
use crate::populate::time_deletes;
use crate::{Bench, Result, parse_count};

const ROUNDS: usize = 25;
const DELETES_PER_ROUND: usize = 500;

#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
    /// How many leases are taken
    #[arg(long, default_value_t = 10_000)]
    leases: usize,
    /// How many rules the policy has
    #[arg(long, default_value_t = 200, value_parser = parse_count)]
    rules: usize,
}

struct Case {
    leases: usize,
    rules: usize,
    /// How many of the rules cover the deleted files, and so have their condition checked.
    covering: usize,
    /// Whether each of those has a `covers` of its own, so that no match can be shared.
    distinct: bool,
}

pub fn measure(bench: &Bench, &Options { leases, rules }: &Options) -> Result<()> {
    let case = |leases, rules, covering| Case { leases, rules, covering, distinct: false };
    let cases = [
        case(0, 0, 0),
        case(leases, 0, 0),
        case(0, rules, 1),
        case(leases, rules, 1),
        case(leases, rules, rules),
        Case { distinct: true, ..case(leases, rules, rules) },
    ];
    let guards = cases.iter().enumerate().map(|(index, case)| case.mount(bench, index));
    let guards = guards.collect::<Result<Vec<_>>>()?;
    let mut means = vec![Vec::new(); cases.len()];
    for round in 0..bench.rounds(ROUNDS) {
        for index in shuffled(cases.len(), round) {
            means[index].push(mean_delete(&guards[index])?);
        }
    }
    let caption = format!(
        "## One verdict\n\nThe worker's mean time for a delete that keeps nothing, and its rise over the \
         first row: medians of {} interleaved rounds of {DELETES_PER_ROUND} deletes.",
        bench.rounds(ROUNDS)
    );
    table(
        &caption,
        &["Taken leases", "Rules", "That cover the file", "Delete", "Rise", "Quartiles"],
    );
    for (case, own) in cases.iter().zip(&means) {
        let rises: Vec<f64> = own.iter().zip(&means[0]).map(|(own, plain)| own - plain).collect();
        row(&[
            count(case.leases),
            count(case.rules),
            count(case.covering) + if case.distinct { ", each by its own pattern" } else { "" },
            time(median(own)),
            time(median(&rises)),
            format!("{} to {}", time(quantile(&rises, 0.25)), time(quantile(&rises, 0.75))),
        ]);
    }
    Ok(())
}

impl Case {
    fn mount(&self, bench: &Bench, index: usize) -> Result<Guard> {
        let dir = Guard::prepare(bench, bench.dir(&format!("verdict-{index}"))?)?;
        let leases: String = (0..self.leases).map(stored_lease).collect();
        fs::write(dir.join(".quarantine/leases.jsonl"), leases)?;
        let rules: String = (0..self.rules).map(|number| self.rule(number)).collect();
        let policy = format!("profile = 'none'\n[quarantine]\nkeep_routine = '0s'\n{rules}");
        let guard = Guard::mount(bench, &dir, &policy, &[])?;
        let status = guard.status()?;
        expect("leases", status.leases.taken, self.leases)?;
        expect("rules", status.rules, self.rules)?;
        Ok(guard)
    }

    /// Its condition is answered from memory, so no evidence is read.
    fn rule(&self, number: usize) -> String {
        let covers = match number % 2 {
            _ if self.distinct => format!("wal/<segment{number}>"),
            _ if number < self.covering => "wal/<segment>".to_owned(),
            0 => format!("shard-{number}/<segment>"),
            _ => format!("**/<segment>.part-{number}"),
        };
        format!("[[lease]]\nname = 'rule-{number}'\ncovers = '{covers}'\nafter_crash = true\n")
    }
}

/// A line of the lease file. Taking each lease by command would cost an fsync.
fn stored_lease(number: usize) -> String {
    let glob = match number % 3 {
        0 => format!("wal/backup-{number}-*"),
        1 => format!("**/*.hold-{number}"),
        _ => format!("tenant-{number}/**"),
    };
    let lease = json!({
        "id": format!("{number:016x}"), "glob": glob, "kind": "archive", "holder": "bench",
        "quiet": false, "taken": Timestamp::now(), "expires": "2999-01-01T00:00:00Z",
        "processes": [], "moves": [], "allow": null,
    });
    format!("{}\n", json!({ "put": lease }))
}

fn mean_delete(guard: &Guard) -> Result<f64> {
    let before = guard.status()?.delete_latency;
    time_deletes(&guard.dir.join("wal"), DELETES_PER_ROUND)?;
    let after = guard.status()?;
    expect("entries", after.quarantine.entries, 0)?;
    let after = after.delete_latency;
    Ok((after.sum_seconds - before.sum_seconds) / (after.count - before.count) as f64)
}
