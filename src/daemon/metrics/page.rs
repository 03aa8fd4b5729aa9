//! Each [`Status`] in Prometheus's text format. The names are public, and no label names a file.

use std::collections::BTreeMap;
use std::fmt::{Display, Write};
use std::path::PathBuf;

use crate::admin::State;
use crate::cluster::{ClusterState, HostState};
use crate::daemon::Status;
use crate::fuse::Latency;
use crate::policy::{Mode, Verdict};
use crate::text::readable;

/// A guard's own page.
pub fn render(status: &Status) -> String {
    let mut page = Page::default();
    add(&mut page, Some(status));
    page.families.into_values().collect()
}

/// With each one's directory as a label.
pub fn render_all(guards: &BTreeMap<PathBuf, Option<Status>>) -> String {
    let mut page = Page::default();
    for (dir, status) in guards {
        page.dir = Some(readable(dir));
        add(&mut page, status.as_ref());
    }
    page.families.into_values().collect()
}

fn add(page: &mut Page, status: Option<&Status>) {
    page.gauge("up", "1 if the guard is mounted and answers.", status.is_some());
    let Some(status) = status else { return };
    guard(page, status);
    verdicts(page, &status.state, &status.rule_names);
    quarantine(page, &status.state);
    leases(page, &status.state);
    archive(page, &status.state);
    requests(page, status);
    status.state.cluster.iter().for_each(|state| cluster(page, state));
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
    page.gauge("request_threads", "Threads that serve requests.", status.threads.running as u64);
    let stuck = status.waiting_for_disk as u64;
    page.gauge("waiting_for_disk", "Threads that the disk has not answered for a second.", stuck);
    page.gauge("open_files", "Files that are open through the mount.", status.open_files as u64);
}

fn verdicts(page: &mut Page, state: &State, rules: &[String]) {
    let mut counts = BTreeMap::new();
    // A series that began at 1 would hide the first alarm from `increase()`.
    for rule in rules.iter().map(String::as_str).chain(["(taken)"]) {
        for verdict in [Verdict::Unsafe, Verdict::Denied] {
            counts.insert((verdict, rule, state.mode == Mode::Observe), 0);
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
    let awaiting = state.awaiting_rebuild;
    page.gauge("unsafe_entries", "Entries deleted while still needed.", totals.r#unsafe - awaiting);
    page.gauge("awaiting_rebuild_entries", "Entries whose alarm waits for a rebuild.", awaiting);
    page.gauge(
        "moved_aside",
        "Directories that were moved with needed files.",
        state.moved_aside as u64,
    );
    page.gauge("unsafe_bytes", "Size of the unsafe entries.", totals.unsafe_bytes);
    page.gauge("quarantine_entries", "Entries of every verdict.", totals.entries);
    page.gauge(
        "quarantine_bytes",
        "Disk space that the entries and their folders take.",
        totals.allocated,
    );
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

fn archive(page: &mut Page, State { archive, .. }: &State) {
    let (missing, is_unreadable) = (archive.missing_segments, !archive.unreadable.is_empty());
    page.gauge("archive_missing_segments", "Segments in gaps since the oldest backup.", missing);
    page.gauge("archive_unreadable", "1 if an archive cannot be examined.", is_unreadable);
}

fn cluster(page: &mut Page, state: &ClusterState) {
    page.gauge("cluster_etcd_up", "1 while the guard is connected to etcd.", state.etcd.is_some());
    page.counter(
        "cluster_etcd_requests_total",
        "Requests that this worker has sent to etcd.",
        state.etcd_requests,
    );
    page.gauge(
        "cluster_sweeper",
        "1 on the host that sweeps.",
        state.sweeper.as_ref() == Some(&state.host),
    );
    page.gauge(
        "cluster_policies_differ",
        "1 if another host has another policy.",
        state.policies_differ,
    );
    page.family("cluster_host", "gauge", "1 for the state that each host is seen in.");
    for host in &state.hosts {
        for each in HostState::ALL {
            page.sample(
                "",
                &[("host", &host.name), ("state", &each.to_string())],
                u8::from(host.state == each),
            );
        }
    }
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
    /// By name. The samples of one family must stand together.
    families: BTreeMap<String, String>,
    dir: Option<String>,
    /// The family that samples are being added to.
    name: String,
}

impl Page {
    fn family(&mut self, name: &str, kind: &str, help: &str) {
        self.name = format!("walguard_{name}");
        let heading = || format!("# HELP {0} {help}\n# TYPE {0} {kind}\n", self.name);
        self.families.entry(self.name.clone()).or_insert_with(heading);
    }

    fn sample(&mut self, suffix: &str, labels: &[(&str, &str)], value: impl Display) {
        let escape =
            |text: &str| text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
        let labels = self.dir.iter().map(|dir| ("dir", &**dir)).chain(labels.iter().copied());
        let pairs: Vec<_> =
            labels.map(|(key, text)| format!("{key}=\"{}\"", escape(text))).collect();
        let labels =
            if pairs.is_empty() { String::new() } else { format!("{{{}}}", pairs.join(",")) };
        let text = self.families.entry(self.name.clone()).or_default();
        let _ = writeln!(text, "{}{suffix}{labels} {value}", self.name);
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
