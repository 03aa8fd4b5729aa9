use std::path::PathBuf;
use std::process::ExitCode;

use rustc_hash::FxHashMap;

use super::output::{self, BAD, Output, STRONG};
use super::select::Select;
use crate::admin::{Command, EntryView};
use crate::daemon::client::Target;
use crate::error::Result;
use crate::policy::Verdict;
use crate::text::{self, escaped};

/// Show what is in quarantine, by incident
#[derive(clap::Args)]
#[command(after_help = "Examples:
  walguard list /srv/wal --unsafe
  walguard list /srv/wal '**/*.log' --since 2h")]
pub struct Args {
    /// The guarded directory, mounted or not
    dir: PathBuf,
    #[command(flatten)]
    select: Select,
}

impl Args {
    pub fn run(self, out: &mut Output) -> Result<ExitCode> {
        let target = Target::new(&self.dir)?;
        let entries: Vec<EntryView> =
            target.collect(Command::List(self.select.selection(&target)?))?;
        out.show(&entries, |out, entries| {
            print(out, entries);
            let (count, size) = (
                output::entries(entries.len() as u64),
                text::size(entries.iter().map(|entry| entry.size).sum()),
            );
            out.line(format_args!("{count} ({size})"));
        })
    }
}

/// A block for each incident, in the order of their first entries.
pub fn print(out: &mut Output, entries: &[EntryView]) {
    let (mut order, mut incidents) = (Vec::new(), FxHashMap::<&str, Vec<&EntryView>>::default());
    for entry in entries {
        let group = incidents.entry(&entry.incident).or_default();
        order.extend(group.is_empty().then_some(entry));
        group.push(entry);
    }
    for first in order {
        let group = &incidents[first.incident.as_str()];
        let style =
            if group.iter().any(|entry| entry.verdict == Verdict::Unsafe) { BAD } else { STRONG };
        out.line(format_args!(
            "incident {}, {}",
            out.paint(style, &first.incident),
            output::ago(first.time)
        ));
        out.line(format_args!("by {}{}", output::who(&first.who), output::on(&first.host)));
        out.table(
            2,
            Some(["ID", "VERDICT", "CALL", "SIZE", "LEASES", "PATH"]),
            group.iter().map(|entry| row(entry)),
        );
        out.line("");
    }
}

fn row(entry: &EntryView) -> [String; 6] {
    let leases = if entry.leases.is_empty() {
        "-".to_owned()
    } else {
        escaped(&entry.leases.join(",")).to_string()
    };
    let (size, slash) =
        if entry.is_dir() { ("-".to_owned(), "/") } else { (text::size(entry.size), "") };
    [
        entry.id.clone(),
        match entry {
            EntryView { held: true, .. } => "held".into(),
            EntryView { settled: true, .. } => "settled".into(),
            _ => entry.verdict.to_string(),
        },
        entry.op.to_string(),
        size,
        leases,
        format!("{}{slash}", escaped(entry.exact_path())),
    ]
}
