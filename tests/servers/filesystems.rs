use crate::support::*;

#[test]
fn everyone_can_work_and_accidents_are_undone_on_a_filesystem_without_acls() {
    let ramfs = TestMount::new();
    ramfs.sh("mount -t ramfs ramfs $DIR").ok();
    for mnt in [TestMount::on_disk(256, "mkfs.btrfs", "noacl"), ramfs] {
        mnt.sh("chmod 777 .; mkdir -m 777 wal; for n in 1 2 3; do echo $n >wal/$n; done; chmod 666 wal/*").ok();
        mnt.mount("");
        mnt.lease("wal/*");
        let accidents = "cd $0/wal; cat 1; rm 1; echo new >new; mv new 2; : >3";
        assert_eq!(run(as_user("nobody", "sh").args(["-ec", accidents]).arg(&mnt.dir)).ok(), "1");
        assert_eq!(mnt.paths("unsafe"), ["wal/1", "wal/2", "wal/3", "wal/new"]);
        mnt.wg("restore", &["wal/[123]", "--replace"]).ok();
        assert_eq!(mnt.sh("cat wal/[123]").ok(), "1\n2\n3");
    }
}
