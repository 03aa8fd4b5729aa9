//! The quarantine directory itself: finding it, setting it up, and the small files in it.

use std::ffi::OsStr;
use std::fs::{File, TryLockError};
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::{OFlags, RenameFlags};

use super::Tier;
use crate::error::{Cannot, Result, fail};
use crate::sys::{self, Dir, ErrorExt, Stat, attrs, creds, mounts};
use crate::text::{inert, shell_word};

/// The name in DIR, and through the mount also of a quarantine that is elsewhere.
pub const NAME: &str = ".quarantine";
pub(super) const STAGING: &str = "staging";
pub(super) const RESERVE: &str = "reserve";
pub(super) const JOURNAL: &str = "journal";

const FOLDERS: [(&str, u32); 5] = [
    (STAGING, 0o700),
    (RESERVE, 0o700),
    (JOURNAL, 0o700),
    (Tier::Unsafe.folder(), 0o755),
    (Tier::Routine.folder(), 0o755),
];

const FORMAT: u32 = 1;
const FORMAT_FILE: &str = "format";
/// In a quarantine outside DIR: whose it is, so that two directories never share one.
const OWNER_FILE: &str = "guards";
const MAX_FILE_BYTES: u64 = 1 << 30;

#[derive(Clone)]
pub struct Home {
    pub dir: Dir,
    /// Where the real directory is, for people. Under a mount, this path does not lead to it.
    pub path: PathBuf,
}

/// A path left on a directory as an extended attribute, for commands that run with nothing mounted.
#[derive(Clone, Copy)]
pub struct Pointer(&'static str);

impl Pointer {
    pub const QUARANTINE: Self = Self("walguard.quarantine");
    pub const BACKING: Self = Self("walguard.backing");

    /// Root has an attribute that the directory's owner cannot set.
    fn name(self) -> String {
        format!("{}.{}", if creds::is_root() { "trusted" } else { "user" }, self.0)
    }

    pub fn read(self, dir: &Dir) -> Option<PathBuf> {
        let find = |name: &str| {
            let bytes = attrs::find_xattr(dir, name).ok()??;
            Some(PathBuf::from(OsStr::from_bytes(&bytes)))
        };
        // Root follows the owner's own pointer only to something that is the owner's too.
        let owner = |dir: &Dir| Stat::of(dir).ok().map(|stat| stat.uid);
        let is_theirs = |path: &PathBuf| Dir::open(path).is_ok_and(|to| owner(&to) == owner(dir));
        find(&self.name()).or_else(|| find(&format!("user.{}", self.0)).filter(is_theirs))
    }

    pub fn write(self, dir: &Dir, path: Option<&Path>) -> io::Result<()> {
        // The second copy is for the directory's owner, who cannot read `trusted` attributes.
        let names = [self.name(), format!("user.{}", self.0)];
        for (index, name) in names.iter().enumerate() {
            let written = match path {
                _ if attrs::find_xattr(dir, name)?.as_deref()
                    == path.map(|path| path.as_os_str().as_bytes()) =>
                {
                    Ok(())
                }
                Some(path) => attrs::set_xattr(dir, name, path.as_os_str().as_bytes(), 0),
                None => attrs::remove_xattr(dir, name),
            };
            if index == 0 {
                written?;
            }
        }
        Ok(())
    }
}

impl Home {
    /// The quarantine of the real directory `root`, if it has one. Changes nothing.
    pub fn find(root: &Dir, root_path: &Path) -> Result<Option<Self>> {
        let pointer = Pointer::QUARANTINE.read(root);
        let path = pointer.clone().unwrap_or_else(|| root_path.join(NAME));
        let opened = if pointer.is_some() { Dir::open(&path) } else { root.subdir(NAME) };
        let home = match opened {
            Ok(dir) => Self { dir, path },
            Err(error) if error.is(sys::Errno::NOENT) && pointer.is_none() => return Ok(None),
            Err(error) if error.is(sys::Errno::NOENT) => fail!(
                "the quarantine of {} was {}, which is gone; put it back, or make it anew with mkdir",
                inert(root_path),
                inert(&path)
            ),
            Err(error) => fail!(
                "cannot open {} as a directory: {error}; walguard needs that name, so move what has it away",
                inert(&path)
            ),
        };
        home.verify(root, root_path, pointer.is_some())?;
        Ok(Some(home))
    }

    /// The quarantine for a mount: the one that there is, or a new one at `elsewhere` or in `root`.
    pub fn establish(root: &Dir, root_path: &Path, elsewhere: Option<&Path>) -> Result<Self> {
        let wanted =
            elsewhere.map(|path| Self::check_elsewhere(root, root_path, path)).transpose()?;
        let path = wanted.clone().unwrap_or_else(|| root_path.join(NAME));
        let moved_away = Pointer::QUARANTINE.read(root).is_some_and(|old| !old.exists());
        if !moved_away && let Some(old) = Self::find(root, root_path)? {
            if old.path == path {
                return Ok(old);
            }
            fail!(
                "the quarantine is at {}, and the policy now wants it at {}; move it first: mv -T {} {}",
                inert(&old.path),
                inert(&path),
                shell_word(&old.path),
                shell_word(&path)
            );
        }
        let (parent, name) = sys::split(&path);
        let parent = if wanted.is_some() { Dir::open(parent) } else { Ok(root.clone()) };
        let dir = parent.and_then(|parent| parent.ensure_dir(name, 0o700));
        let dir = dir.cannot(format_args!("make {}", inert(&path)))?;
        let home = Self { dir, path };
        home.verify(root, root_path, wanted.is_some())?;
        Pointer::QUARANTINE.write(root, wanted.as_deref()).cannot(format_args!(
            "note where the quarantine is in an extended attribute of {} (leave `dir` out of the policy to do without)",
            inert(root_path)
        ))?;
        Ok(home)
    }

    /// Resolves `quarantine.dir`, and makes sure that a rename can reach it.
    fn check_elsewhere(root: &Dir, root_path: &Path, path: &Path) -> Result<PathBuf> {
        let (parent, name) = sys::split(path);
        let parent = mounts::resolve(parent)
            .cannot(format_args!("use quarantine.dir {} (make its parent first)", inert(path)))?;
        let path = parent.join(name);
        if path.starts_with(root_path) || root_path.starts_with(&path) {
            fail!(
                "quarantine.dir {} overlaps {}; choose a directory beside it, or leave `dir` out",
                inert(&path),
                inert(root_path)
            );
        }
        let table = mounts::all().cannot("read the mount table")?;
        let mount_of = |path: &Path| {
            let above = table.iter().filter(|mount| path.starts_with(&mount.point));
            above.map(|mount| &mount.point).max()
        };
        let device = |dir: &Dir| Stat::of(dir).ok().map(|stat| stat.dev);
        let nearest = Dir::open(&path).or_else(|_| Dir::open(&parent)).ok();
        if mount_of(&path) != mount_of(root_path)
            || nearest.as_ref().and_then(device) != device(root)
        {
            fail!(
                "quarantine.dir {} is on another filesystem or mount than {}, so a delete could not be one rename; \
                 choose a directory on the same filesystem, or leave `dir` out",
                inert(&path),
                inert(root_path)
            );
        }
        Ok(path)
    }

    fn verify(&self, root: &Dir, root_path: &Path, outside: bool) -> Result<()> {
        let shown = inert(&self.path);
        let (mine, theirs) = Stat::of(&self.dir)
            .and_then(|mine| Ok((mine, Stat::of(root)?)))
            .cannot(format_args!("examine {shown}"))?;
        if ![0, theirs.uid, creds::me().uid].contains(&mine.uid) {
            fail!(
                "{shown} belongs to uid {}, who could have put anything in it; check it, then chown it to root",
                mine.uid
            );
        }
        self.check_format()?;
        if let (true, Some(owner)) =
            (outside, self.read(OWNER_FILE).cannot(format_args!("read {shown}"))?)
        {
            let owner = Path::new(OsStr::from_bytes(&owner));
            if owner != root_path && owner.exists() {
                fail!("{shown} is the quarantine of {}; give each directory its own", inert(owner));
            }
        }
        Ok(())
    }

    /// Refuses a directory that a later release, or something else altogether, has written.
    pub fn check_format(&self) -> Result<()> {
        let shown = inert(&self.path);
        let text = self.read(FORMAT_FILE).cannot(format_args!("read {shown}/{FORMAT_FILE}"))?;
        match text.map(|text| String::from_utf8_lossy(&text).trim().parse::<u32>()) {
            Some(Ok(..=FORMAT)) => Ok(()),
            Some(Ok(newer)) => fail!(
                "{shown} has format {newer}, and this walguard knows only up to {FORMAT}; install a newer walguard"
            ),
            Some(Err(_)) => fail!(
                "{shown}/{FORMAT_FILE} does not hold a version number; if this is format 1, write 1 into it"
            ),
            None if self.is_unclaimed().cannot(format_args!("list {shown}"))? => Ok(()),
            None => fail!(
                "{shown} holds other files and is not a quarantine; move them away or choose an empty directory"
            ),
        }
    }

    /// Whether it is new, half set up, or a quarantine that has lost only its format file.
    fn is_unclaimed(&self) -> io::Result<bool> {
        let names = self.dir.list()?;
        let has = |wanted: &str| names.iter().any(|(name, _)| name == wanted);
        let is_ours =
            |name: &OsStr| name == "lock" || FOLDERS.iter().any(|(ours, _)| name == *ours);
        Ok(Tier::ALL.iter().all(|tier| has(tier.folder()))
            || names.iter().all(|(name, _)| is_ours(name)))
    }

    /// Takes the lock that a guard or a changing command holds for its life. `None` if it is taken.
    pub fn lock(&self, patience: Duration) -> Result<Option<OwnedFd>> {
        let action = format!("lock {}", inert(&self.path));
        let file = self.open_log(&self.dir, "lock").cannot(&action)?;
        let deadline = Instant::now() + patience;
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(Some(file.into())),
                Err(TryLockError::WouldBlock) if Instant::now() >= deadline => return Ok(None),
                Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(5)),
                Err(TryLockError::Error(error)) => return Err(error).cannot(action),
            }
        }
    }

    /// Makes whatever is missing, and takes it all over for this user. Call it with the lock held.
    pub fn prepare(&self, root_path: &Path) -> io::Result<()> {
        let outside = self.path != root_path.join(NAME);
        let me = creds::me();
        let claim = |dir: &Dir, mode| {
            attrs::chown(dir, Some(me.uid), Some(me.gid))?;
            attrs::clear_acls(dir)?;
            attrs::chmod(dir, mode)
        };
        // Root's folders copy the permissions of the directories that they stand for. Those of
        // DIR's parents have no copy outside it, and an ordinary user cannot copy owners.
        claim(&self.dir, if creds::is_root() && !outside { 0o755 } else { 0o700 })?;
        self.make_folders()?;
        FOLDERS.iter().try_for_each(|&(name, mode)| claim(&self.dir.subdir(name)?, mode))?;
        self.write(FORMAT_FILE, format!("{FORMAT}\n").as_bytes(), 0o644)?;
        if outside {
            self.write(OWNER_FILE, root_path.as_os_str().as_bytes(), 0o644)?;
        }
        Ok(())
    }

    pub fn make_folders(&self) -> io::Result<()> {
        FOLDERS.iter().try_for_each(|&(name, mode)| self.adopt(self.dir.ensure_dir(name, mode)?))
    }

    pub fn read(&self, name: &str) -> io::Result<Option<Vec<u8>>> {
        sys::optional(self.dir.read(name, MAX_FILE_BYTES))
    }

    /// Replaces a small file, durably and all at once. Needs no space if nothing changes.
    pub fn write(&self, name: &str, bytes: &[u8], mode: u32) -> io::Result<()> {
        // A file that DIR's owner planted, or has another name for, is replaced whatever it holds.
        let owner = Stat::of(&self.dir)?.uid;
        let is_ours = |old: Stat| (old.uid, old.nlink, old.mode) == (owner, 1, mode);
        if self.dir.stat(name).is_ok_and(is_ours)
            && self.read(name).is_ok_and(|old| old.as_deref() == Some(bytes))
        {
            return Ok(());
        }
        let staged = self.stage()?;
        let mut file = staged.dir.create(&staged.name, 0o600)?;
        self.adopt(&file)?;
        attrs::chmod(&file, mode)?;
        file.write_all(bytes)?;
        file.sync_all()?;
        staged.dir.rename(staged.name(), &self.dir, OsStr::new(name), RenameFlags::empty())?;
        self.dir.sync()
    }

    /// Opens or makes a private file to append to.
    pub fn open_log(&self, dir: &Dir, name: &str) -> io::Result<File> {
        let flags = OFlags::RDWR | OFlags::APPEND | OFlags::CREATE | OFlags::NONBLOCK;
        let file = File::from(dir.open_name(OsStr::new(name), flags, 0o600)?);
        let stat = Stat::of(&file)?;
        if !stat.is_file() || stat.nlink != 1 {
            return Err(io::Error::other(format!("{name} is not a plain file with one name")));
        }
        self.adopt(&file)?;
        Ok(file)
    }

    /// What root writes into an ordinary user's quarantine must stay usable by that user.
    fn adopt(&self, file: impl AsFd) -> io::Result<()> {
        let owner = Stat::of(&self.dir)?;
        if creds::is_root() { attrs::chown(file, Some(owner.uid), Some(owner.gid)) } else { Ok(()) }
    }

    /// A free name at which to build something before it is moved into place.
    pub fn stage(&self) -> io::Result<Staged> {
        Ok(Staged { dir: self.dir.subdir(STAGING)?, name: format!("{:016x}", fastrand::u64(..)) })
    }

    /// Removes what a crash left half built. None of it was the only copy of anything.
    pub(super) fn clear_staging(&self) -> io::Result<()> {
        let staging = self.dir.subdir(STAGING)?;
        staging.list()?.iter().try_for_each(|(name, is_dir)| staging.remove(name, *is_dir))
    }
}

/// Whatever still has this name is removed when it is dropped.
pub struct Staged {
    pub dir: Dir,
    name: String,
}

impl Staged {
    pub fn name(&self) -> &OsStr {
        OsStr::new(&self.name)
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        if self.dir.unlink(&self.name).is_err_and(|error| !error.is_absent()) {
            let _ = self.dir.rmdir(&self.name);
        }
    }
}
