//! PostgreSQL's archives. Each start is a recovery from DIR alone, so the server holds what DIR does.

use super::*;

/// Each archive adds `ARCHIVE`, its `archive_command`, and the functions `back_up` and `recover`.
const FUNCTIONS: &str = r#"
    export PGDATA=$PGHOST/data
    IS_ARCHIVE=yes
    serve() {
        rm -rf $PGDATA
        if [ -e kept/began ]; then recover; else chown postgres $DIR kept; init $PGDATA; fi
        run_server -c archive_mode=on -c archive_command="$ARCHIVE" -c fsync=off -c hot_standby=off
    }
    set_up() { create; sql checkpoint; back_up; touch $BASE/kept/began; }
    is_archived() { test "$(sql "select from pg_stat_archiver where last_archived_wal >= '$1'" '\echo :ROW_COUNT')" = 1; }
    flush() { await is_archived $(sql 'select pg_walfile_name(pg_switch_wal())'); }
    commit() { insert $1 $2; flush; }
    cut_log() { truncate -s $(($(stat -c %s $1) / 2)) $1; }"#;

fn with(own: &str) -> String {
    [&postgres::common(), FUNCTIONS, own].concat()
}

mod plain {
    use super::*;

    const OWN: &str = r#"
        ARCHIVE="cp --sparse=always %p $DIR/%f"
        back_up() { $AS pg_basebackup -D $BASE/kept/base --checkpoint fast --no-sync --wal-method none; }
        recover() {
            cp -a kept/base $PGDATA; touch $PGDATA/recovery.signal
            echo "restore_command = 'cp $DIR/%f %p'" >>$PGDATA/postgresql.auto.conf
        }
        newest_log() { ls | grep -x '[0-9A-F]*' | tail -1; }
        movable() { newest_log; }"#;

    static ARCHIVE: Subject = Subject::new("postgres-archive", || with(OWN));

    everyday!(ARCHIVE, always, long, long);
}

mod pgbackrest {
    use super::*;

    const OWN: &str = r#"
        export PGBACKREST_STANZA=main PGBACKREST_REPO1_PATH=$DIR PGBACKREST_PG1_PATH=$PGDATA PGBACKREST_PG1_SOCKET_PATH=$PGHOST \
            PGBACKREST_LOCK_PATH=$PGHOST PGBACKREST_SPOOL_PATH=$PGHOST PGBACKREST_LOG_LEVEL_FILE=off PGBACKREST_COMPRESS_TYPE=lz4
        ARCHIVE='pgbackrest archive-push %p'
        back_up() { $AS pgbackrest stanza-create; $AS pgbackrest backup --type=full --start-fast --repo1-bundle --repo1-retention-full=1; }
        recover() { $AS pgbackrest restore; }
        newest_log() { ls archive/main/*/*/*.lz4 | tail -1; }
        movable() { echo archive; }"#;

    static REPOSITORY: Subject = Subject::new("pgbackrest", || with(OWN));

    everyday!(REPOSITORY, always, long, long);

    #[test]
    fn a_backup_that_its_own_tool_expires_stays_expired() {
        REPOSITORY.compare(|sides| {
            sides.work();
            sides.sh("back_up");
            sides.halt();
            sides.start_intact();
            assert_eq!(sides.agree_on("ls -d backup/main/2* | wc -l"), "1");
            sides.assert_no_alarm();
        });
    }
}

mod barman {
    use super::*;

    const OWN: &str = r#"
        ARCHIVE="cp %p $DIR/s/incoming/%f.tmp && mv $DIR/s/incoming/%f.tmp $DIR/s/incoming/%f"
        barman() {
            printf '%s\n' '[barman]' barman_user=postgres barman_home=$DIR barman_lock_directory=$PGHOST log_file=$PGHOST/barman.log \
                '[s]' description=s {,streaming_}conninfo=host=$PGHOST backup_method=postgres archiver=on immediate_checkpoint=true \
                path_prefix=${PATH%%:*} >$BASE/barman.conf
            $AS barman -c $BASE/barman.conf "$@"
        }
        back_up() { $AS mkdir -p s/incoming; flush; barman archive-wal s; barman backup s; }
        commit() { insert $1 $2; flush; barman archive-wal s; }
        recover() { barman archive-wal s; barman recover s last $PGDATA; }
        newest_log() { grep -l commit- $(ls s/wals/0*/0* | grep -v '\.') | tail -1; }
        cut_log() { truncate -s $(tail_of $1) $1; }
        movable() { echo s/wals; }"#;

    static HOME: Subject = Subject::new("barman", || with(OWN));

    everyday!(HOME, always, long, long);
}
