//! SELinux and AppArmor.

use std::path::Path;

use crate::daemon::client::Target;
use crate::readers::{Check, Diagnosis};
use crate::sys::{Dir, attrs, creds, mounts};
use crate::text::{escaped, shell_word};

const CONFINEMENT: Check = Check("security");

pub fn findings(target: &Target) -> impl Iterator<Item = Diagnosis> {
    selinux(target).into_iter().chain(apparmor())
}

fn says(file: &str, word: &str) -> bool {
    std::fs::read_to_string(file).is_ok_and(|text| text.trim() == word)
}

fn selinux(target: &Target) -> Option<Diagnosis> {
    says("/sys/fs/selinux/enforce", "1").then_some(())?;
    let mount = target.mount.as_ref().and_then(|_| mounts::at(&target.dir).ok()?);
    if mount.is_some_and(|mount| mount.option("context").is_some()) {
        return Some(CONFINEMENT.ok("SELinux is enforcing, and the mount has a label"));
    }
    // Under a mount the real label is out of sight, and the parent's is the nearest.
    let labelled = target.dir.parent().filter(|_| target.mount.is_some()).unwrap_or(&target.dir);
    let label = Dir::open(labelled).and_then(|dir| attrs::get_xattr(dir, "security.selinux"));
    let label = label.map_or("LABEL".into(), |it| {
        String::from_utf8_lossy(&it).trim_end_matches('\0').to_owned()
    });
    Some(CONFINEMENT.note(
        "SELinux labels a FUSE mount fusefs_t, which a confined daemon may not use",
        format!("mount with `--context {}`, or with context= in fstab, if the files in {} have that label", shell_word(&label), escaped(&target.dir)),
    ))
}

fn apparmor() -> Option<Diagnosis> {
    let confines_helper = !creds::is_root() && Path::new("/etc/apparmor.d/fusermount3").exists();
    (confines_helper && says("/sys/module/apparmor/parameters/enabled", "Y")).then(|| {
        CONFINEMENT.note(
            "AppArmor limits where fusermount3 may mount for an ordinary user",
            "mount as root, or allow this directory in /etc/apparmor.d/local/fusermount3",
        )
    })
}
