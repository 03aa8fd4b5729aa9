//! The commands of the page on clusters, as they are written.

use super::*;
use crate::operator::manual::commands_under;
use crate::support::*;

#[test]
fn the_page_sets_a_cluster_up_makes_room_retires_a_host_and_goes_back() {
    let disk = TestMount::on_disk(200, "mkfs.ext4 -m 0", "defaults");
    let hosts = Hosts::new(2, EtcdServer::start(1), disk);
    let (own, db3) = (&hosts.shared, &hosts[1]);
    let follow = |heading| {
        let commands = commands_under("cluster.md", heading);
        own.sh(&format!("cd /; POLICY=$BASE/shared.toml\n{commands}")).ok()
    };
    let policy = hosts.policy(1, "quarantine = { max_size = '100%', min_free = '0%' }");
    db3.mount(&policy.replace("'h1'", "'db3'"));
    std::fs::write(own.base.join("shared.toml"), policy).unwrap();
    db3.sh("echo kept >leased; fallocate -l 120MiB old").ok();
    db3.lease("leased");
    db3.sh("rm old").ok();
    db3.unmount();
    assert!(follow("Setting it up").contains("db3 has no guard now"));
    follow("Retiring a host");

    hosts.etcd.kill_all();
    own.sh("rm leased").ok();
    wait_for("the guard to notice", || own.status()["cluster"]["etcd"].is_null());
    follow("A full disk without etcd");
    assert_eq!((own.paths("routine").len(), own.paths("unsafe").len()), (0, 1));

    own.unmount();
    follow("Going back to one host");
    own.mount(NO_RULES);
    own.restore_as_check_says();
    assert_eq!(own.read("leased"), "kept\n");
}
