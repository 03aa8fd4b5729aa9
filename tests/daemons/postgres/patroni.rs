//! A normal week of two Patroni nodes with pgBackRest, on three guards. Nobody may be paged.

use std::process::Command;

use rustix::process::Signal;

use super::cluster::ROWS_PER_SEGMENT;
use super::*;

struct Node<'a> {
    mnt: &'a TestMount,
    db: Cluster<'a>,
    name: &'static str,
    address: String,
    pgbackrest: String,
    patroni: Option<Background>,
}

/// Mounts with the metrics on, and returns where those are.
fn guard(mnt: &TestMount, policy: &str) -> String {
    let address = format!("{}:9477", own_loopback());
    mnt.try_mount(&format!("{}{policy}", pager(mnt)), &["--metrics", &address]).ok();
    address
}

impl<'a> Node<'a> {
    fn new(mnt: &'a TestMount, name: &'static str, repository: &TestMount, etcd: &str) -> Self {
        let (version, address) = (Version::debian(), own_loopback());
        let db = Cluster::at(mnt, &version, "data/main");
        let pgbackrest = pgbackrest::configure(&db, &repository.dir, "repo1-bundle=y");
        let (run, data, programs) = (db.run_dir.display(), db.data.display(), version.0.display());
        let settings = format!(
            r#"scope: week
name: {name}
restapi: {{listen: "{address}:8008", connect_address: "{address}:8008"}}
etcd: {{host: "{etcd}:2379"}}
watchdog: {{mode: "off"}}
bootstrap:
  dcs:
    ttl: 20
    loop_wait: 1
    retry_timeout: 9
    postgresql: {{use_pg_rewind: true, use_slots: true, parameters: {{wal_keep_size: 16MB}}}}
  initdb: [data-checksums, {{wal-segsize: "1"}}, no-sync]
postgresql:
  listen: {address}:5432
  connect_address: {address}:5432
  data_dir: {data}
  bin_dir: {programs}
  pgpass: {run}/pgpass
  basebackup: {{checkpoint: fast}}
  authentication: {{superuser: {{username: postgres}}, replication: {{username: postgres}}}}
  pg_hba: [local all all trust, host all all 127.0.0.0/8 trust, local replication all trust, host replication all 127.0.0.0/8 trust]
  recovery_conf: {{restore_command: "{pgbackrest} archive-get %f %p"}}
  parameters:
    unix_socket_directories: {run}
    shared_buffers: 16MB
    min_wal_size: 4MB
    max_wal_size: 16MB
    archive_mode: "on"
    archive_command: "{pgbackrest} archive-push %p"
"#
        );
        std::fs::write(mnt.base.join("patroni.yml"), settings).unwrap();
        Self { mnt, db, name, address, pgbackrest, patroni: None }
    }

    fn start(&mut self) {
        let script = "exec patroni $BASE/patroni.yml >>$PGHOST/log 2>&1";
        self.patroni = Some(Background::start(&mut self.db.shell(script)));
    }

    fn stop(&mut self) {
        self.patroni.take().unwrap().stop(Signal::TERM).ok();
    }

    fn kill(&mut self) {
        self.patroni.take().map(|patroni| patroni.stop(Signal::KILL));
        self.db.sh("pg_ctl stop -m immediate");
    }

    #[track_caller]
    fn await_role(&self, role: &str) {
        wait_within(3 * PATIENCE, role, || {
            fetch(&format!("{}:8008/{role}", self.address)).code == 0
        });
    }

    #[track_caller]
    fn lead(&self) {
        self.await_role("primary");
        self.db.await_true("not pg_is_in_recovery()");
    }

    #[track_caller]
    fn control(&self, arguments: &str) -> Run {
        self.db.sh(&format!("patronictl -c $BASE/patroni.yml {arguments} --force"))
    }

    #[track_caller]
    fn back_up(&self, kind: &str) {
        self.db.fill(2);
        self.db.sh(&format!("{} backup --type={kind}", self.pgbackrest)).ok();
    }

    #[track_caller]
    fn follow(&self, primary: &Self) {
        self.await_role("replica");
        primary.db.fill(1);
        let rows = primary.db.rows().to_string();
        let count = || self.db.sh("psql -XAtc 'select count(*) from log'").stdout;
        wait_within(3 * PATIENCE, "the same rows", || count().trim() == rows);
        primary.db.await_true("exists (select from pg_stat_replication where state = 'streaming')");
    }
}

impl Drop for Node<'_> {
    fn drop(&mut self) {
        self.kill();
    }
}

fn fetch(url: &str) -> Run {
    run(Command::new("curl").args(["-sf", "-m", "10", "--noproxy", "*", url]))
}

fn start_etcd(scratch: &TestMount, address: &str) -> Background {
    let (clients, peers) = (format!("http://{address}:2379"), format!("http://{address}:2380"));
    let etcd = scratch.start(&format!(
        "exec etcd --name e --data-dir $BASE/etcd --enable-v2=true --listen-client-urls {clients} \
         --advertise-client-urls {clients} --listen-peer-urls {peers} \
         --initial-advertise-peer-urls {peers} --initial-cluster e={peers}"
    ));
    wait_for("etcd", || fetch(&format!("{clients}/health")).code == 0);
    etcd
}

/// Prometheus with the shipped alert rules.
fn start_prometheus(scratch: &TestMount, address: &str, targets: &[String]) -> Background {
    let rules = concat!(env!("CARGO_MANIFEST_DIR"), "/mount/prometheus/alerts.yml");
    let settings = format!(
        "global: {{scrape_interval: 1s, evaluation_interval: 1s}}\nrule_files: [{rules}]\n\
         scrape_configs: [{{job_name: walguard, static_configs: [{{targets: {targets:?}}}]}}]"
    );
    std::fs::write(scratch.base.join("prometheus.yml"), settings).unwrap();
    scratch.start(&format!(
        "exec prometheus --config.file $BASE/prometheus.yml --storage.tsdb.path $BASE/series \
         --web.listen-address {address}"
    ))
}

#[test]
fn a_normal_week_pages_nobody() {
    let [first, second, repository] = [(); 3].map(|()| mount_on("data"));
    let archive = format!("[reader.postgres]\narchive = '{}'", repository.dir.display());
    let targets = [
        guard(&repository, "profile = 'pgbackrest'"),
        guard(&first, &format!("{PROFILE}{archive}")),
        guard(&second, &format!("{PROFILE}{archive}")),
    ];
    let (etcd, prometheus) = (own_loopback(), format!("{}:9090", own_loopback()));
    let _servers =
        (start_etcd(&repository, &etcd), start_prometheus(&repository, &prometheus, &targets));
    let (mut a, mut b) =
        (Node::new(&first, "a", &repository, &etcd), Node::new(&second, "b", &repository, &etcd));
    a.start();
    a.lead();
    a.db.sh(&format!("{} stanza-create; psql -c 'create table log (n int)'", a.pgbackrest)).ok();
    b.start();
    b.follow(&a);
    ["full", "diff", "incr"].into_iter().for_each(|kind| a.back_up(kind));

    wait_for("a switchover", || {
        a.control(&format!("switchover --master {} --candidate {}", a.name, b.name))
            .stdout
            .contains("Successfully")
    });
    b.lead();
    a.follow(&b);
    ["full", "full"].into_iter().for_each(|kind| b.back_up(kind));

    // The primary dies with commits that no other server has.
    a.follow(&b);
    b.db.sql("checkpoint");
    a.stop();
    b.db.sql("alter system set archive_command = 'false'; select pg_reload_conf()");
    b.db.sql("select pg_sleep(1); alter system reset archive_command");
    b.db.sql("create table lost as select generate_series(1, 8000); select pg_switch_wal()");
    b.db.sql("insert into lost values (1)");
    b.kill();
    a.start();
    a.lead();
    a.db.fill(2);
    a.db.sql("checkpoint");
    b.start();
    b.follow(&a);
    assert!(
        b.db.log().contains("pg_rewind") && b.mnt.log().contains("commits that exist nowhere else")
    );

    a.control(&format!("reinit week {} --wait", b.name)).ok();
    b.follow(&a);
    assert!(b.mnt.log().contains("was a rebuild"));

    // A point-in-time restore over the primary, after which the standby is built again.
    a.back_up("full");
    a.db.fill(1);
    let rows = a.db.rows();
    a.db.sql("select pg_create_restore_point('before')");
    a.db.fill(2);
    a.db.await_archiver();
    b.stop();
    a.stop();
    a.db.sh(&format!(
        "{} restore --delta --type=name --target=before --target-action=promote
         pg_ctl start -l $PGHOST/log",
        a.pgbackrest
    ))
    .ok();
    a.db.await_true("not pg_is_in_recovery()");
    assert_eq!(a.db.rows(), rows);
    a.start();
    a.lead();
    a.db.sql("checkpoint");
    b.start();
    b.follow(&a);
    assert_eq!(b.db.rows(), rows + ROWS_PER_SEGMENT);
    ["full", "full"].into_iter().for_each(|kind| a.back_up(kind));
    a.db.fill(20);
    a.db.await_archiver();
    a.db.sql("checkpoint");
    b.follow(&a);
    b.db.sql("checkpoint");

    for mnt in [&first, &second, &repository] {
        let check = mnt.wg("check", &["--json"]).exits(0).json();
        assert_eq!(check["archive"]["missing_segments"], 0, "{check:#}");
        mnt.assert_no_alarm();
        assert_eq!(pages(mnt), 0);
    }
    let query = |query: &str| {
        let mut curl = Command::new("curl");
        curl.args(["-sf", "--noproxy", "*", "--data-urlencode", &format!("query={query}")]);
        run(curl.arg(format!("{prometheus}/api/v1/query"))).json()["data"]["result"].clone()
    };
    assert_eq!(query("count_over_time(walguard_unsafe_entries[1h])").as_array().unwrap().len(), 3);
    assert_eq!(query("count_over_time(ALERTS{alertstate='firing'}[1h])"), serde_json::json!([]));
}
