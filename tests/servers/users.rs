use crate::support::*;

/// Opens a path until it fails, prints how often that worked, and keeps them all.
const FLOOD: &str = r#"my @all; while (open my $file, "<", $ARGV[0]) { push @all, $file }
    my $why = "$!"; open my $out, ">", $ARGV[1]; print $out scalar(@all), " $why"; close $out; sleep"#;

#[test]
fn no_user_can_use_up_the_descriptors_that_another_needs() {
    for (flooder, other) in [("nobody", "postgres"), ("postgres", "nobody")] {
        let mnt = TestMount::new();
        mnt.set_policy("");
        mnt.sh("echo bytes >file; chown postgres . file; install -m 666 /dev/null $BASE/count
                cd /; ulimit -n 2000; walguard mount $DIR --log $BASE/guard.log")
            .ok();
        let mut flood = as_user(flooder, "prlimit");
        flood
            .args(["--nofile=4000", "perl", "-e", FLOOD])
            .arg(&mnt.dir)
            .arg(mnt.base.join("count"));
        let _flood = Background::start(&mut flood);
        let count = || std::fs::read_to_string(mnt.base.join("count")).unwrap();
        wait_for("the flood to end", || count().ends_with("Too many open files"));
        mnt.sh("exec 3>>log 4<file; rm log; walguard check . || walguard restore . --unsafe").ok();
        if other == "postgres" {
            run(as_user(other, "tee").arg(mnt.path("file")).arg(mnt.path("new"))).ok();
        } else {
            assert_eq!(run(as_user(other, "cat").arg(mnt.path("file"))).ok(), "bytes");
        }
    }
}

#[test]
fn check_warns_of_a_directory_that_is_unguarded_or_only_observed() {
    let mnt = TestMount::new();
    mnt.wg("check", &[]).exits(0).says("has never been guarded");
    mnt.wg("check", &["--require-enforcing"]).exits(1).says("not mounted");
    mnt.mount("mode = 'observe'");
    mnt.wg("check", &["--require-mounted"]).exits(0).says("only observes");
    mnt.wg("check", &["--require-enforcing"]).exits(1).says("only observes");
    mnt.set_policy("");
    mnt.wg("reload", &[]).ok();
    assert_eq!(
        mnt.wg("check", &["--require-enforcing", "--json"]).exits(0).json()["enforcing"],
        true
    );
}

#[test]
fn selinux_labels_are_accepted_from_the_command_line_and_from_fstab() {
    let (mnt, label) = (TestMount::new(), "system_u:object_r:postgresql_db_t:s0:c1,c2");
    mnt.try_mount("", &["--context", "db_t\",suid"]).exits(2).says("USER:ROLE:TYPE");
    let helper = concat!(env!("CARGO_MANIFEST_DIR"), "/mount/mount.fuse.walguard");
    let mount = |options: &str| {
        mnt.sh(&format!("cd /; '{helper}' walguard $DIR -o '{options}',log=$BASE/guard.log"))
    };
    mount(&format!("context=\"{label}")).exits(1).says("a quote is not closed");
    mount(&format!("context=\"{label}\",profile=etcd")).ok();
    assert_eq!(mnt.status()["profile"], "etcd");
}
