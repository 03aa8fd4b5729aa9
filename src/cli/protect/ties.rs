//! Which daemons wait for which guards, and advice that depends on it.

use std::path::{Path, PathBuf};

use super::{discover, files};
use crate::daemon::host::{self, DropIn, Instance};
use crate::error::Result;
use crate::policy::Mode;
use crate::readers::{Check, Diagnosis};
use crate::text::{escaped, shell_word};

/// The directories that a unit's drop-ins have guarded.
pub fn protected_dirs(unit: &str) -> Vec<PathBuf> {
    DropIn::all().into_iter().filter(|it| it.unit == unit).map(|it| it.instance.dir()).collect()
}

/// Those that name the guard of a resolved directory.
pub fn drop_ins_for(dir: &Path) -> Vec<DropIn> {
    let instance = Instance::find(dir);
    DropIn::all().into_iter().filter(|it| Some(&it.instance) == instance.as_ref()).collect()
}

pub fn guarded_below(dir: &Path) -> Result<Option<PathBuf>> {
    Ok(host::guarded_dirs()?.into_iter().find(|it| it != dir && it.starts_with(dir)))
}

/// A change of the policy alone would leave the drop-in of `protect --observe`, which fails open.
pub fn how_to_enforce(dir: &Path) -> String {
    let is_ours =
        |it: &DropIn| files::read(&it.path).ok().flatten().is_some_and(|it| files::is_ours(&it));
    match drop_ins_for(dir).iter().any(is_ours) {
        true => format!("run `walguard protect {}`", shell_word(dir)),
        false => format!("set mode = \"enforce\" and run `walguard reload {}`", shell_word(dir)),
    }
}

/// Only a note, since a service that merely visits, as cron does, need not wait.
pub fn loose_units(dir: &Path, mode: Mode) -> Vec<Diagnosis> {
    let Some(instance) = Instance::find(dir) else { return Vec::new() };
    let tied = drop_ins_for(dir);
    let fails_open =
        |it: &DropIn| files::read(&it.path).ok().flatten() == files::drop_in(&instance, true).ok();
    // Without its option, `protect` would change how the guard is set up.
    let option = match mode {
        Mode::Observe => " --observe",
        Mode::Enforce if tied.iter().any(fails_open) => " --fail-open",
        Mode::Enforce => "",
    };
    let mut loose = discover::units_plainly_in(dir);
    loose.retain(|unit| !tied.iter().any(|it| it.unit == *unit));
    let note = |unit: String| {
        Check("guard").note(
            format!("{} works here, and could start without the guard", escaped(&unit)),
            format!(
                "if it is the daemon, `walguard protect {} --unit {}{option}`",
                shell_word(dir),
                shell_word(&unit)
            ),
        )
    };
    loose.into_iter().map(note).collect()
}
