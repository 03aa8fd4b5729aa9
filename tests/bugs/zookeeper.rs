use super::*;

const POLICY: &str = "profile = 'zookeeper'";
const LIBRARIES: &str = "org.slf4j:slf4j-api:1.7.25 commons-lang:commons-lang:2.6 \
    io.dropwizard.metrics:metrics-core:3.2.5 org.xerial.snappy:snappy-java:1.1.7";

fn release(version: &str) -> String {
    let mut own = format!("org.apache.zookeeper:zookeeper:{version}");
    if !version.starts_with("3.4.") {
        own += &format!(" org.apache.zookeeper:zookeeper-jute:{version}");
    }
    jars(&format!("{own} {LIBRARIES}"))
}

/// Starts a server, takes the steps, kills it, and returns how many nodes it had.
fn serve(mnt: &TestMount, version: &str, steps: &str) -> u32 {
    java(mnt, &release(version), "Keeper", &format!("$DIR {steps} | tail -1")).parse().unwrap()
}

/// ZOOKEEPER-2574.
#[test]
fn the_purge_takes_the_log_that_spans_the_snapshots() {
    let nodes_after_a_purge = |mnt: &TestMount, version| {
        let steps = "50 roll 50 snapshot 100 snapshot 100 snapshot 300 purge 200 roll 200";
        assert_eq!(serve(mnt, version, steps), 1000);
        serve(mnt, version, "")
    };
    assert!(nodes_after_a_purge(&TestMount::new(), "3.4.9") <= 500);

    let mnt = TestMount::guarded(POLICY);
    assert_eq!(nodes_after_a_purge(&mnt, "3.4.9"), 1000);
    assert_saved(&mnt, "log.");

    let mnt = TestMount::guarded(POLICY);
    assert_eq!(nodes_after_a_purge(&mnt, "3.4.10"), 1000);
    mnt.assert_no_alarm();
}

/// ZOOKEEPER-3231.
#[test]
fn the_purge_keeps_three_torn_snapshots_and_takes_the_last_whole_one() {
    let nodes_after_a_purge = |version, policy: Option<&str>| {
        let mnt = TestMount::new();
        serve(&mnt, version, &"200 roll snapshot ".repeat(5));
        // As a full disk leaves them.
        mnt.sh("cd version-2; ls -t snapshot.* | sed -n 1,3p | xargs truncate --size 1000").ok();
        policy.inspect(|policy| mnt.mount(policy));
        let purge = "java org.apache.zookeeper.server.PurgeTxnLog $DIR $DIR -n 3";
        run(mnt.shell(purge).env("CLASSPATH", release(version))).ok();
        (serve(&mnt, version, ""), mnt)
    };
    assert_eq!(nodes_after_a_purge("3.5.10", None).0, 0);

    let (nodes, mnt) = nodes_after_a_purge("3.5.10", Some(POLICY));
    assert_eq!(nodes, 1000);
    assert_saved(&mnt, "snapshot.");

    let (nodes, mnt) = nodes_after_a_purge("3.6.0", Some(POLICY));
    assert_eq!(nodes, 1000);
    mnt.assert_no_alarm();
}
