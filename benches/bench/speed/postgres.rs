//! PostgreSQL servers that differ only in where `pg_wal` is. They listen on Unix sockets alone.

use std::fs;
use std::io::Write;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::work::Sample;
use crate::figures::p99;
use crate::{Bench, Result, run};

/// No vacuum or checkpoint falls into one target's turn, and old segments are kept for reuse.
const SETTINGS: &str = "
listen_addresses = ''
shared_buffers = 256MB
autovacuum = off
checkpoint_timeout = 1d
min_wal_size = 1GB
max_wal_size = 10GB
";

/// A stopped cluster with pgbench's tables, which each server starts from.
pub struct Template {
    home: PathBuf,
}

/// Stopped when dropped.
pub struct Server {
    /// Holds `data`, the socket and the logs.
    home: PathBuf,
}

impl Template {
    pub fn new(bench: &Bench, scale: usize) -> Result<Self> {
        let home = make_home(bench, "template")?;
        run::output(program(&home, "initdb").args(["--no-sync", "--auth=peer", "data"]))?;
        fs::write(home.join("data/postgresql.auto.conf"), SETTINGS)?;
        let server = Server::start(home.clone())?;
        run::output(server.pgbench().args(["--initialize", "--scale", &scale.to_string()]))?;
        server.stop("fast")?;
        Ok(Self { home })
    }

    pub fn start(
        &self,
        bench: &Bench,
        name: &str,
        target: &Path,
        settings: &str,
    ) -> Result<Server> {
        let home = make_home(bench, name)?;
        let (link, wal) = (home.join("data/pg_wal"), target.join("pg_wal"));
        run::output(Command::new("cp").arg("-a").arg(self.home.join("data")).arg(&home))?;
        // In PostgreSQL's own size of write, so that every target's WAL is cached alike.
        fs::create_dir_all(wal.join("archive_status"))?;
        for segment in fs::read_dir(&link)? {
            let segment = segment?;
            if segment.file_type()?.is_file() {
                copy_by_pages(&segment.path(), &wal.join(segment.file_name()))?;
            }
        }
        fs::write(home.join("data/postgresql.auto.conf"), format!("{SETTINGS}{settings}"))?;
        give_to_postgres(&wal)?;
        fs::remove_dir_all(&link)?;
        symlink(wal, link)?;
        Server::start(home)
    }
}

impl Server {
    fn start(home: PathBuf) -> Result<Self> {
        let server = Self { home };
        let socket = format!("-k '{}'", server.home.display());
        let arguments = ["start", "-D", "data", "-l", "log", "-o", &socket];
        run::output(program(&server.home, "pg_ctl").args(arguments)).map_err(|error| {
            format!("{error}{}", fs::read_to_string(server.home.join("log")).unwrap_or_default())
        })?;
        Ok(server)
    }

    fn stop(&self, mode: &str) -> Result<()> {
        run::output(program(&self.home, "pg_ctl").args(["stop", "-D", "data", "-m", mode]))
            .map(drop)
    }

    fn pgbench(&self) -> Command {
        let mut command = program(&self.home, "pgbench");
        command.arg("--host").arg(&self.home).arg("--no-vacuum");
        command
    }

    pub fn set_sync_method(&self, method: &str) -> Result<()> {
        let set = format!("ALTER SYSTEM SET wal_sync_method = {method}");
        let mut psql = program(&self.home, "psql");
        run::output(psql.arg("--host").arg(&self.home).args([
            "-c",
            &set,
            "-c",
            "SELECT pg_reload_conf()",
        ]))
        .map(drop)
    }

    /// Runs pgbench's default transaction.
    pub fn transact(&self, clients: usize, seconds: u64) -> Result<Sample> {
        let report = run::output(self.pgbench().args([
            &format!("--client={clients}"),
            &format!("--time={seconds}"),
            "--protocol=prepared",
            "--log",
        ]))?;
        let latencies = self.take_latencies()?;
        let rate = run::number_after(&report, "tps =")?;
        Ok(Sample { operations: latencies.len() as f64, rate, p99: p99(&latencies) })
    }

    /// pgbench logs a line for each transaction, whose third field is its microseconds.
    fn take_latencies(&self) -> Result<Vec<f64>> {
        let mut latencies = Vec::new();
        for file in fs::read_dir(&self.home)? {
            let path = file?.path();
            if path.file_stem().is_some_and(|stem| stem == "pgbench_log") {
                for line in fs::read_to_string(&path)?.lines() {
                    latencies.push(line.split(' ').nth(2).unwrap_or(line).parse::<f64>()? / 1e6);
                }
                fs::remove_file(path)?;
            }
        }
        Ok(latencies)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.stop("immediate");
    }
}

fn copy_by_pages(from: &Path, to: &Path) -> Result<()> {
    let mut copy = fs::File::create_new(to)?;
    Ok(fs::read(from)?.chunks(8 << 10).try_for_each(|page| copy.write_all(page))?)
}

fn make_home(bench: &Bench, name: &str) -> Result<PathBuf> {
    let home = bench.dir(&format!("pg-{name}"))?;
    give_to_postgres(&home).map(|()| home)
}

pub fn give_to_postgres(dir: &Path) -> Result<()> {
    run::output(Command::new("chown").args(["-R", "postgres:"]).arg(dir)).map(drop)
}

/// One of PostgreSQL's programs, as its user, and deaf to the caller's `PG*` variables.
pub fn program(home: &Path, name: &str) -> Command {
    let mut command = Command::new("setpriv");
    command.args(["--reuid=postgres", "--regid=postgres", "--init-groups", name]);
    command.current_dir(home).env_clear().env("PATH", search_path());
    command
}

/// Debian keeps the server's programs off the path, in a directory for each version.
fn search_path() -> String {
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let newest = versions.map(|version| version.path().join("bin")).max();
    let debian = newest.map(|dir| format!("{}:", dir.display())).unwrap_or_default();
    debian + &std::env::var("PATH").unwrap_or_default()
}
