//! A delete of an old log under each profile that reads the daemon's files.
//!
//! PostgreSQL and RocksDB write their own evidence. The rest is the least that their readers accept.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::figures::{median, p99, row, table, time};
use crate::guard::{Guard, expect};
use crate::speed::postgres::{give_to_postgres, program};
use crate::{Bench, Result, run};

const DELETES: usize = 200;
/// Later than every segment that is deleted.
const SEGMENT: &str = "000000010000001000000000";

struct Case {
    profile: &'static str,
    evidence: fn(&Path) -> Result<()>,
    /// The path of each log that is no longer needed, oldest first.
    old: fn(usize) -> String,
}

const CASES: &[Case] = &[
    Case { profile: "generic", evidence: |_| Ok(()), old: segment },
    Case { profile: "postgres", evidence: postgres, old: |n| format!("pg_wal/{}", segment(n)) },
    Case { profile: "postgres-archive", evidence: archive, old: segment },
    Case {
        profile: "pgbackrest",
        evidence: pgbackrest,
        old: |n| format!("archive/main/15-1/0000000100000000/{}-0123.gz", segment(n)),
    },
    Case {
        profile: "barman",
        evidence: |dir| {
            let info = format!("begin_wal={SEGMENT}\nend_wal={SEGMENT}\nstatus=DONE\n");
            write(dir, "main/base/20260101T000000/backup.info", info)
        },
        old: |n| format!("main/wals/0000000100000000/{}", segment(n)),
    },
    Case { profile: "etcd", evidence: etcd, old: etcd_log },
    Case { profile: "zookeeper", evidence: zookeeper, old: |n| format!("log.{n:x}") },
    Case {
        profile: "redis",
        evidence: |dir| {
            write(dir, "aof/a.aof.1000.incr.aof", "")?;
            write(dir, "aof/a.aof.manifest", "file a.aof.1000.incr.aof seq 1000 type i\n")
        },
        old: |n| format!("aof/a.aof.{n}.incr.aof"),
    },
    Case { profile: "rocksdb", evidence: rocksdb, old: |n| format!("{n:06}.log") },
    Case {
        profile: "hbase",
        evidence: |dir| Ok(fs::create_dir(dir.join(".hbase-snapshot"))?),
        old: |n| format!("archive/data/default/table/region/family/{n:032x}"),
    },
    Case {
        profile: "mysql",
        evidence: |dir| write(dir, "bin.index", "./bin.001000\n"),
        old: |n| format!("bin.{n:06}"),
    },
    Case {
        profile: "prometheus",
        evidence: |dir| write(dir, "wal/checkpoint.00001000/00000000", "records"),
        old: |n| format!("wal/{n:08}"),
    },
    Case {
        profile: "mongodb",
        evidence: |dir| {
            write(dir, "WiredTiger.turtle", "file:WiredTiger.wt\ncheckpoint_lsn=(1000,0)\n")
        },
        old: |n| format!("journal/WiredTigerLog.{n:010}"),
    },
    Case { profile: "sqlite", evidence: |_| Ok(()), old: |n| format!("{n}.db-wal") },
];

pub fn measure(bench: &Bench) -> Result<()> {
    let caption = format!(
        "## A delete under each profile\n\nThe caller's time for each of {DELETES} deletes of old logs in one directory."
    );
    table(&caption, &["Profile", "The first", "Median", "p99"]);
    for Case { profile, evidence, old } in CASES {
        let dir = bench.dir(&format!("reader-{profile}"))?;
        evidence(&dir)?;
        (1..=DELETES).try_for_each(|number| write(&dir, &old(number), ""))?;
        run::flush(&dir)?;
        // It would deny these deletes while the files are new.
        let off = if *profile == "hbase" {
            "lease = [{ name = 'new-archive-file', covers = [] }]"
        } else {
            ""
        };
        let guard = Guard::mount(bench, &dir, &format!("profile = '{profile}'\n{off}"), &[])?;
        guard.await_index()?;
        let delete = |number| Ok(run::time(|| fs::remove_file(dir.join(old(number))))?);
        let times = (1..=DELETES).map(delete).collect::<Result<Vec<_>>>()?;
        expect(&format!("unsafe entries under {profile}"), guard.status()?.quarantine.r#unsafe, 0)?;
        row(&[format!("`{profile}`"), time(times[0]), time(median(&times)), time(p99(&times))]);
    }
    Ok(())
}

fn write(dir: &Path, path: &str, bytes: impl AsRef<[u8]>) -> Result<()> {
    let path = dir.join(path);
    fs::create_dir_all(path.parent().unwrap_or(dir))?;
    Ok(fs::write(path, bytes)?)
}

fn segment(number: usize) -> String {
    format!("00000001{number:016X}")
}

fn postgres(dir: &Path) -> Result<()> {
    give_to_postgres(dir)?;
    run::output(program(dir, "initdb").args(["--no-sync", "--auth=peer"]).arg(dir))?;
    run::output(program(dir, "pg_resetwal").args(["-l", SEGMENT]).arg(dir)).map(drop)
}

fn archive(dir: &Path) -> Result<()> {
    let label = format!(
        "START WAL LOCATION: 10/28 (file {SEGMENT})\nSTOP WAL LOCATION: 10/100 (file {SEGMENT})\n"
    );
    write(dir, SEGMENT, "")?;
    write(dir, &format!("{SEGMENT}.00000028.backup"), label)
}

fn pgbackrest(dir: &Path) -> Result<()> {
    let label = "20260101-000000F";
    let backup = format!(
        r#"{{"backup-archive-start":"{SEGMENT}","backup-archive-stop":"{SEGMENT}","db-id":1}}"#
    );
    let sum =
        sha1_smol::Sha1::from(format!(r#"{{"backup:current":{{"{label}":{backup}}}}}"#)).digest();
    let info =
        format!("[backup:current]\n{label}={backup}\n\n[backrest]\nbackrest-checksum=\"{sum}\"\n");
    write(dir, "backup/main/backup.info", info)
}

fn etcd_log(number: usize) -> String {
    format!("member/wal/{number:016x}-{number:016x}.wal")
}

fn etcd(dir: &Path) -> Result<()> {
    // Nine digits, after their CRC-32C.
    let snapshot = b"\x08\x83\xa5\x9a\x98\x0e\x12\x09123456789";
    write(dir, &etcd_log(DELETES + 1), "")?;
    write(dir, &format!("member/snap/{:016x}-{:016x}.snap", 2, 1000), snapshot)
}

fn zookeeper(dir: &Path) -> Result<()> {
    let body = b"ZKSN\0\0\0\x02\0\0\0\x01/";
    let sum = u64::from(simd_adler32::adler32(body)).to_be_bytes();
    write(dir, "log.1000", "")?;
    write(dir, "snapshot.1000", [body, &sum[..], b"\0\0\0\x01/"].concat())
}

fn rocksdb(dir: &Path) -> Result<()> {
    let fill = ["--benchmarks=fillseq", "--num=200000", "--write_buffer_size=65536"];
    run::output(Command::new("db_bench").args(fill).arg(format!("--db={}", dir.display())))
        .map(drop)
}
