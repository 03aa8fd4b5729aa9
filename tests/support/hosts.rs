//! Several guards on one directory, each standing for a host.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::ops::Index;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use serde_json::Value;

use super::{EtcdServer, TestMount, own_loopback, wait_for};

/// They are named `h0`, `h1` and so on.
pub struct Hosts {
    pub all: Vec<TestMount>,
    pub etcd: EtcdServer,
    cables: Vec<Cable>,
    /// Its DIR has the real files.
    pub shared: TestMount,
}

impl Index<usize> for Hosts {
    type Output = TestMount;

    fn index(&self, host: usize) -> &TestMount {
        &self.all[host]
    }
}

impl Hosts {
    /// Mounted and connected. `policy` may end in more keys of `[cluster]`, after that heading.
    #[track_caller]
    pub fn guarded(count: usize, policy: &str) -> Self {
        let hosts = Self::new(count, EtcdServer::start(1), TestMount::new());
        hosts.mount_all(policy);
        hosts
    }

    pub fn new(count: usize, etcd: EtcdServer, shared: TestMount) -> Self {
        let mut all: Vec<_> = (0..count).map(|_| TestMount::new()).collect();
        all.iter_mut().for_each(|mnt| mnt.backing = Some(shared.dir.clone()));
        all[0].peers = all[1..].iter().map(|mnt| mnt.dir.clone()).collect();
        Self { cables: (0..count).map(|_| Cable::to(&etcd)).collect(), all, etcd, shared }
    }

    #[track_caller]
    pub fn mount_all(&self, policy: &str) {
        (0..self.all.len()).for_each(|host| self.mount(host, policy));
        self.await_agreement();
    }

    #[track_caller]
    pub fn mount(&self, host: usize, policy: &str) {
        self[host].mount(&self.policy(host, policy));
    }

    pub fn policy(&self, host: usize, policy: &str) -> String {
        let (common, more) = policy.split_once("[cluster]").unwrap_or((policy, ""));
        format!(
            "{common}\n[cluster]\netcd = {:?}\nhost = 'h{host}'\n{more}",
            self.cables[host].urls
        )
    }

    /// The `cluster` in a host's status.
    #[track_caller]
    pub fn view(&self, host: usize) -> Value {
        self[host].status()["cluster"].take()
    }

    /// Waits until `observer` sees `host` in this state.
    #[track_caller]
    pub fn await_state(&self, observer: usize, host: usize, state: &str) {
        let is_so = |it: &Value| it["name"] == format!("h{host}") && it["state"] == state;
        wait_for(&format!("h{host} to be {state}"), || {
            self.view(observer)["hosts"].as_array().unwrap().iter().any(is_so)
        });
    }

    /// Waits until all are connected, see each other and name one sweeper, and returns that.
    #[track_caller]
    pub fn await_agreement(&self) -> usize {
        let mut sweepers = Vec::new();
        wait_for("the hosts to agree", || {
            let views: Vec<_> = (0..self.all.len()).map(|host| self.view(host)).collect();
            let count_up = |view: &Value| {
                view["hosts"].as_array().unwrap().iter().filter(|it| it["state"] == "up").count()
            };
            sweepers =
                views.iter().map(|view| view["sweeper"].as_str().map(String::from)).collect();
            sweepers.dedup();
            matches!(sweepers[..], [Some(_)])
                && views.iter().all(|view| count_up(view) == views.len())
        });
        sweepers[0].as_ref().unwrap()[1..].parse().unwrap()
    }

    /// While it is cut, the host's packets to etcd vanish.
    pub fn set_cut(&self, host: usize, is_cut: bool) {
        self.cables[host].is_cut.store(is_cut, Relaxed);
    }
}

/// One host's way to each member of etcd.
struct Cable {
    urls: Vec<String>,
    is_cut: Arc<AtomicBool>,
}

impl Cable {
    fn to(etcd: &EtcdServer) -> Self {
        let is_cut = Arc::new(AtomicBool::new(false));
        let forward = |member: String| {
            let (listener, is_cut) =
                (TcpListener::bind((own_loopback(), 0)).unwrap(), Arc::downgrade(&is_cut));
            let url = format!("http://{}", listener.local_addr().unwrap());
            thread::spawn(move || {
                for near in listener.incoming().map_while(Result::ok) {
                    let Ok(far) = TcpStream::connect(&member) else { continue };
                    let back = (far.try_clone().unwrap(), near.try_clone().unwrap());
                    for (from, to) in [(near, far), back] {
                        let is_cut = is_cut.clone();
                        thread::spawn(move || pump(from, to, &is_cut));
                    }
                }
            });
            url
        };
        Self { urls: etcd.addresses().into_iter().map(forward).collect(), is_cut }
    }
}

fn pump(mut from: TcpStream, mut to: TcpStream, is_cut: &Weak<AtomicBool>) {
    let (mut buffer, is_cut) =
        ([0; 16 << 10], || is_cut.upgrade().is_some_and(|it| it.load(Relaxed)));
    let _ = to.set_nodelay(true);
    while let Ok(length @ 1..) = from.read(&mut buffer) {
        if is_cut() || to.write_all(&buffer[..length]).is_err() {
            break;
        }
    }
    while is_cut() {
        thread::sleep(Duration::from_millis(20));
    }
    let _ = (from.shutdown(Shutdown::Both), to.shutdown(Shutdown::Both));
}
