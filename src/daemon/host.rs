//! The guards of this host: those that are mounted, and those that systemd or fstab should mount.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs;
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use crate::error::{Cannot, Result};
use crate::sys::mounts;
use crate::sys::reach::Reach;
use crate::text::escaped;

pub const UNITS: &str = "/etc/systemd/system";

/// The directory of each guard that runs or should run, sorted.
pub fn guarded_dirs() -> Result<Vec<PathBuf>> {
    // Of a guard and its bind mounts, the first is the one that it made.
    let mut mounted = BTreeMap::new();
    for mount in
        mounts::all().cannot("read the mount table")?.into_iter().filter(|it| it.is_guard())
    {
        mounted.entry(mount.dev).or_insert(mount.point);
    }
    let mut dirs = wanted_dirs();
    dirs.extend(mounted.into_values());
    Ok(dirs.into_iter().collect())
}

/// Fails for one of those that is on a mount which hangs. A guard's own silence is found by asking it.
pub fn require_in_reach(dir: &Path) -> Result<()> {
    let (reach, is_guarded) =
        (Reach::new(), mounts::at(dir).is_ok_and(|it| it.is_some_and(|it| it.is_guard())));
    match if is_guarded { reach.resolve(dir) } else { reach.enter(dir) } {
        Err(error) if error.kind() == io::ErrorKind::TimedOut => {
            Err(error).cannot(format_args!("examine {}", escaped(dir)))
        }
        _ => Ok(()),
    }
}

pub fn wanted_dirs() -> BTreeSet<PathBuf> {
    Instance::configured().into_iter().map(|it| it.dir()).chain(in_fstab()).map(resolved).collect()
}

fn resolved(dir: PathBuf) -> PathBuf {
    Reach::new().resolve(&dir).unwrap_or(dir)
}

fn in_fstab() -> Vec<PathBuf> {
    let dir = |line: &[u8]| {
        let fields: Vec<_> =
            line.split(u8::is_ascii_whitespace).filter(|it| !it.is_empty()).collect();
        let [source, dir, kind, options, ..] = fields[..] else { return None };
        let is_wanted = !source.starts_with(b"#")
            && kind == mounts::GUARD_TYPE.as_bytes()
            && !options.split(|&byte| byte == b',').any(|option| option == b"noauto");
        is_wanted.then(|| OsString::from_vec(mounts::unescape(dir)).into())
    };
    fs::read("/etc/fstab")
        .unwrap_or_default()
        .split(|&byte| byte == b'\n')
        .filter_map(dir)
        .collect()
}

/// What follows `walguard@`: a directory, as `systemd-escape --path` spells it.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Instance(pub String);

impl Instance {
    pub fn of(dir: &Path) -> Self {
        let names: Vec<_> = dir.iter().skip(1).map(|name| name.as_bytes()).collect();
        let spell = |(index, byte): (usize, u8)| match byte {
            b'/' => "-".into(),
            b'.' if index > 0 => ".".into(),
            b'_' | b':' | b'0'..=b'9' | b'a'..=b'z' | b'A'..=b'Z' => char::from(byte).into(),
            _ => format!("\\x{byte:02x}"),
        };
        Self(names.join(&b'/').into_iter().enumerate().map(spell).collect())
    }

    pub fn dir(&self) -> PathBuf {
        let spelled = format!("/{}", self.0.replace('-', "/"));
        let mut parts = spelled.split("\\x");
        let mut bytes = parts.next().unwrap_or_default().as_bytes().to_vec();
        for (code, rest) in parts.filter_map(|part| part.split_at_checked(2)) {
            bytes.extend(u8::from_str_radix(code, 16).into_iter().chain(rest.bytes()));
        }
        OsString::from_vec(bytes).into()
    }

    pub fn service(&self) -> String {
        format!("walguard@{}.service", self.0)
    }

    pub fn target(&self) -> String {
        format!("walguard@{}.target", self.0)
    }

    fn in_service(name: &str) -> Option<Self> {
        Some(Self(name.strip_prefix("walguard@")?.strip_suffix(".service")?.into()))
    }

    /// Those that start at boot.
    pub fn enabled() -> BTreeSet<Self> {
        let links = files_in_folders(".wants").into_iter();
        links.filter_map(|link| Self::in_service(link.file_name()?.to_str()?)).collect()
    }

    /// Those that start at boot, or with a daemon.
    fn configured() -> BTreeSet<Self> {
        DropIn::all().into_iter().map(|it| it.instance).chain(Self::enabled()).collect()
    }

    /// The one that is set up for a resolved path, however it spells that.
    pub fn find(dir: &Path) -> Option<Self> {
        Self::configured().into_iter().find(|instance| resolved(instance.dir()) == dir)
    }
}

/// A file that ties a daemon's unit to a guard.
pub struct DropIn {
    pub path: PathBuf,
    pub unit: String,
    pub instance: Instance,
}

impl DropIn {
    pub fn all() -> Vec<Self> {
        let read = |path: PathBuf| {
            let name = path.file_name()?.to_str()?;
            let is_ours = name.starts_with("walguard") && name.ends_with(".conf");
            let text = is_ours.then(|| fs::read_to_string(&path))?.ok()?;
            let mut wanted = text
                .lines()
                .filter(|line| !line.starts_with('#'))
                .flat_map(|it| it.split(['=', ' ']));
            let instance = wanted.find_map(Instance::in_service)?;
            Some(Self { unit: path.parent()?.file_stem()?.to_str()?.into(), instance, path })
        };
        files_in_folders(".service.d").into_iter().filter_map(read).collect()
    }
}

fn files_in_folders(suffix: &str) -> Vec<PathBuf> {
    let list = |dir: PathBuf| fs::read_dir(dir).into_iter().flatten().flatten().map(|it| it.path());
    let folders =
        list(UNITS.into()).filter(|it| it.as_os_str().as_bytes().ends_with(suffix.as_bytes()));
    folders.flat_map(list).collect()
}
