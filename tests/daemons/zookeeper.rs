//! ZooKeeper under the `zookeeper` profile.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::Command;

use rustix::process::Signal;

use crate::support::*;

const POLICY: &str = r#"profile = "zookeeper""#;

/// With this `snapCount`, a new log and a snapshot come every 10 to 20 transactions.
const OFTEN: u32 = 20;
const NEVER: u32 = 100_000;

fn java() -> Command {
    let mut command = Command::new("java");
    command.args(["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData", "-Xmx256m"]);
    command.args(["-cp", "/usr/share/java/zookeeper.jar:/usr/share/java/slf4j-simple.jar"]);
    command
}

fn purge(logs: &Path, snapshots: &Path) {
    let class = "org.apache.zookeeper.server.PurgeTxnLog";
    run(java().arg(class).arg(logs).arg(snapshots).args(["-n", "3"])).ok();
}

struct ZooKeeper {
    server: Background,
    session: Session,
}

impl ZooKeeper {
    fn start(bed: &Bed, snap_count: u32) -> Self {
        Self::start_with(bed, &bed.dir, snap_count)
    }

    /// The logs are in DIR. Every start takes a snapshot.
    fn start_with(bed: &Bed, data_dir: &Path, snap_count: u32) -> Self {
        let (port, config) = (free_port(), bed.base.join("zoo.cfg"));
        let settings = format!(
            "dataDir={}\ndataLogDir={}\nclientPortAddress=127.0.0.1\nclientPort={port}\n\
             admin.enableServer=false\nsnapCount={snap_count}\npreAllocSize=64\ntickTime=30000\n",
            data_dir.display(),
            bed.dir.display()
        );
        std::fs::write(&config, settings).unwrap();
        let class = "org.apache.zookeeper.server.ZooKeeperServerMain";
        let mut server = Background::start(java().arg(class).arg(config));
        let mut session = None;
        wait_for("ZooKeeper", || {
            session = Session::open(port).ok();
            session.is_some() || !server.is_running()
        });
        let Some(session) = session else { panic!("{:#?}", server.wait()) };
        Self { server, session }
    }

    fn add(&mut self, prefix: &str, count: u32) {
        const CREATE: u32 = 1;
        let open_to_all = [int(1), int(31), text("world"), text("anyone")].concat();
        for n in 0..count {
            let path = text(&format!("/{prefix}{n}"));
            self.session.call(CREATE, &[path, text("value"), open_to_all.clone(), int(0)].concat());
        }
    }

    /// Not counting the built-in `/zookeeper`.
    fn nodes(&mut self) -> u32 {
        const GET_CHILDREN: u32 = 8;
        let reply = self.session.call(GET_CHILDREN, &[text("/"), vec![0]].concat());
        u32::from_be_bytes(*reply.first_chunk().unwrap()) - 1
    }

    fn crash(self) {
        self.server.stop(Signal::KILL);
    }
}

/// As much of the client protocol as these tests need. The real client would be another JVM.
struct Session(TcpStream);

impl Session {
    fn open(port: u16) -> io::Result<Self> {
        let mut session = Self(TcpStream::connect(("127.0.0.1", port))?);
        session.0.set_read_timeout(Some(PATIENCE / 4))?;
        // A version and a last zxid, the timeout, then no session id and no password.
        session
            .exchange(&[vec![0; 12], int(600_000), vec![0; 8], int(16), vec![0; 17]].concat())?;
        session.0.set_read_timeout(Some(PATIENCE))?;
        Ok(session)
    }

    fn call(&mut self, operation: u32, request: &[u8]) -> Vec<u8> {
        let mut reply = self.exchange(&[&int(1), &int(operation), request].concat()).unwrap();
        assert_eq!(reply[12..16], [0; 4], "ZooKeeper gave an error code");
        reply.split_off(16)
    }

    fn exchange(&mut self, request: &[u8]) -> io::Result<Vec<u8>> {
        self.0.write_all(&[&int(request.len() as u32), request].concat())?;
        let mut length = [0; 4];
        self.0.read_exact(&mut length)?;
        let mut reply = vec![0; u32::from_be_bytes(length) as usize];
        self.0.read_exact(&mut reply).map(|()| reply)
    }
}

fn int(value: u32) -> Vec<u8> {
    value.to_be_bytes().to_vec()
}

fn text(value: &str) -> Vec<u8> {
    [&int(value.len() as u32), value.as_bytes()].concat()
}

/// Leaves 175 nodes: 150 in the newest snapshot and in obsolete logs, and 25 only in the last log.
fn fill_and_crash(bed: &Bed, data_dir: &Path) {
    for (prefix, count, snap_count) in [("early", 150, OFTEN), ("late", 25, NEVER)] {
        let mut zookeeper = ZooKeeper::start_with(bed, data_dir, snap_count);
        zookeeper.add(prefix, count);
        zookeeper.crash();
    }
}

/// The paths of the logs or the snapshots, oldest first.
fn files(bed: &Bed, kind: &str) -> Vec<String> {
    let found = bed.sh(&format!("ls version-2/{kind}.*")).ok();
    let mut paths: Vec<_> = found.lines().map(str::to_owned).collect();
    paths.sort_by_key(String::len);
    paths
}

#[test]
fn unguarded_it_starts_with_nodes_missing_when_the_logs_are_deleted() {
    let bed = Bed::new();
    fill_and_crash(&bed, &bed.dir);
    bed.sh("rm version-2/log.*").ok();
    assert_eq!(ZooKeeper::start(&bed, NEVER).nodes(), 150);
}

#[test]
fn every_node_comes_back_after_the_logs_are_deleted_even_if_the_snapshots_went_first() {
    let bed = Bed::guarded(POLICY);
    fill_and_crash(&bed, &bed.dir);
    let (mut logs, snapshots) = (files(&bed, "log"), files(&bed, "snapshot"));
    bed.sh(&format!("rm {}", logs.join(" "))).ok();
    assert_eq!(bed.paths("unsafe"), logs[logs.len() - 2..]);
    bed.restore_as_check_says();

    bed.sh(&format!("rm {}; rm version-2/log.*", snapshots.join(" "))).ok();
    logs.extend(snapshots.last().cloned());
    logs.sort();
    assert_eq!(bed.paths("unsafe"), logs);
    bed.restore_as_check_says();
    assert_eq!(ZooKeeper::start(&bed, NEVER).nodes(), 175);
}

#[test]
fn every_node_comes_back_though_zookeeper_has_since_given_the_same_zxids_out_again() {
    let bed = Bed::guarded(POLICY);
    fill_and_crash(&bed, &bed.dir);
    bed.sh("rm version-2/log.*").ok();
    let mut unaware = ZooKeeper::start(&bed, OFTEN);
    assert_eq!(unaware.nodes(), 150);
    unaware.add("stray", 60);
    unaware.crash();
    bed.restore_as_check_says();
    assert_eq!(ZooKeeper::start(&bed, NEVER).nodes(), 175);
}

#[test]
fn restoring_a_log_that_was_deleted_live_leaves_the_later_ones_alone() {
    let bed = Bed::guarded(POLICY);
    let mut zookeeper = ZooKeeper::start(&bed, OFTEN);
    bed.sh("rm version-2/log.*").ok();
    zookeeper.add("node", 70);
    zookeeper.crash();
    let later = files(&bed, "log");
    bed.wg("restore", &["--unsafe", "--replace"]).ok();
    assert_eq!(files(&bed, "log")[1..], later);
    assert_eq!(ZooKeeper::start(&bed, NEVER).nodes(), 70);
}

#[test]
fn logs_kept_apart_are_judged_by_the_snapshots_in_the_data_directory() {
    let bed = Bed::new();
    let data_dir = bed.base.join("elsewhere");
    fill_and_crash(&bed, &data_dir);
    bed.try_mount(POLICY, &[]).exits(1).says("[reader.zookeeper]");
    bed.mount(&format!("{POLICY}\nreader.zookeeper.data_dir = {data_dir:?}"));
    purge(&bed.dir, &data_dir);
    assert!(bed.paths("routine").contains(&"version-2/log.1".into()));
    bed.assert_no_alarm();

    // The purge is judged like anyone else. This one is given the wrong server's snapshots.
    let logs = files(&bed, "log");
    bed.sh("cd $BASE; mkdir -p other/version-2; model=$(ls -t elsewhere/version-2/* | sed -n 1p)
            for zxid in f001 f002 f003; do cp $model other/version-2/snapshot.$zxid; done")
        .ok();
    purge(&bed.dir, &bed.base.join("other"));
    assert!(bed.paths("unsafe").contains(&logs[logs.len() - 2]));
}

#[test]
fn a_healthy_life_raises_no_alarm_and_makes_no_copy() {
    let bed = Bed::guarded(POLICY);
    let mut zookeeper = ZooKeeper::start(&bed, NEVER);
    zookeeper.add("a", 25);
    zookeeper.crash();

    let mut zookeeper = ZooKeeper::start(&bed, OFTEN);
    zookeeper.add("b", 150);
    purge(&bed.dir, &bed.dir);
    assert_eq!(zookeeper.nodes(), 175);
    zookeeper.server.stop(Signal::TERM);
    let purged = bed.paths("routine");
    assert!(
        ["log.1", "snapshot.0"].iter().all(|name| purged.contains(&format!("version-2/{name}")))
    );
    bed.assert_no_alarm();
    assert_eq!(bed.status()["copies"], 0);
}

#[test]
fn a_follower_may_cut_its_logs_back_to_agree_with_its_leader() {
    let bed = Bed::guarded(POLICY);
    let mut zookeeper = ZooKeeper::start(&bed, OFTEN);
    zookeeper.add("node", 70);
    zookeeper.crash();
    let logs = files(&bed, "log");

    // What a follower calls when its leader says so, without the wait for an election.
    let source = "class Follower { public static void main(String[] dir) throws Exception {
        new org.apache.zookeeper.server.persistence.FileTxnLog(new java.io.File(dir[0])).truncate(5);
    } }";
    std::fs::write(bed.base.join("Follower.java"), source).unwrap();
    run(java().arg(bed.base.join("Follower.java")).arg(bed.path("version-2"))).ok();
    assert!(logs.len() > 1 && files(&bed, "log") == logs[..1]);
    bed.assert_no_alarm();
    assert_eq!(bed.status()["copies"], 0);
}
