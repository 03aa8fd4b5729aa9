//! Kafka.

use super::sides::DataPath;
use super::*;

fn functions() -> String {
    let own = r#"
        set_up() { kafka create:a; }
        commit() { kafka commit:a:$1:$2; }
        holds() { kafka keys:a; }
        newest_log() { ls a-0/*.log | tail -1; }
        # A segment may have fewer than three commits.
        cut_log() { truncate -s -100 $1; }
        movable() { echo a-0; }"#;
    [crate::profiles::kafka::KAFKA.script, own].concat()
}

static KAFKA: Subject = Subject::new("kafka", functions);

everyday!(KAFKA, long, long, long);

#[test]
fn the_first_sync_of_a_file_counts_without_passthrough() {
    let scenario = everyday::a_log_is_healed_in_data_that_was_copied_in;
    KAFKA.compare_on(&[DataPath::NoPassthrough], scenario);
}

/// The broker refuses to start if two of its directories have the same partition.
fn move_a_partition(how: &str) {
    KAFKA.compare(|sides| {
        sides.sh(
            "mkdir $BASE/disk; grep -v directory.id meta.properties >$BASE/disk/meta.properties
                  echo log.dirs=$DIR,$BASE/disk >$BASE/more.properties",
        );
        sides.work();
        sides.halt();
        sides.sh(how);
        sides.start_intact();
    });
}

#[test]
fn a_partition_moved_to_another_log_dir_by_mv_stays_there() {
    move_a_partition("mv a-0 $BASE/disk");
}

#[test]
#[ignore = "needs --long"]
fn a_partition_moved_to_another_log_dir_by_cp_and_rm_stays_there() {
    move_a_partition("cp -a a-0 $BASE/disk; rm -r a-0");
}
