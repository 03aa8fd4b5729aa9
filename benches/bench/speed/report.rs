//! The tables of the speed section.

use super::Series;
use super::target::Layer;
use super::work::Work;
use crate::figures::{count, median, ratios, row, spread, table, time};
use crate::mounts::{BINDFS, MERGERFS};

/// Rarer requests, such as the opens at the start of a turn, are counted but not named.
const NAMED_FROM: f64 = 0.02;

/// For each workload, a series for each layer. The first layer is the bare directory.
type Results = [(Work, Vec<Series>)];

pub fn print(layers: &[Layer], results: &Results) {
    println!("\n## Speed\n\nThe peers run as `mergerfs {MERGERFS}` and `bindfs {BINDFS}`.");
    throughput(layers, results);
    latency(layers, results);
    if results.iter().any(|(work, _)| work.is_own_loop()) {
        cpu(layers, results);
    }
    if layers.iter().any(|layer| layer.shows_requests()) {
        requests(layers, results);
    }
}

fn throughput(layers: &[Layer], results: &Results) {
    let walguard = layers.iter().position(|&layer| layer == Layer::Walguard);
    let walguard = walguard.filter(|_| layers.iter().any(|layer| layer.is_peer()));
    let mut columns = vec!["Work", "Rounds", "Stolen", "bare, a second"];
    columns.extend(layers[1..].iter().map(|layer| layer.title()));
    columns.extend(walguard.map(|_| "walguard to the faster peer"));
    let caption = "Throughput as a ratio to the bare directory: the median of interleaved rounds, with its quartiles. \
                   \"Stolen\" is the share of the CPU time wanted in those rounds that the host withheld.";
    table(caption, &columns);
    for (work, all) in results {
        let rates: Vec<Vec<f64>> = all.iter().map(Series::rates).collect();
        let mut cells = vec![
            work.title().into(),
            count(rates[0].len()),
            stolen_share(all),
            count(median(&rates[0]).round() as usize),
        ];
        cells.extend(rates[1..].iter().map(|own| spread(&ratios(own, &rates[0]))));
        let peers = layers.iter().zip(&rates).filter(|(layer, _)| layer.is_peer());
        let faster = peers.map(|(_, rates)| rates).max_by(|a, b| median(a).total_cmp(&median(b)));
        cells.extend(walguard.zip(faster).map(|(own, peer)| spread(&ratios(&rates[own], peer))));
        row(&cells);
    }
}

fn stolen_share(all: &[Series]) -> String {
    let stolen: f64 = all.iter().map(|series| series.stolen).sum();
    let wanted = stolen + all.iter().map(|series| series.cpu).sum::<f64>();
    // A very short run may not see the clock tick.
    format!("{:.0}%", 100.0 * stolen / wanted.max(f64::EPSILON))
}

fn latency(layers: &[Layer], results: &Results) {
    let caption = "The p99 latency of one operation: the median over the rounds.";
    by_layer(
        caption,
        layers,
        results,
        |_| true,
        |series| time(median(&series.samples.iter().map(|sample| sample.p99).collect::<Vec<_>>())),
    );
}

fn cpu(layers: &[Layer], results: &Results) {
    let loops = results.iter().filter(|(work, _)| work.is_own_loop());
    by_layer(
        "The whole machine's CPU time for one operation.",
        layers,
        loops,
        |_| true,
        |series| time(series.cpu / series.operations()),
    );
}

fn requests(layers: &[Layer], results: &Results) {
    by_layer(
        "FUSE requests for one operation.",
        layers,
        results,
        Layer::shows_requests,
        |series| {
            let operations = series.operations();
            let shares = series.requests.iter().map(|(kind, &all)| (kind, all as f64 / operations));
            let total: f64 = shares.clone().map(|(_, share)| share).sum();
            let named: Vec<String> = shares
                .filter(|&(_, share)| share >= NAMED_FROM)
                .map(|(kind, share)| format!("{kind} {share:.2}"))
                .collect();
            match named.is_empty() {
                true => format!("{total:.2}"),
                false => format!("{total:.2} ({})", named.join(", ")),
            }
        },
    );
}

/// A table with a row for each workload, and a column for each layer that is `shown`.
fn by_layer<'a>(
    caption: &str,
    layers: &[Layer],
    results: impl IntoIterator<Item = &'a (Work, Vec<Series>)>,
    shown: fn(Layer) -> bool,
    cell: impl Fn(&Series) -> String,
) {
    let indexes = || (0..layers.len()).filter(|&index| shown(layers[index]));
    let mut columns = vec!["Work"];
    columns.extend(indexes().map(|index| layers[index].title()));
    table(caption, &columns);
    for (work, all) in results {
        let mut cells = vec![work.title().to_owned()];
        cells.extend(indexes().map(|index| cell(&all[index])));
        row(&cells);
    }
}

impl Series {
    fn operations(&self) -> f64 {
        self.samples.iter().map(|sample| sample.operations).sum()
    }

    fn rates(&self) -> Vec<f64> {
        self.samples.iter().map(|sample| sample.rate).collect()
    }
}
