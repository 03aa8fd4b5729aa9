//! From a command line to a mount that is waiting for its first worker.

use std::fs::File;
use std::io::{self, Read};
use std::net::SocketAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::OFlags;

use super::link::{Descriptors, Settings};
use super::mountpoint::{self, Address, Guarded};
use super::{logging, metrics, preflight};
use crate::error::{Cannot, Error, Result, fail};
use crate::fuse::Terms;
use crate::guard::Rules;
use crate::lease::readers::{self, Site};
use crate::memory::{self, Memory};
use crate::policy::{MAX_FILE_BYTES, Source};
use crate::quarantine::{Home, Pointer};
use crate::sys::{self, Dir, FileHandle, Stat, creds, device, mounts};
use crate::text::{inert, readable};

/// Long enough for a guard that was just unmounted to finish.
const LOCK_PATIENCE: Duration = Duration::from_secs(3);

#[derive(Debug, Default)]
pub struct MountOptions {
    pub dir: PathBuf,
    pub backing: Option<PathBuf>,
    pub policy: Option<PathBuf>,
    pub profile: Option<String>,
    pub force: bool,
    pub no_passthrough: bool,
    pub no_spin: bool,
    pub log: Option<PathBuf>,
    pub metrics: Option<SocketAddr>,
    /// Started by a `walguard mount` that is waiting for the outcome.
    pub detached: bool,
}

/// Reads a policy file, and makes sure that it parses.
pub fn read_policy(path: Option<&Path>, profile: Option<String>) -> Result<Source> {
    let Some(path) = path else {
        let source = Source { origin: "the default policy".into(), text: String::new(), profile };
        return source.parse(&readers::specs()).map(|_| source);
    };
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| {
        (&file).take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes).and(file.metadata())
    });
    let about = read.map_err(|error| {
        Error::Invalid(format!("cannot read the policy {}: {error}", inert(path)))
    })?;
    let source = Source::new(path, bytes, profile)?;
    let runs_as_root = !source.parse(&readers::specs())?.on_alarm.is_empty() && creds::is_root();
    if runs_as_root && (about.uid() != 0 || about.mode() & 0o022 != 0) {
        return Err(Error::Invalid(format!(
            "{}: on_alarm runs as root, so only root may be able to change this file; chown it to root and chmod go-w",
            source.origin
        )));
    }
    Ok(source)
}

pub(super) fn mount(options: &MountOptions) -> Result<(Settings, Descriptors)> {
    let source = read_policy(options.policy.as_deref(), options.profile.clone())?;
    if options.detached {
        sys::close_inherited_descriptors();
    }
    let site = locate(options)?;
    let listener = options.metrics.map(metrics::listen).transpose()?;
    let metrics = listener.as_ref().and_then(|listener| listener.local_addr().ok());
    let root = preflight::open_directory(&site.real)?;
    let covered = preflight::open_directory(&site.dir)?;
    let device = mountpoint::open_device()?;
    refuse_bypassers(options, &site, &root)?;
    let rules = Rules::checked(&source, &site, &root)?;
    let policy_file =
        options.policy.as_deref().map(|file| outside(&site, "policy file", file)).transpose()?;
    let log =
        options.log.clone().or_else(|| options.detached.then(|| logging::default_file(&site.dir)));
    let log = log.map(|file| outside(&site, "log", &file)).transpose()?;

    let home = Home::establish(&root, &site.real, rules.policy.quarantine.dir.as_deref())?;
    let Some(lock) = home.lock(LOCK_PATIENCE)? else {
        fail!(
            "another walguard is using {}; unmount the mount that serves these files (it may be in another mount namespace), \
             or wait for the command that is running",
            inert(&home.path)
        );
    };
    let prepare = || home.prepare(&site.real).and_then(|()| Rules::save(&source, &home, &site));
    home.spending_reserve(prepare).cannot(format_args!("set up {}", inert(&home.path)))?;
    let _ = home.refill_reserve();
    // Without it, commands with nothing mounted have to be given the backing directory.
    let _ = Pointer::BACKING.write(&covered, (site.real != site.dir).then_some(&site.real));
    log.as_deref().map(logging::redirect).transpose()?;
    std::env::set_current_dir("/").cannot("leave the working directory")?;

    let address = Address::new();
    let keep = |fd: &dyn AsFd| fd.as_fd().try_clone_to_owned().cannot("keep a descriptor");
    let mut descriptors = Descriptors {
        memory: keep(&Memory::new().cannot("make the shared memory")?)?,
        root: keep(&root)?,
        quarantine: keep(&home.dir)?,
        lock,
        control: address.listen().cannot(format_args!("listen at {address}"))?.into(),
        metrics: listener.map(OwnedFd::from),
        device,
    };
    // From here on, a path into the mount would wait for a worker that does not exist yet.
    let stack_depth = if options.no_passthrough { 0 } else { stack_depth(&root) };
    let attached = mountpoint::attach(descriptors.device, &site.dir, &root, &address)
        .inspect_err(|_| address.clear());
    descriptors.device = attached.cannot(format_args!(
        "mount on {} (this takes CAP_SYS_ADMIN, or fusermount3)",
        inert(&site.dir)
    ))?;
    let mounted = Guarded { dir: site.dir.clone(), address, device_number: 0 };
    let started = Terms::agree(&descriptors.device, stack_depth)
        .and_then(|terms| Ok((terms, mounts::at(&site.dir)?.ok_or(io::ErrorKind::NotFound)?.dev)));
    let (terms, device_number) =
        started.inspect_err(|_| drop(mounted.detach(true))).cannot("start the mount")?;
    let settings = Settings {
        memory_layout: memory::LAYOUT,
        quarantine: home.path.clone(),
        policy_file: policy_file.unwrap_or_default(),
        profile: options.profile.clone(),
        log: log.as_deref().map(readable),
        metrics,
        address: mounted.address,
        device_number,
        supervisor_pid: std::process::id(),
        no_spin: options.no_spin,
        why_no_passthrough: why_no_passthrough(options, &terms, &descriptors.device, &home),
        why_not_resumable: why_not_resumable(&terms, &root),
        terms,
        site,
    };
    Ok((settings, descriptors))
}

fn locate(options: &MountOptions) -> Result<Site> {
    let dir = mountpoint::resolve(&options.dir)?;
    preflight::make_way(&dir)?;
    let real = options.backing.as_deref().map_or(Ok(dir.clone()), mountpoint::resolve)?;
    if real != dir && (real.starts_with(&dir) || dir.starts_with(&real)) {
        fail!(
            "{} and its backing directory {} overlap; choose two separate directories",
            inert(&dir),
            inert(&real)
        );
    }
    if let Some(mount) = Guarded::around(&real)? {
        fail!(
            "the backing directory is in {}, which walguard already guards; give the real files",
            inert(&mount.dir)
        );
    }
    preflight::refuse_mounts_below(&dir)?;
    preflight::refuse_mounts_below(&real)?;
    Ok(Site {
        given: std::path::absolute(&options.dir).cannot("find the working directory")?,
        dir,
        real,
    })
}

fn refuse_bypassers(options: &MountOptions, site: &Site, root: &Dir) -> Result<()> {
    let launcher = options.detached.then(std::os::unix::process::parent_id);
    let ourselves: Vec<u32> = launcher.into_iter().chain([std::process::id()]).collect();
    let inside = preflight::processes_inside(
        &site.real,
        Stat::of(root).cannot("examine the directory")?.dev,
        &ourselves,
    );
    if inside.is_empty() {
        return Ok(());
    }
    let problem = format!(
        "these processes are already inside {} and would go round the guard:",
        inert(&site.real)
    );
    if !options.force {
        fail!(
            "{problem}\n  {}\nstop them (a shell can `cd` out) and mount again, or add --force",
            inside.join("\n  ")
        );
    }
    log::warn!("{problem} {}", inside.join("; "));
    Ok(())
}

/// The absolute path of a file that the guard uses while mounted, and so must reach without it.
fn outside(site: &Site, what: &str, file: &Path) -> Result<PathBuf> {
    let absolute = std::path::absolute(file).cannot("find the working directory")?;
    if absolute
        .ancestors()
        .filter_map(|path| mounts::resolve(path).ok())
        .any(|path| path.starts_with(&site.dir))
    {
        fail!("the {what} {} is inside the directory to guard; keep it elsewhere", inert(file));
    }
    Ok(absolute)
}

/// The kernel allows two levels of stacking. We take the second only if the first is in use.
fn stack_depth(root: &Dir) -> u32 {
    let stacked = [libc::OVERLAYFS_SUPER_MAGIC, libc::FUSE_SUPER_MAGIC, libc::ECRYPTFS_SUPER_MAGIC];
    1 + u32::from(rustix::fs::fstatfs(root).is_ok_and(|fs| stacked.contains(&fs.f_type)))
}

fn why_no_passthrough(
    options: &MountOptions,
    terms: &Terms,
    device: &OwnedFd,
    home: &Home,
) -> Option<String> {
    if options.no_passthrough {
        return Some("it was mounted with --no-passthrough".into());
    }
    if !terms.offers_passthrough {
        return Some("it needs Linux 6.9 with CONFIG_FUSE_PASSTHROUGH".into());
    }
    let probe = home
        .dir
        .open_file("lock", OFlags::RDONLY)
        .and_then(|file| device::open_backing(device, file));
    match probe.and_then(|id| device::close_backing(device, id)) {
        Ok(()) => None,
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            Some("it needs root (CAP_SYS_ADMIN)".into())
        }
        Err(error) => Some(format!("the kernel refuses it for this filesystem: {error}")),
    }
}

fn why_not_resumable(terms: &Terms, root: &Dir) -> Option<String> {
    match FileHandle::of(root).map(|handle| handle.open(root, OFlags::PATH)) {
        _ if !terms.offers_resend => {
            Some("it needs Linux 6.9, to send unanswered requests again".into())
        }
        Err(_) => Some("the filesystem has no file handles".into()),
        Ok(Err(_)) => Some("it needs root (CAP_DAC_READ_SEARCH)".into()),
        Ok(Ok(_)) => None,
    }
}
