//! A [`Status`] in Prometheus's text format. The names are public, and no label holds a path.

use std::collections::BTreeMap;
use std::fmt::{Display, Write};

use crate::daemon::Status;
use crate::fuse::Latency;
use crate::guard::commands::State;
use crate::policy::{Mode, Policy, Verdict};

pub fn render(status: &Status, policy: &Policy) -> String {
    let mut page = Page::default();
    guard(&mut page, status);
    verdicts(&mut page, &status.state, policy);
    quarantine(&mut page, &status.state);
    leases(&mut page, &status.state);
    requests(&mut page, status);
    page.text
}

fn guard(page: &mut Page, status: &Status) {
    let (state, mode) = (&status.state, status.state.mode.to_string());
    let about = [("version", &*status.version), ("profile", &state.profile), ("mode", &mode)];
    page.family("info", "gauge", "The worker's version and the policy in force.");
    page.sample("", &about, 1);
    page.gauge("passthrough", "1 if the kernel serves reads and writes.", status.passthrough);
    page.gauge("resumable", "1 if the mount would survive its worker's death.", status.resumable);
    page.gauge("supervised", "1 while the supervisor lives.", status.supervisor_pid.is_some());
    page.counter("worker_restarts_total", "Workers that died and were replaced.", status.restarts);
    page.counter("upgrades_total", "Workers replaced by an upgrade.", status.upgrades);
    page.gauge("open_files", "Files that are open through the mount.", status.open_files as u64);
}

fn verdicts(page: &mut Page, state: &State, policy: &Policy) {
    let mut counts = BTreeMap::new();
    // A series that began at 1 would hide the first alarm from `increase()`.
    for rule in policy.rules.iter().map(|rule| rule.name.as_str()).chain(["(taken)"]) {
        for verdict in [Verdict::Unsafe, Verdict::Denied] {
            counts.insert((verdict, rule, policy.mode == Mode::Observe), 0);
        }
    }
    for each in &state.verdicts {
        counts.insert((each.verdict, &each.rule, each.observed), each.count);
    }
    page.family("verdicts_total", "counter", "Destroying calls, once for each covering rule.");
    for ((verdict, rule, observed), count) in counts {
        let mode = if observed { "observe" } else { "enforce" };
        let labels = [("verdict", &*verdict.to_string()), ("rule", rule), ("mode", mode)];
        page.sample("", &labels, count);
    }
    page.counter("healed_total", "Entries put back on lookup.", state.healed);
    page.counter("copies_total", "Entries that were saved by a copy.", state.copies);
}

fn quarantine(page: &mut Page, state: &State) {
    let (all, totals) = (&state.quarantine, state.quarantine.totals);
    page.gauge("unsafe_entries", "Entries deleted while still needed.", totals.r#unsafe);
    page.gauge("unsafe_bytes", "Size of the unsafe entries.", totals.unsafe_bytes);
    page.gauge("quarantine_entries", "Entries of every verdict.", totals.entries);
    page.gauge("quarantine_bytes", "Disk space that the entries take.", totals.allocated);
    page.gauge("quarantine_max_bytes", "The policy's max_size.", all.max_size);
    page.gauge("quarantine_headroom_bytes", "What still fits before eviction.", all.headroom);
    page.gauge("quarantine_indexing", "1 while a new worker is still counting.", all.indexing);
    page.gauge("disk_free_bytes", "Space available to ordinary users.", all.free);
    page.gauge("disk_min_free_bytes", "The policy's min_free.", all.min_free);
    page.counter("expirations_total", "Entries dropped at the end of their time.", all.expired);
    page.counter("evictions_total", "Entries dropped early, to make room.", all.evicted);
}

fn leases(page: &mut Page, State { leases, allow, .. }: &State) {
    page.gauge("leases", "Taken leases.", leases.taken as u64);
    page.gauge("oldest_lease_age_seconds", "Age of the oldest taken lease.", leases.oldest_seconds);
    page.gauge("rules_resting", "1 during a meant wipe.", allow.is_some());
}

fn requests(page: &mut Page, status: &Status) {
    page.family("requests_total", "counter", "Requests from the kernel.");
    for (kind, count) in &status.requests {
        page.sample("", &[("op", kind)], count);
    }
    page.histogram("fsync_seconds", "Time to serve an fsync.", &status.fsync_latency);
    page.histogram("delete_seconds", "Time to serve an unlink or rmdir.", &status.delete_latency);
}

#[derive(Default)]
struct Page {
    text: String,
    /// The family that samples are being added to.
    name: String,
}

impl Page {
    fn family(&mut self, name: &str, kind: &str, help: &str) {
        self.name = format!("walguard_{name}");
        let _ = writeln!(self.text, "# HELP {0} {help}\n# TYPE {0} {kind}", self.name);
    }

    fn sample(&mut self, suffix: &str, labels: &[(&str, &str)], value: impl Display) {
        let escape =
            |text: &str| text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
        let pairs: Vec<_> =
            labels.iter().map(|(key, text)| format!("{key}=\"{}\"", escape(text))).collect();
        let labels =
            if pairs.is_empty() { String::new() } else { format!("{{{}}}", pairs.join(",")) };
        let _ = writeln!(self.text, "{}{suffix}{labels} {value}", self.name);
    }

    fn gauge(&mut self, name: &str, help: &str, value: impl Into<u64>) {
        self.family(name, "gauge", help);
        self.sample("", &[], value.into());
    }

    fn counter(&mut self, name: &str, help: &str, value: u64) {
        self.family(name, "counter", help);
        self.sample("", &[], value);
    }

    fn histogram(&mut self, name: &str, help: &str, latency: &Latency) {
        self.family(name, "histogram", help);
        let mut so_far = 0;
        for (bound, count) in &latency.buckets {
            so_far += count;
            self.sample("_bucket", &[("le", &bound.to_string())], so_far);
        }
        self.sample("_bucket", &[("le", "+Inf")], latency.count);
        self.sample("_sum", &[], latency.sum_seconds);
        self.sample("_count", &[], latency.count);
    }
}
