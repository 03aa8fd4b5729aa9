//! What each guard writes of itself into the quarantine, once a second. It shows that a host lives
//! even when etcd cannot.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;

use jiff::{SignedDuration, Timestamp};
use rustix::fs::OFlags;
use serde::{Deserialize, Serialize};

use crate::evidence::Site;
use crate::hash;
use crate::quarantine::QuarantineDir;
use crate::sys::{self, Stat, clock};

const FILE: &str = "card.json";
/// It is overwritten in place at this size, which takes no space on a full disk.
const BYTES: usize = 1024;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Card {
    pub version: String,
    /// A hash of the machine's name and the mount point, by which a command finds its own host.
    pub place: u64,
    pub policy: String,
    /// By its own clock.
    pub written: Timestamp,
    /// The id of the etcd that it is connected to.
    pub etcd: Option<u64>,
    pub is_stopped: bool,
    /// Changes when some of its notices may have been lost.
    pub notices: u64,
    /// When a file was last made, renamed or opened for writing there.
    pub active: Option<Timestamp>,
    /// When it was written, by the filesystem's clock.
    #[serde(skip)]
    pub modified: Timestamp,
}

impl Card {
    pub fn new(site: &Site) -> Self {
        let place =
            hash::key([sys::machine_name().as_bytes(), site.dir.as_os_str().as_encoded_bytes()]);
        let version = env!("CARGO_PKG_VERSION").into();
        Self { version, place, written: clock::now(), ..Self::default() }
    }

    /// `None` for a host that has been forgotten. A read that meets the write may fail.
    pub fn read(home: &QuarantineDir) -> io::Result<Option<Self>> {
        let Some(file) = sys::optional(home.dir.open_file(FILE, OFlags::RDONLY))? else {
            return Ok(None);
        };
        let mut bytes = Vec::new();
        (&file).take(BYTES as u64).read_to_end(&mut bytes)?;
        Ok(Some(Self { modified: Stat::of(&file)?.modified(), ..serde_json::from_slice(&bytes)? }))
    }

    pub fn write(&self, home: &QuarantineDir) -> io::Result<()> {
        let text = format!("{:1$}\n", serde_json::to_string(self)?, BYTES - 1);
        match sys::optional(home.dir.open_file(FILE, OFlags::WRONLY))? {
            Some(file) => File::write_all_at(&file, text.as_bytes(), 0),
            None => home.write(FILE, text.as_bytes(), 0o600),
        }
    }

    pub fn clock_offset(&self) -> SignedDuration {
        self.written.duration_since(self.modified)
    }

    pub fn remove(home: &QuarantineDir) -> io::Result<()> {
        home.dir.unlink(FILE)
    }
}
