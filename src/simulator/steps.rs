//! What can happen next, and how a seed chooses it.

use std::path::{Path, PathBuf};
use std::time::Duration;

use fastrand::Rng;
use jiff::SignedDuration;

use super::machine::Fault;

pub const LOCK: &str = "LOCK";
pub const DIRS: [&str; 2] = ["wal", "outbox"];
const LOGS: u8 = 3;

/// A log is leased while it is open, after a crash, and until it has been shipped.
pub const POLICY: &str = r#"
    profile = "none"
    quarantine = { keep_routine = "10m", keep_unsafe = "2h" }
    start = { when = "LOCK", by = "daemon" }
    lease = [
        { name = "open", covers = "wal/*", while_open = true, moves_to = "wal/*" },
        { name = "crashed", covers = "wal/*", after_crash = true, ttl = "1h", moves_to = "wal/*" },
        { name = "unshipped", covers = "wal/<n>", while_exists = "outbox/<n>", restore_on_lookup = true },
    ]"#;
pub const KEEP_ROUTINE: Duration = Duration::from_secs(600);
pub const AFTER_CRASH: Duration = Duration::from_secs(3600);

/// The number of a file in `wal/`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Log(pub u8);

impl Log {
    pub fn path(self) -> PathBuf {
        Path::new("wal").join(self.0.to_string())
    }

    pub fn marker(self) -> PathBuf {
        Path::new("outbox").join(self.0.to_string())
    }

    pub fn all() -> impl Iterator<Item = Self> {
        (0..LOGS).map(Self)
    }
}

/// A call that destroys what a log has.
#[derive(Clone, Copy, Debug)]
pub enum Harm {
    Unlink,
    Truncate,
    /// This one is renamed over it.
    Replace(Log),
}

/// Each happens on one host. A `usize` picks one of the entries, counted round.
#[derive(Clone, Copy, Debug)]
pub enum Step {
    /// The daemon is started if need be, and goes on in the log that it has open, if that is this.
    Commit(Log),
    /// It marks a log as to be shipped, or as shipped.
    Mark(Log, bool),
    OwnHarm(Log, Harm),
    Stop,
    Crash,

    StrangersHarm(Log, Harm),
    StrangersWrite(Log),
    /// `rm -r wal`
    Wipe,

    TakeLease(Log, Duration),
    ReleaseLease(Log),
    Check,
    Heal,
    /// One entry, or with `None` all that are unsafe.
    Restore(Option<usize>),
    Undo,
    Dismiss(usize),
    Purge,

    Chores,
    Wait(Duration),
    SetClocks(SignedDuration),
    FillDisk {
        inodes: bool,
    },
    FreeDisk,
    KillWorker,
    Upgrade,
    Remount,
    /// It is mounted again at its next step.
    Reboot,

    LoseEtcd,
    RegainEtcd,
    LoseReply,
    WipeEtcd,
}

#[derive(Clone, Copy, Debug)]
pub struct Event {
    pub host: usize,
    pub step: Step,
    /// With the number of changes to the disk that go well before it.
    pub fault: Option<(Fault, u32)>,
    /// In a cluster: the other hosts do not hear of it before the next.
    pub lags: bool,
}

impl From<Step> for Event {
    fn from(step: Step) -> Self {
        Self { host: 0, step, fault: None, lags: false }
    }
}

impl Event {
    pub fn choose(random: &mut Rng, hosts: usize) -> Self {
        let faults = [Fault::Error, Fault::BrokenDisk, Fault::Death, Fault::Death];
        let reach = [3, 8, 30][random.usize(..3)];
        let fault = (faults[random.usize(..faults.len())], random.u32(..reach));
        Self {
            host: random.usize(..hosts),
            step: Step::choose(random, hosts > 1),
            fault: (random.u8(..5) == 0).then_some(fault),
            lags: random.u8(..4) == 0,
        }
    }
}

impl Step {
    fn choose(random: &mut Rng, is_cluster: bool) -> Self {
        // Most is learnt when one step meets what another has left, so one log is the favourite.
        let log = Log(random.u8(..2 * LOGS).saturating_sub(LOGS));
        let (entry, coin) = (random.usize(..60), random.bool());
        let other = Log((log.0 + random.u8(1..LOGS)) % LOGS);
        let harm = [Harm::Unlink, Harm::Unlink, Harm::Truncate, Harm::Replace(other)][entry % 4];
        let time = Duration::from_secs([1, 15, 100, 700, 4000, 8000][random.usize(..6)]);
        let jump = SignedDuration::from_hours([1, 24, 8760][entry % 3] * if coin { 1 } else { -1 });
        let etcd = u32::from(is_cluster);
        let weights = [
            (24, Self::Commit(log)),
            (7, Self::Mark(log, entry % 3 > 0)),
            (4, Self::OwnHarm(log, harm)),
            (2, Self::Stop),
            (4, Self::Crash),
            (14, Self::StrangersHarm(log, harm)),
            (3, Self::StrangersWrite(log)),
            (2, Self::Wipe),
            (4 + 4 * etcd, Self::TakeLease(log, time)),
            (2, Self::ReleaseLease(log)),
            (1, Self::Check),
            (2, Self::Heal),
            (5, Self::Restore(coin.then_some(entry))),
            (3, Self::Undo),
            (1, Self::Dismiss(entry)),
            (2, Self::Purge),
            (3, Self::Chores),
            (4, Self::Wait(time)),
            (2, Self::SetClocks(jump)),
            (2, Self::FillDisk { inodes: coin }),
            (4, Self::FreeDisk),
            (1, Self::KillWorker),
            (1, Self::Upgrade),
            (1, Self::Remount),
            (1, Self::Reboot),
            (5 * etcd, Self::LoseEtcd),
            (4 * etcd, Self::RegainEtcd),
            (2 * etcd, Self::LoseReply),
            (etcd, Self::WipeEtcd),
        ];
        let mut left = random.u32(..weights.iter().map(|(weight, _)| weight).sum::<u32>());
        let is_it =
            |(weight, _): &(u32, Self)| left.checked_sub(*weight).map(|it| left = it).is_none();
        weights.into_iter().find(is_it).map_or(Self::Chores, |(_, step)| step)
    }
}
