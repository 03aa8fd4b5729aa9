//! A volume on a small disk of its own, called as the FUSE adapter would call it.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use rustix::fs::{OFlags, RenameFlags};
use rustix::mount::{MountFlags, UnmountFlags, mount, unmount};

use crate::admin::{Answer, Command};
use crate::backing::{Caller, Changes, New, NodeId, ROOT};
use crate::engine::{Rules, Sources};
use crate::evidence::Site;
use crate::lease::Lease;
use crate::memory::Memory;
use crate::policy::{Op, PolicySource};
use crate::quarantine::{Entry, QuarantineDir, Tier};
use crate::simulator::{Simulated, Time};
use crate::sys::machine::{self, Visit};
use crate::sys::{Dir, creds};
use crate::volume::{self, Location, Purpose, Volume, reclaim, upkeep};

pub struct Harness {
    pub volume: Volume,
    pub dir: PathBuf,
    pub time: Rc<Time>,
    caller: Caller,
    _visit: Visit,
    disk: Disk,
}

struct Disk(tempfile::TempDir);

impl Drop for Disk {
    fn drop(&mut self) {
        let _ = unmount(self.0.path(), UnmountFlags::DETACH);
    }
}

impl Harness {
    pub fn new(policy: &str, dirs: &[&str]) -> Self {
        let time = Rc::new(Time::new());
        let _visit = machine::run_on(Rc::new(Simulated::new(&time, 0, "/proc".into())));
        let disk = Disk(tempfile::tempdir().unwrap());
        mount("none", disk.0.path(), "tmpfs", MountFlags::empty(), c"size=4m,nr_inodes=1000")
            .expect("these tests mount a small disk, and need root");
        let dir = disk.0.path().join("data");
        dirs.iter().for_each(|name| fs::create_dir_all(dir.join(name)).unwrap());
        let root = Dir::open(&dir).unwrap();
        let site = Site { dir: dir.clone(), given: dir.clone(), real: dir.clone() };
        let quarantine = QuarantineDir::establish(&root, &dir, None).unwrap();
        quarantine.prepare(&dir).and_then(|()| quarantine.refill_reserve()).unwrap();
        let source = PolicySource { text: policy.into(), ..PolicySource::default() };
        Rules::save(&source, &quarantine, &site).unwrap();
        let location = Location { site, root, quarantine };
        let volume = volume::open(location, &Memory::new().unwrap(), Purpose::Change).unwrap();
        let caller =
            Caller { user: creds::me(), thread: std::process::id(), request: 0, resent: false };
        Self { volume, dir, time, caller, _visit, disk }
    }

    pub fn look_up(&self, path: &str) -> io::Result<NodeId> {
        let step = |parent, name: &OsStr| Ok(self.volume.lookup(parent, name)?.node);
        Path::new(path).iter().try_fold(ROOT, step)
    }

    fn name<'a>(&self, path: &'a str) -> io::Result<(NodeId, &'a OsStr)> {
        let (parent, name) = path.rsplit_once('/').unwrap_or(("", path));
        Ok((self.look_up(parent)?, name.as_ref()))
    }

    pub fn unlink(&self, path: &str) -> io::Result<()> {
        let (parent, name) = self.name(path)?;
        self.volume.remove(&self.caller, parent, name, Op::Unlink)
    }

    pub fn rename(&self, from: &str, to: &str, flags: RenameFlags) -> io::Result<()> {
        self.volume.rename(&self.caller, self.name(from)?, self.name(to)?, flags)
    }

    pub fn link(&self, from: &str, to: &str) -> io::Result<()> {
        let (new, (parent, name)) = (New::Link { to: self.look_up(from)? }, self.name(to)?);
        self.volume.make(&self.caller, parent, name, new).map(drop)
    }

    pub fn truncate(&self, path: &str) -> io::Result<()> {
        let changes = Changes { size: Some(0), ..Changes::default() };
        self.volume.change(&self.caller, self.look_up(path)?, None, &changes).map(drop)
    }

    /// Writes in place, as a daemon does to a log that it has recycled.
    pub fn overwrite(&self, path: &str, bytes: &str) -> io::Result<()> {
        let handle = self.volume.open_file(&self.caller, self.look_up(path)?, OFlags::WRONLY)?;
        let written = self.volume.write(handle.id, 0, bytes.as_bytes(), false);
        self.volume.release(handle.id).and(written).map(drop)
    }

    /// Returns whether no line of the answer has an error.
    pub fn run(&self, command: Command) -> bool {
        let mut is_done = true;
        let mut take = |line: &[u8]| {
            let line: serde_json::Value = serde_json::from_slice(line)?;
            is_done &= line["error"].is_null() && line["item"]["error"].is_null();
            Ok(())
        };
        command.run(&self.volume, 0, &mut Answer(&mut take)).unwrap();
        is_done
    }

    /// As a daemon does, through the volume.
    pub fn create(&self, path: &str, bytes: &str) -> io::Result<()> {
        let flags = OFlags::WRONLY | OFlags::CREATE;
        let (_, handle) = self.volume.create(&self.caller, self.name(path)?, (0o644, 0), flags)?;
        let written = self.volume.write(handle.id, 0, bytes.as_bytes(), false);
        self.volume.release(handle.id).and(written).map(drop)
    }

    /// Forgets all that is not on disk, as when the guard is mounted again.
    pub fn restart(&mut self) {
        upkeep::finish(&self.volume).unwrap();
        let Sources { site, backing, quarantine, .. } = self.volume.sources();
        let (site, root, quarantine) =
            (site.clone(), backing.root.clone(), quarantine.home.clone());
        let location = Location { site, root, quarantine };
        self.volume = volume::open(location, &Memory::new().unwrap(), Purpose::Change).unwrap();
    }

    pub fn take_lease(&self, id: u8, glob: String, quiet: bool, seconds: u64) -> bool {
        let lease =
            Lease { id: id.to_string(), glob: OsString::from(glob), quiet, ..Lease::default() };
        self.run(Command::TakeLease { lease, ttl: Some(Duration::from_secs(seconds)) })
    }

    pub fn sweep(&self) {
        self.volume.quarantine.reconsider();
        reclaim::sweep(&self.volume, |_| true).unwrap();
    }

    /// Takes every block that is left, and with `inodes` every inode too.
    pub fn fill_disk(&self, inodes: bool) {
        let filler = self.disk.0.path().join("filler");
        let _ = fs::create_dir(&filler);
        if let Ok(mut file) = File::options().append(true).create(true).open(filler.join("blocks"))
        {
            while file.write_all(&[1; 4096]).is_ok() {}
        }
        while inodes && File::create(filler.join(fastrand::u64(..).to_string())).is_ok() {}
    }

    pub fn free_disk(&self) {
        let _ = fs::remove_dir_all(self.disk.0.path().join("filler"));
    }

    pub fn read(&self, path: &str) -> Option<String> {
        fs::read_to_string(self.dir.join(path)).ok()
    }

    /// Every entry that is a file, with its bytes.
    pub fn saved(&self) -> Vec<(Arc<Entry>, String)> {
        let quarantine = &self.volume.quarantine;
        let read = |entry: &Entry| fs::read_to_string(quarantine.home.path.join(entry.stored()));
        let entries = Tier::ALL.iter().flat_map(|&tier| quarantine.entries(tier));
        entries.filter(|entry| !entry.is_dir).map(|it| (it.clone(), read(&it).unwrap())).collect()
    }
}
