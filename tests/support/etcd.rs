//! A real etcd on loopback, for a cluster of guards.

use std::path::Path;
use std::process::Command;

use parking_lot::Mutex;
use rustix::process::Signal;
use tempfile::TempDir;

use super::{Background, Run, own_loopback, run, wait_for};

pub struct EtcdServer {
    members: Vec<Mutex<Option<Background>>>,
    ip: String,
    /// For the servers, and for `etcdctl`.
    options: [String; 2],
    /// In memory, so that other tests' syncs cannot make it miss its heartbeats.
    home: TempDir,
}

impl EtcdServer {
    pub fn start(members: usize) -> Self {
        Self::start_with(members, &own_loopback(), ["", ""])
    }

    pub fn start_with(members: usize, ip: &str, options: [&str; 2]) -> Self {
        let (home, options) =
            (tempfile::tempdir_in("/dev/shm").unwrap(), options.map(String::from));
        let etcd = Self {
            members: (0..members).map(|_| Mutex::default()).collect(),
            ip: ip.into(),
            options,
            home,
        };
        etcd.restart();
        etcd
    }

    /// It has each member's data in `mN.etcd`.
    pub fn home(&self) -> &Path {
        self.home.path()
    }

    /// As `IP:PORT`.
    pub fn addresses(&self) -> Vec<String> {
        (0..self.members.len()).map(|member| format!("{}:{}", self.ip, 12_000 + member)).collect()
    }

    pub fn urls(&self) -> Vec<String> {
        let scheme = if self.options[0].contains("--cert-file") { "https" } else { "http" };
        self.addresses().iter().map(|address| format!("{scheme}://{address}")).collect()
    }

    /// Starts the members that are down, and waits until etcd takes writes.
    pub fn restart(&self) {
        let peer = |member: usize| format!("http://{}:{}", self.ip, 13_000 + member);
        let all: Vec<_> = (0..self.members.len()).map(|it| format!("m{it}={}", peer(it))).collect();
        for (member, url) in self.urls().into_iter().enumerate() {
            let (peer, all, options) = (peer(member), all.join(","), &self.options[0]);
            let arguments = format!(
                "--pdeathsig KILL etcd --name m{member} --listen-client-urls {url} --advertise-client-urls {url} \
                 --listen-peer-urls {peer} --initial-advertise-peer-urls {peer} --initial-cluster {all} \
                 --heartbeat-interval 50 --election-timeout 500 --bcrypt-cost 4 --enable-grpc-gateway=false {options}"
            );
            let mut server = Command::new("setpriv");
            server.args(arguments.split_whitespace()).current_dir(self.home.path());
            self.members[member].lock().get_or_insert_with(|| Background::start(&mut server));
        }
        wait_for("etcd", || self.ask("put /alive yes").code == 0);
    }

    pub fn kill(&self, member: usize) {
        self.members[member].lock().take().map(|server| server.stop(Signal::KILL));
    }

    pub fn kill_all(&self) {
        (0..self.members.len()).for_each(|member| self.kill(member));
    }

    /// Leaves it stopped, with nothing of what it had.
    pub fn wipe(&mut self) {
        self.kill_all();
        self.home = tempfile::tempdir_in("/dev/shm").unwrap();
    }

    pub fn leader(&self) -> usize {
        let mut leader = None;
        wait_for("a leader", || {
            let members: Vec<serde_json::Value> =
                serde_json::from_str(&self.ask("endpoint status -w json").stdout)
                    .unwrap_or_default();
            let leads = members
                .iter()
                .find(|it| it["Status"]["leader"] == it["Status"]["header"]["member_id"]);
            leader =
                leads.and_then(|it| self.urls().iter().position(|url| it["Endpoint"] == **url));
            leader.is_some()
        });
        leader.unwrap()
    }

    /// Runs `etcdctl`. The words of `command` are split at spaces.
    pub fn ask(&self, command: &str) -> Run {
        let arguments =
            format!("--endpoints {} {} {command}", self.urls().join(","), self.options[1]);
        run(Command::new("etcdctl").args(arguments.split_whitespace()).env("ETCDCTL_API", "3"))
    }
}
