//! HBASE-7643, between the release's own archiver and cleaner. It is a true race that loses a few
//! files in some hundreds, or none, so only the guarded side is asserted.

use super::*;

const REGIONS: usize = 150;
const LIBRARIES_OF_0_94: &str = "org.apache.hadoop:hadoop-core:1.0.4 com.google.guava:guava:11.0.2 \
    commons-logging:commons-logging:1.1.1 log4j:log4j:1.2.17 commons-io:commons-io:2.1 \
    commons-configuration:commons-configuration:1.6 commons-lang:commons-lang:2.5 \
    com.google.protobuf:protobuf-java:2.4.0a org.apache.zookeeper:zookeeper:3.4.5";

/// A snapshot finds its file in the region or in the archive, so either will do.
fn assert_nothing_is_lost(jars: &str, program: &str) {
    let mnt = TestMount::guarded("profile = 'hbase'");
    java(&mnt, jars, program, &format!("$DIR {REGIONS}"));
    let whole = "find . -path '*/cf/0*' -size 32c -printf '%f\\n' | sort -u | wc -l";
    assert_eq!(mnt.sh(whole).ok(), REGIONS.to_string());
    assert!(!journalled(&mnt, "denied").is_empty(), "the cleaner never came in between");
    mnt.assert_no_alarm();
}

#[test]
fn the_cleaner_of_0_94_takes_nothing_from_the_archiver() {
    for version in ["0.94.4", "0.94.5"] {
        let jars = jars(&format!("org.apache.hbase:hbase:{version} {LIBRARIES_OF_0_94}"));
        assert_nothing_is_lost(&jars, "Archiver094");
    }
}

#[test]
fn the_cleaner_of_2_6_takes_nothing_from_the_archiver() {
    let jars = jars("--with-dependencies org.apache.hbase:hbase-server:2.6.4-hadoop3");
    assert_nothing_is_lost(&jars, "Archiver26");
}
