//! Disk quotas, which the kernel that runs the other tests may lack. With passthrough, the guard
//! does not see the write that a quota refuses.

use super::Machine;

/// `limit KIND ID` gives a user (0), a group (1) or a project (2) 4 MiB, by `quotactl_fd`.
/// `cycle UID GID` writes and deletes twice as much as that, in segments of 1 MiB.
const TOOLS: &str = r#"
    limit() { perl -e 'open DISK, "<", "/mnt/quota" or die; $limits = pack "Q8 L x4", 4096, (0) x 7, 1;
        syscall(443, fileno DISK, 0x80000800 + $ARGV[0], $ARGV[1] + 0, $limits) == 0 or die $!' "$@"; }
    as() { setpriv --reuid $1 --regid $2 --clear-groups "${@:3}"; }
    cycle() { as $1 $2 perl -e 'for (1..8) { open LOG, ">", "$ARGV[0]/$_" or die $!;
        print LOG "x" x (1 << 20) and close LOG and unlink "$ARGV[0]/$_" or die $! }' $DIR; }
    cd /; DIR=/mnt/quota/wal
"#;

pub fn is_left_to_its_owner(machine: &mut Machine) {
    let mut sh = |script: &str| machine.sh(&format!("{TOOLS}{script}"));
    sh("truncate -s 1G /srv/quota.img; mkdir /mnt/quota
        mkfs.ext4 -q -O quota,project -E quotatype=usrquota:grpquota:prjquota /srv/quota.img
        mount -o loop,usrquota,grpquota,prjquota /srv/quota.img /mnt/quota
        mkdir -m 777 $DIR /mnt/quota/project; chattr +P -p 3003 /mnt/quota/project
        limit 0 3001; limit 1 3002; limit 2 3003
        echo 'quarantine.min_free = \"0%\"' >/etc/quota.toml; walguard mount $DIR --policy /etc/quota.toml
        as 3000 3000 sh -c \"echo unlimited >$DIR/other; rm $DIR/other\"")
    .ok();

    // With no margin, entries give way only to a call that the guard sees.
    assert!(sh("cycle 3001 3000").stderr.contains("quota exceeded"));
    sh("as 3001 3000 fallocate -l 2M $DIR/large; rm $DIR/large $DIR/[1-8]").ok();
    sh("echo 'quarantine.max_size = \"100%\"' >/etc/quota.toml; walguard reload $DIR").ok();
    sh("cycle 3001 3000; cycle 3000 3002").ok();
    let other = sh("walguard restore $DIR other >&2; cat $DIR/other");
    assert_eq!(other.ok(), "unlimited", "one owner's quota costs no other an entry");

    sh("walguard lease take $DIR log --kind recovery --ttl 1h
        as 3001 3000 sh -c \"umask 027; head -c 2M /dev/urandom >$DIR/log\"")
    .ok();
    sh("truncate -s 0 $DIR/log").exits(1).says("quota exceeded");
    let restored =
        sh("rm $DIR/log; walguard restore $DIR --unsafe >&2; stat -c '%u %g %a %s' $DIR/log");
    assert_eq!(restored.ok(), "3001 3000 640 2097152");

    sh("walguard unmount $DIR; DIR=/mnt/quota/project; walguard mount $DIR --policy /etc/quota.toml
        cycle 3000 3000; walguard unmount $DIR")
    .ok();
}
