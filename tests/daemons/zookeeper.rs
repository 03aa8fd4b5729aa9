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
    command.arg("-Djava.library.path=/usr/lib/x86_64-linux-gnu/jni:/usr/lib/aarch64-linux-gnu/jni");
    command
}

fn purge(logs: &Path, snapshots: &Path) {
    let class = "org.apache.zookeeper.server.PurgeTxnLog";
    run(java().arg(class).arg(logs).arg(snapshots).args(["-n", "3"])).ok();
}

/// Settings in `$BASE/extra.cfg`, if there is one, are added.
fn spawn(mnt: &TestMount, host: &str, settings: &str) -> Background {
    let (config, extra) =
        (mnt.base.join(host), std::fs::read_to_string(mnt.base.join("extra.cfg")));
    let settings = format!(
        "clientPortAddress={host}\nclientPort=2181\nadmin.enableServer=false\npreAllocSize=64\n{settings}\n{}",
        extra.unwrap_or_default()
    );
    std::fs::write(&config, settings).unwrap();
    Background::start(java().arg("org.apache.zookeeper.server.quorum.QuorumPeerMain").arg(config))
}

struct ZooKeeper {
    server: Background,
    session: Session,
}

impl ZooKeeper {
    fn start(mnt: &TestMount, snap_count: u32) -> Self {
        Self::start_with(mnt, &mnt.dir, snap_count)
    }

    /// The logs are in DIR. Every start takes a snapshot.
    fn start_with(mnt: &TestMount, data_dir: &Path, snap_count: u32) -> Self {
        Self::try_start(mnt, data_dir, snap_count).unwrap()
    }

    fn try_start(mnt: &TestMount, data_dir: &Path, snap_count: u32) -> Result<Self, Run> {
        let (data_dir, logs) = (data_dir.display(), mnt.dir.display());
        let settings = format!(
            "dataDir={data_dir}\ndataLogDir={logs}\nsnapCount={snap_count}\ntickTime=30000"
        );
        let host = own_loopback();
        Self::connect(spawn(mnt, &host, &settings), &host)
    }

    fn connect(mut server: Background, host: &str) -> Result<Self, Run> {
        let mut session = None;
        wait_within(3 * PATIENCE, "ZooKeeper", || {
            session = Session::open(host).ok();
            session.is_some() || !server.is_running()
        });
        let Some(session) = session else { return Err(server.wait()) };
        Ok(Self { server, session })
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
    fn open(host: &str) -> io::Result<Self> {
        let mut session = Self(TcpStream::connect((host, 2181))?);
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
fn fill_and_crash(mnt: &TestMount, data_dir: &Path) {
    for (prefix, count, snap_count) in [("early", 150, OFTEN), ("late", 25, NEVER)] {
        let mut zookeeper = ZooKeeper::start_with(mnt, data_dir, snap_count);
        zookeeper.add(prefix, count);
        zookeeper.crash();
    }
}

/// The paths of the logs or the snapshots, oldest first.
fn files(mnt: &TestMount, kind: &str) -> Vec<String> {
    let found = mnt.sh(&format!("ls version-2/{kind}.*")).ok();
    let mut paths: Vec<_> = found.lines().map(str::to_owned).collect();
    paths.sort_by_key(String::len);
    paths
}

#[test]
fn unguarded_it_starts_with_nodes_missing_when_the_logs_are_deleted() {
    let mnt = TestMount::new();
    fill_and_crash(&mnt, &mnt.dir);
    mnt.sh("rm version-2/log.*").ok();
    assert_eq!(ZooKeeper::start(&mnt, NEVER).nodes(), 150);
}

#[test]
fn every_node_comes_back_after_the_logs_are_deleted_even_if_the_snapshots_went_first() {
    let mnt = TestMount::guarded(POLICY);
    fill_and_crash(&mnt, &mnt.dir);
    let (mut logs, snapshots) = (files(&mnt, "log"), files(&mnt, "snapshot"));
    mnt.sh(&format!("rm {}", logs.join(" "))).ok();
    assert_eq!(mnt.paths("unsafe"), logs[logs.len() - 2..]);
    mnt.restore_as_check_says();

    mnt.sh(&format!("rm {}; rm version-2/log.*", snapshots.join(" "))).ok();
    logs.extend(snapshots.last().cloned());
    logs.sort();
    assert_eq!(mnt.paths("unsafe"), logs);
    mnt.restore_as_check_says();
    assert_eq!(ZooKeeper::start(&mnt, NEVER).nodes(), 175);
}

#[test]
fn a_plain_start_heals_deleted_logs_and_a_wipe_can_refuse_it() {
    let mnt = TestMount::guarded(&format!("{POLICY}\n{REFUSE}"));
    fill_and_crash(&mnt, &mnt.dir);
    mnt.sh("rm version-2/log.*; echo 1 > zookeeper_server.pid").ok();
    assert_eq!(ZooKeeper::start(&mnt, NEVER).nodes(), 175);
    mnt.sh("rm version-2/snapshot.*").ok();
    assert_eq!(ZooKeeper::start(&mnt, NEVER).nodes(), 175);
    mnt.wg("check", &[]).ok();

    let mnt = TestMount::guarded(&format!("{POLICY}\n{REFUSE}"));
    mnt.sh("echo 1 > myid").ok();
    fill_and_crash(&mnt, &mnt.dir);
    mnt.sh("rm -r version-2").ok();
    mnt.assert_refused(|| ZooKeeper::try_start(&mnt, &mnt.dir, NEVER).is_ok());
}

#[test]
fn every_node_comes_back_though_zookeeper_has_since_given_the_same_zxids_out_again() {
    let mnt = TestMount::guarded(&format!("{POLICY}\nstart.heal = false"));
    fill_and_crash(&mnt, &mnt.dir);
    mnt.sh("rm version-2/log.*").ok();
    let mut unaware = ZooKeeper::start(&mnt, OFTEN);
    assert_eq!(unaware.nodes(), 150);
    unaware.add("stray", 60);
    unaware.crash();
    mnt.restore_as_check_says();
    assert_eq!(ZooKeeper::start(&mnt, NEVER).nodes(), 175);
}

#[test]
fn restoring_a_log_that_was_deleted_live_leaves_the_later_ones_alone() {
    let mnt = TestMount::guarded(POLICY);
    let mut zookeeper = ZooKeeper::start(&mnt, OFTEN);
    mnt.sh("rm version-2/log.*").ok();
    zookeeper.add("node", 70);
    zookeeper.crash();
    let later = files(&mnt, "log");
    mnt.wg("restore", &["version-2/log.1", "--replace"]).ok();
    assert_eq!(files(&mnt, "log")[1..], later);
    assert_eq!(ZooKeeper::start(&mnt, NEVER).nodes(), 70);
}

#[test]
fn logs_kept_apart_are_judged_by_the_snapshots_in_the_data_directory() {
    let mnt = TestMount::new();
    let data_dir = mnt.base.join("elsewhere");
    fill_and_crash(&mnt, &data_dir);
    mnt.try_mount(POLICY, &[]).exits(1).says("[reader.zookeeper]");
    mnt.mount(&format!("{POLICY}\nreader.zookeeper.data_dir = {data_dir:?}"));
    purge(&mnt.dir, &data_dir);
    assert!(mnt.paths("routine").contains(&"version-2/log.1".into()));
    mnt.assert_no_alarm();

    // The purge is judged like anyone else. This one is given the wrong server's snapshots.
    let logs = files(&mnt, "log");
    mnt.sh("cd $BASE; mkdir -p other/version-2; model=$(ls -t elsewhere/version-2/* | sed -n 1p)
            for zxid in f001 f002 f003; do cp $model other/version-2/snapshot.$zxid; done")
        .ok();
    purge(&mnt.dir, &mnt.base.join("other"));
    assert!(mnt.paths("unsafe").contains(&logs[logs.len() - 2]));
}

#[test]
fn a_healthy_life_raises_no_alarm_and_makes_no_copy() {
    let mnt = TestMount::guarded(POLICY);
    let mut zookeeper = ZooKeeper::start(&mnt, NEVER);
    zookeeper.add("a", 25);
    zookeeper.crash();

    let mut zookeeper = ZooKeeper::start(&mnt, OFTEN);
    zookeeper.add("b", 150);
    purge(&mnt.dir, &mnt.dir);
    assert_eq!(zookeeper.nodes(), 175);
    zookeeper.server.stop(Signal::TERM);
    let purged = mnt.paths("routine");
    assert!(
        ["log.1", "snapshot.0"].iter().all(|name| purged.contains(&format!("version-2/{name}")))
    );
    mnt.assert_no_alarm();
    assert_eq!(mnt.status()["copies"], 0);
}

#[test]
fn a_follower_may_cut_its_logs_back_to_agree_with_its_leader() {
    let mnt = TestMount::guarded(POLICY);
    let mut zookeeper = ZooKeeper::start(&mnt, OFTEN);
    zookeeper.add("node", 70);
    zookeeper.crash();
    let logs = files(&mnt, "log");

    // What a follower calls when its leader says so, without the wait for an election.
    let source = "class Follower { public static void main(String[] dir) throws Exception {
        new org.apache.zookeeper.server.persistence.FileTxnLog(new java.io.File(dir[0])).truncate(5);
    } }";
    std::fs::write(mnt.base.join("Follower.java"), source).unwrap();
    run(java().arg(mnt.base.join("Follower.java")).arg(mnt.path("version-2"))).ok();
    assert!(logs.len() > 1 && files(&mnt, "log") == logs[..1]);
    mnt.assert_no_alarm();
    assert_eq!(mnt.status()["copies"], 0);
}

#[test]
fn an_ensemble_with_elections_raises_no_alarm_and_makes_no_copy() {
    let (mnt, hosts) = (TestMount::guarded(POLICY), [(); 3].map(|()| own_loopback()));
    mnt.sh("for id in 0 1 2; do mkdir $id; echo $id >$id/myid; done").ok();
    let servers = [0, 1, 2].map(|id| format!("server.{id}={}:2888:3888\n", hosts[id])).concat();
    let member = |id: usize| {
        let timing = "tickTime=2000\ninitLimit=30\nsyncLimit=30\nmaxSessionTimeout=600000";
        let dir = mnt.path(id.to_string());
        spawn(
            &mnt,
            &hosts[id],
            &format!("dataDir={}\nsnapCount={OFTEN}\n{timing}\n{servers}", dir.display()),
        )
    };
    // Each pair in turn elects a leader, and brings a member that has fallen behind up to date.
    for (round, [one, other]) in (0..).zip([[0, 1], [1, 2], [2, 0]]) {
        let (server, _other) = (member(one), member(other));
        let Ok(mut zookeeper) = ZooKeeper::connect(server, &hosts[one]) else {
            panic!("it did not start")
        };
        assert_eq!(zookeeper.nodes(), 70 * round);
        zookeeper.add(&format!("{round}-"), 70);
        purge(&mnt.path(one.to_string()), &mnt.path(one.to_string()));
    }
    let routine = mnt.paths("routine");
    assert!(["currentEpoch", "log."].iter().all(|name| routine.iter().any(|it| it.contains(name))));
    mnt.assert_no_alarm();
    assert_eq!(mnt.status()["copies"], 0);
}

#[test]
fn a_compressed_snapshot_frees_the_logs_before_it_only_while_it_is_whole() {
    for method in ["gz", "snappy"] {
        let mnt = TestMount::guarded(POLICY);
        mnt.sh(&format!("echo snapshot.compression.method={method} >$BASE/extra.cfg")).ok();
        fill_and_crash(&mnt, &mnt.dir);
        let (logs, newest) = (files(&mnt, "log"), files(&mnt, "snapshot").pop().unwrap());
        let explain = || mnt.sh(&format!("walguard why {}", logs[0])).ok();
        assert!(
            newest.ends_with(method) && explain().contains(&format!("{newest} makes it obsolete"))
        );
        mnt.sh(&format!("printf torn | dd of={newest} bs=1 seek=100 conv=notrunc")).ok();
        assert!(!explain().contains(&newest));
    }
}

#[test]
fn an_alarm_settles_when_the_server_snapshots_past_the_log_unless_it_started_without_it() {
    let mnt = TestMount::guarded(&format!("{POLICY}\nstart.heal = false"));
    let mut zookeeper = ZooKeeper::start(&mnt, OFTEN);
    mnt.sh("rm version-2/log.*; not walguard check .").ok();
    zookeeper.add("a", 70);
    wait_for("the alarm to settle", || mnt.wg("check", &[]).code == 0);
    zookeeper.crash();

    let lost = files(&mnt, "log").pop().unwrap();
    mnt.sh(&format!("rm {lost}")).ok();
    let mut unaware = ZooKeeper::start(&mnt, OFTEN);
    // This one settles, which shows that the first has had its chance.
    unaware.add("b", 50);
    mnt.sh(&format!("rm {}", files(&mnt, "log").pop().unwrap())).ok();
    unaware.add("c", 70);
    wait_for("the later alarm to settle", || mnt.paths("unsafe").len() < 2);
    assert_eq!(mnt.paths("unsafe"), [lost]);
}
