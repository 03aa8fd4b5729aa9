use super::*;

const POLICY: &str = "profile = 'rocksdb'";

/// Runs the application, and then counts its keys after a restart.
fn keys_after(mnt: &TestMount, version: &str, command: &str) -> String {
    let jars = jars(&format!("org.rocksdb:rocksdbjni:{version}:linux64"));
    java(mnt, &jars, "Rocks", &format!("{command} $DIR"));
    java(mnt, &jars, "Rocks", "count $DIR")
}

fn assert_guarded(command: &str, [broken, fixed]: [&str; 2], victim: &str) {
    assert_eq!(keys_after(&TestMount::new(), broken, command), "0");

    let mnt = TestMount::guarded(POLICY);
    assert_eq!(keys_after(&mnt, broken, command), "1000");
    assert_saved(&mnt, victim);

    let mnt = TestMount::guarded(POLICY);
    assert_eq!(keys_after(&mnt, fixed, command), "1000");
    mnt.assert_no_alarm();
}

/// facebook/rocksdb#14881.
#[test]
fn closing_a_read_only_handle_deletes_the_writers_tables() {
    assert_guarded("read-beside-the-writer", ["11.1.1", "11.1.2"], ".sst");
}

/// facebook/rocksdb#12865.
#[test]
fn failing_to_write_a_new_manifest_deletes_the_one_in_force() {
    assert_guarded("fail-a-new-manifest", ["9.4.0", "9.5.2"], "MANIFEST-");
}
