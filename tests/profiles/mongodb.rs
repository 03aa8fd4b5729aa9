//! MongoDB under the `mongodb` profile.

use super::Unguarded::*;
use super::*;

pub const MONGODB: Daemon = Daemon {
    profile: "mongodb",
    // Logs of the least size, and no checkpoint unless one is asked for.
    script: r#"
        serve() {
            exec ${PROGRAM:-/opt/walguard-tests/mongodb/bin/mongod} --dbpath ${DB_PATH:-$DIR} --bind_ip $HOST --nounixsocket --syncdelay 3600 \
                --wiredTigerCacheSizeGB 0.25 --wiredTigerEngineConfigString 'log=(file_max=1MB)' $MORE
        }
        mongo() {
            /usr/bin/python3 -c "import os, pymongo
client = pymongo.MongoClient('$HOST', journal=True, serverSelectionTimeoutMS=20000)
db = client.d
$1"
        }
        is_ready() { : </dev/tcp/$HOST/27017; }
        add() { mongo "for _ in range($1): db.${2:-t}.insert_one({'a': os.urandom(25000)})"; }
        count() { mongo 'print(db.t.count_documents({}))'; }
        checkpoint() { mongo "client.admin.command('fsync')"; }"#,
    fill: |server| {
        server.sh("add 1; checkpoint; add 99; test $(ls journal/WiredTigerLog.* | wc -l) = 3").ok();
    },
    all: 100,
};

#[test]
fn each_accident_after_a_crash_is_healed() {
    MONGODB.survives(
        Signal::KILL,
        &[
            ("rm -r journal", Loses),
            ("rm journal/*Log.*1", Refuses),
            ("rm journal/*Log.*2", Refuses),
            ("rm journal/*Log.*3", Loses),
            ("mv journal journal.old", Loses),
            ("mv journal journal.old; mkdir journal; rm journal.old/*Log.*1", Loses),
        ],
    );
}

#[test]
#[ignore = "needs --long"]
fn each_accident_after_a_clean_stop_is_healed() {
    let accidents = ["rm -r journal", "rm journal/*Log.*", "mv journal journal.old"];
    MONGODB.survives(Signal::TERM, &accidents.map(|accident| (accident, LosesAfterACrash)));
}

#[test]
fn logs_that_are_deleted_under_the_running_server_come_back_with_its_later_commits() {
    MONGODB.survives_while_running("rm journal/*Log.*", "add 2");
}

#[test]
fn a_journal_is_not_put_back_once_the_server_has_recovered_without_it() {
    MONGODB.refuses_a_late_restore("rm -r journal", "add 2", "has recovered without it");
}

pub fn live(server: &mut Server<'_>) {
    server.sh("checkpoint; add 50 gone; mongo 'db.gone.create_index(\"b\"); db.gone.drop()'; checkpoint").ok();
    server.await_routine("WiredTigerLog.");
    server.crash_during("rename", "add 50 other");
    server.sh("add 50 other").ok();
    server.crash_during("delete", "checkpoint");
    server.sh("mongo 'db.command(\"compact\", \"other\")'").ok();
    server.restart(Signal::TERM);
    server.restart(Signal::TERM);
    server.sh("checkpoint").ok();
    assert_eq!(server.count(), 100);
}

#[test]
fn a_healthy_life_raises_no_alarm() {
    let mnt = TestMount::guarded(&MONGODB.policy());
    live(&mut MONGODB.filled(&mnt));
    mnt.assert_no_alarm();
}

#[test]
fn a_guard_on_the_journal_alone_reads_the_checkpoint_above_it() {
    let mut mnt = TestMount::new();
    mnt.dir.push("journal");
    std::fs::create_dir(&mnt.dir).unwrap();
    mnt.mount(&MONGODB.policy());
    let script = format!("DB_PATH=$BASE/data\n{}", MONGODB.script).leak();
    let daemon = Daemon { script, fill: |_| {}, ..MONGODB };
    let mut server = daemon.filled(&mnt);
    server.sh("add 60; checkpoint; add 40").ok();
    server.await_routine("WiredTigerLog.0000000001");
    server.stop(Signal::KILL);
    mnt.assert_no_alarm();
    mnt.sh("rm *Log.*; not walguard check .").ok();
    server.start();
    assert_eq!(server.count(), 100);
}
