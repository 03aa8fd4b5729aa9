//! Guards that share a directory and an etcd, beside one that is alone. They share this machine's
//! cores too, which real hosts would not.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::figures::{median, p99, ratios, row, shuffled, spread, table, time};
use crate::guard::Guard;
use crate::{Bench, Result, run};

const SIZES: [usize; 2] = [3, 16];
const SYNCS: usize = 300;
const DELETES: usize = 2000;
const GRANTS: usize = 100;
/// How long each load on etcd lasts.
const LOAD: Duration = Duration::from_secs(10);
/// Past the second in which the others read a host's notices.
const REST: Duration = Duration::from_millis(1100);

/// Killed when dropped.
struct Etcd(Child, String);

impl Drop for Etcd {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

impl Etcd {
    fn start(data: &Path) -> Result<Self> {
        let ip = format!("127.{}.{}.1", fastrand::u8(1..255), fastrand::u8(..));
        let (client, peer) = (format!("http://{ip}:12379"), format!("http://{ip}:12380"));
        let mut etcd = Command::new("etcd");
        etcd.args(["--listen-client-urls", &client, "--advertise-client-urls", &client]);
        etcd.args(["--listen-peer-urls", &peer, "--data-dir"]).arg(data).stderr(Stdio::null());
        Ok(Self(etcd.spawn()?, client))
    }

    fn cpu_seconds(&self) -> Result<f64> {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.0.id()))?;
        let ticks: f64 =
            stat.split(' ').skip(13).take(2).filter_map(|it| it.parse::<f64>().ok()).sum();
        Ok(ticks / rustix::param::clock_ticks_per_second() as f64)
    }
}

/// One guard, or several with their etcd.
struct Site {
    guards: Vec<Guard>,
    real: PathBuf,
    etcd: Option<Etcd>,
}

impl Site {
    fn new(bench: &Bench, name: &str, hosts: Option<usize>) -> Result<Self> {
        let real = bench.dir(name)?;
        fs::create_dir_all(real.join("a/b"))?;
        let etcd = hosts.map(|_| Etcd::start(&real.with_extension("etcd"))).transpose()?;
        let mount = |host: usize| {
            let table =
                |Etcd(_, url): &Etcd| format!("[cluster]\netcd = '{url}'\nhost = 'h{host}'");
            let (dir, policy) =
                (bench.dir(&format!("{name}-{host}"))?, etcd.iter().map(table).collect::<String>());
            let guard =
                Guard::mount(bench, &dir, &policy, &["--backing", &real.to_string_lossy()])?;
            run::wait_until(|| {
                Ok(guard.status()?.cluster.is_none_or(|it| it.etcd.and(it.sweeper).is_some()))
            })?;
            Ok(guard)
        };
        let guards = (0..hosts.unwrap_or(1)).map(mount).collect::<Result<_>>()?;
        Ok(Self { guards, real, etcd })
    }

    /// The last to mount, which does not sweep.
    fn guard(&self) -> &Guard {
        &self.guards[self.guards.len() - 1]
    }

    fn sync(&self) -> Result<f64> {
        let mut log = File::create(self.guard().dir.join(format!("log-{}", fastrand::u32(..))))?;
        let commit = |_| log.write_all(&[1; 8192]).and_then(|()| log.sync_data());
        Ok(run::time(|| (0..SYNCS).try_for_each(commit))? / SYNCS as f64)
    }

    /// Of files that the guard has not seen before, as in an archive.
    fn delete(&self, dir: &str) -> Result<f64> {
        let names = || (0..DELETES).map(|number| format!("{dir}{number}"));
        let prefix = fastrand::u32(..);
        names()
            .try_for_each(|name| fs::write(self.real.join(format!("{name}-{prefix}")), "wal"))?;
        run::flush(&self.real)?;
        let remove = |name| fs::remove_file(self.guard().dir.join(format!("{name}-{prefix}")));
        Ok(run::time(|| names().try_for_each(remove))? / DELETES as f64)
    }

    /// With a delete on every host before each, so that there is a permit of each to revoke.
    fn grants(&self) -> Result<Vec<f64>> {
        let grant = |number: usize| {
            for guard in &self.guards {
                fs::write(self.real.join("old"), "")
                    .and_then(|()| fs::remove_file(guard.dir.join("old")))?;
            }
            let mut take = self.guards[number % self.guards.len()].command("lease take");
            run::time(|| {
                run::output(take.args([&format!("x{number}"), "--kind", "archive", "--ttl", "1h"]))
            })
        };
        (0..GRANTS).map(grant).collect()
    }

    fn requests(&self) -> Result<u64> {
        self.guards.iter().map(|it| Ok(it.status()?.cluster.map_or(0, |it| it.etcd_requests))).sum()
    }

    /// Has each of the first `hosts` repeat `step`. Returns the steps and the requests in each
    /// second, and the share of a core that etcd takes.
    fn load(
        &self,
        hosts: usize,
        step: impl Fn(&Path) -> std::io::Result<()> + Sync,
    ) -> Result<[f64; 3]> {
        let cpu = || self.etcd.as_ref().map_or(Ok(0.0), Etcd::cpu_seconds);
        let (requests, seconds, started) = (self.requests()?, cpu()?, Instant::now());
        let steps = run::in_parallel(hosts, |host| {
            let file = self.guards[host].dir.join(format!("load-{host}"));
            let steps = (0..).take_while(|_| started.elapsed() < LOAD);
            Ok(steps.map(|_| step(&file).map(|()| 1.0)).sum::<std::io::Result<f64>>()?)
        })?;
        sleep(LOAD.saturating_sub(started.elapsed()));
        let steps = steps.iter().fold(0.0, |sum, steps| sum + steps);
        let totals = [steps, (self.requests()? - requests) as f64, cpu()? - seconds];
        Ok(totals.map(|total| total / started.elapsed().as_secs_f64()))
    }
}

pub fn measure(bench: &Bench) -> Result<()> {
    let caption = "\n## A cluster\n\nThe time of a call in a cluster over its time under one guard alone: the \
                   median of interleaved rounds, with its quartiles. A grant is a whole `lease take`.";
    table(
        caption,
        &[
            "Guards",
            "8 KiB append + fdatasync",
            "Routine delete",
            "The same, two directories down",
            "Grant: median, p99",
        ],
    );
    let mut loads = Vec::new();
    for size in SIZES {
        let sites = [
            Site::new(bench, &format!("alone{size}"), None)?,
            Site::new(bench, &format!("shared{size}"), Some(size))?,
        ];
        let compare = |work: &dyn Fn(&Site) -> Result<f64>| {
            let mut times = [Vec::new(), Vec::new()];
            for index in (0..bench.rounds(15)).flat_map(|round| shuffled(2, round)) {
                run::go_on()?;
                sleep(REST);
                times[index].push(work(&sites[index])?);
            }
            Result::Ok(format!(
                "{} of {}",
                spread(&ratios(&times[1], &times[0])),
                time(median(&times[0]))
            ))
        };
        let calls = [
            compare(&Site::sync)?,
            compare(&|site| site.delete(""))?,
            compare(&|site| site.delete("a/b/"))?,
        ];
        let grants = sites[1].grants()?;
        let grants = format!("{}, {}", time(median(&grants)), time(p99(&grants)));
        row(&[&[size.to_string()], &calls[..], &[grants]].concat());
        loads.extend(measure_loads(&sites[1])?);
    }
    let caption = "What the guards ask of one member of etcd, under the profile generic. The requests for a \
                   step are those beyond the idle ones.";
    table(
        caption,
        &[
            "Guards",
            "Load",
            "Steps a second",
            "Requests a second",
            "For each step",
            "etcd's share of a core",
        ],
    );
    loads.iter().for_each(|cells| row(cells));
    Ok(())
}

fn measure_loads(site: &Site) -> Result<Vec<[String; 6]>> {
    let hold = |pause| {
        move |file: &Path| {
            let open = File::options().append(true).create(true).open(file)?;
            sleep(pause);
            drop(open);
            sleep(pause);
            Ok(())
        }
    };
    let delete = |file: &Path| {
        fs::write(site.real.join(file.file_name().unwrap_or_default()), "wal")?;
        fs::remove_file(file).map(|()| sleep(Duration::from_millis(1)))
    };
    let (all, idle) = (site.guards.len(), site.load(0, |_| Ok(()))?);
    let loads = [
        ("None", idle),
        ("One host deletes", site.load(1, delete)?),
        ("One host opens a file for 200 ms", site.load(1, hold(Duration::from_millis(200)))?),
        ("Every host opens a file for 10 ms", site.load(all, hold(Duration::from_millis(10)))?),
    ];
    let cells = |(name, [steps, requests, cpu]): (&str, [f64; 3])| {
        let each = if steps > 0.0 {
            format!("{:.2}", (requests - idle[1]).max(0.0) / steps)
        } else {
            "–".into()
        };
        [
            all.to_string(),
            name.into(),
            format!("{steps:.1}"),
            format!("{requests:.1}"),
            each,
            format!("{:.1}%", 100.0 * cpu),
        ]
    };
    Ok(loads.map(cells).into())
}
