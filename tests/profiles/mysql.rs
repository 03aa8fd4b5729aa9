//! MariaDB and MySQL under the `mysql` profile.

use super::Unguarded::*;
use super::*;

macro_rules! script {
    ($serve:literal) => {
        concat!(
            $serve,
            r#"
            OPTIONS="--no-defaults --user=root --datadir=$DIR --tmpdir=$BASE --innodb-buffer-pool-size=16M --performance-schema=off"
            SERVING="--socket=$BASE/socket --skip-networking --log-bin=bin --relay-log=relay --server-id=1 --skip-slave-start"
            sql() { mariadb --no-defaults --socket=$BASE/socket -NBe "$1"; }
            is_ready() { sql 'select 1'; }
            add() { for _ in $(seq $1); do echo "insert into d.t values (repeat('x', 200));"; done | mariadb --no-defaults --socket=$BASE/socket; }
            # The rows, and their events in the logs that the server offers a replica.
            count() {
                { sql 'select count(*) from d.t' || true
                  for log in $(sql 'show binary logs' | cut -f1); do sql "show binlog events in '$log'" | grep -c Xid || true; done
                } | awk '{ sum += $1 } END { print sum + 0 }'
            }
            purge() { sql "flush logs; do sleep(0.2); purge binary logs to '$(sql 'show binary logs' | awk 'END { print $1 }')'"; }"#
        )
    };
}

pub const MARIADB: Daemon = Daemon {
    profile: "mysql",
    script: script!(
        r#"serve() {
            [ -d $DIR/mysql ] || mariadb-install-db $OPTIONS --innodb-log-file-size=4M --skip-test-db
            exec ${PROGRAM:-mariadbd} $OPTIONS $SERVING --innodb-log-file-size=4M
        }"#
    ),
    fill: |server| {
        server.sh("sql 'create database d; create table d.t (a text)'; add 100; sql 'flush logs'; add 100; sql 'flush engine logs'").ok();
    },
    all: 400,
};

pub const MYSQL: Daemon = Daemon {
    script: script!(
        r#"serve() {
            PATH=/opt/walguard-tests/mysql/bin:$PATH
            [ -d $DIR/mysql ] || mysqld $OPTIONS --innodb-redo-log-capacity=8M --initialize-insecure
            exec mysqld $OPTIONS $SERVING --innodb-redo-log-capacity=8M --mysqlx=off
        }"#
    ),
    ..MARIADB
};

const ACCIDENTS: &[(&str, Unguarded)] = &[
    ("rm ib_logfile0", Refuses),
    ("rm ib_logfile0 ibdata1", Loses),
    ("rm bin.000002", Refuses),
    ("rm bin.000001", Loses),
    ("rm bin.index", Loses),
    ("rm aria_log.0*", Nothing),
    (": >ibdata1", Refuses),
    ("gzip bin.000001", Loses),
    ("gzip bin.0*", Refuses),
];

#[test]
fn each_accident_after_a_crash_is_healed() {
    MARIADB.survives(Signal::KILL, ACCIDENTS);
}

#[test]
#[ignore = "needs --long"]
fn each_accident_after_a_clean_stop_is_healed() {
    MARIADB.survives(Signal::TERM, ACCIDENTS);
}

#[test]
fn logs_that_are_deleted_under_the_running_server_come_back_with_its_later_commits() {
    MARIADB.survives_while_running("rm -r ib_logfile0 bin.0* d", "add 10");
}

#[test]
fn an_old_index_is_not_put_over_a_new_one() {
    MARIADB.refuses_a_late_restore("rm bin.index", "add 10", "lose sight of its newest log");
}

/// What MariaDB and MySQL both do.
pub fn live(server: &mut Server<'_>) {
    server.sh("purge; sql 'create table d.gone (a int); create table d.plain (a int) engine = MyISAM'
               sql 'alter table d.t add b int; alter table d.t drop b, force; truncate d.gone; optimize table d.plain'
               sql 'rename table d.gone to d.going; drop table d.going, d.plain'").ok();
    server.await_routine("bin.000001");
    server.crash_during("delete", "sql 'flush logs'");
    server.sh("sql 'flush logs; flush logs; do sleep(1)'").ok();
    server.crash_during("delete", "sql 'purge binary logs before now() + interval 1 day'");
    server.crash_during("rename", "sql 'alter table d.t force'");
    server.restart(Signal::TERM);
    assert_eq!(server.sh("sql 'select count(*) from d.t'").ok(), "200");
}

#[test]
fn a_healthy_mariadb_raises_no_alarm() {
    let mnt = TestMount::guarded(&MARIADB.policy());
    let mut server = MARIADB.filled(&mnt);
    live(&mut server);
    server.sh(r#"sql 'set global innodb_log_file_size = 20971520; create table d.a (a int) engine = Aria; drop table d.a'
        for _ in 1 2; do sql "change master to master_host = '$HOST'; flush relay logs"; done"#).ok();
    server.restart(Signal::KILL);
    server.sh("sql 'reset slave all; reset master; drop database d'").ok();
    ["ib_logfile0", "relay.0", "bin.index"].into_iter().for_each(|part| server.await_routine(part));
    mnt.assert_no_alarm();
}

#[test]
fn a_healthy_mysql_raises_no_alarm() {
    let mnt = TestMount::guarded(&MYSQL.policy());
    let mut server = MYSQL.filled(&mnt);
    live(&mut server);
    let first_redo = || mnt.sh("ls -v '#innodb_redo' | sed -n 1p").ok();
    let before = first_redo();
    server.sh(r#"sql "create table d.big (a longtext); $(printf "insert into d.big values (repeat('x', 1000000)); %.0s" {1..12})"
        sql "change replication source to source_host = '$HOST'; flush relay logs; reset replica all"
        sql 'reset binary logs and gtids; set global innodb_redo_log_capacity = 16777216; drop database d'"#).ok();
    assert_ne!(first_redo(), before);
    server.restart(Signal::TERM);
    mnt.assert_no_alarm();
}

#[test]
fn mysql_gets_its_redo_log_and_its_index_back() {
    MYSQL.survives(Signal::KILL, &[(r"rm -r \#innodb_redo", Refuses), ("rm bin.index", Loses)]);
}

#[test]
fn a_purge_that_is_restored_stays_restored_over_a_start() {
    let mnt = TestMount::guarded(&MARIADB.policy());
    let mut server = MARIADB.filled(&mnt);
    server.sh("sql 'flush logs; do sleep(3)'; sql 'purge binary logs to \"bin.000003\"'").ok();
    let purged = mnt.list().into_iter().find(|it| it["path"] == "bin.000001").unwrap();
    mnt.wg("restore", &["--incident", purged["incident"].as_str().unwrap()])
        .exits(0)
        .says("[restore] never");
    server.restart(Signal::TERM);
    assert_eq!(mnt.sh("mariadb-binlog bin.00000[12] | grep -c Xid").ok(), "200");

    server.stop(Signal::TERM);
    mnt.wg(
        "restore",
        &["bin.~rec~", "--since", "1h", "--incident", purged["incident"].as_str().unwrap()],
    )
    .exits(0);
    server.start();
    assert!(!mnt.path("bin.000001").exists(), "that is the harm");
}
