//! Damage to the guard's own files: what there is, and `dismiss --damage`.

use super::leases;
use crate::error::Result;
use crate::lease::STAND_IN;
use crate::quarantine::{Damage, LEASES_FILE};
use crate::text::shell_word;
use crate::volume::Volume;

/// Each with its fix. Under a mount, it is answered from memory.
pub fn list(volume: &Volume) -> Vec<Damage> {
    let (quarantine, dir) = (&volume.quarantine, shell_word(&volume.site.dir));
    let dismiss = format!("`walguard dismiss {dir} --damage`");
    let mut all = quarantine.damage(volume.is_mounted());
    if volume.sources().leases.has(STAND_IN) {
        let found = "was damaged, and leases may have been lost, so every deleted file is kept";
        let fix = format!(
            "take again the leases that `walguard lease list {dir}` lacks, and then run {dismiss}"
        );
        all.push(Damage::problem(&quarantine.home.path.join(LEASES_FILE), found).with_fix(fix));
    }
    for damage in &mut all {
        damage.fix.get_or_insert_with(|| format!("look for the cause, and then run {dismiss}"));
    }
    all
}

/// Returns how many reports have ended.
pub fn dismiss(volume: &Volume) -> Result<usize> {
    let has_stand_in = volume.sources().leases.has(STAND_IN);
    if has_stand_in {
        leases::release(volume, STAND_IN)?;
    }
    let past: usize = volume.quarantine.home.copies.iter().map(|it| it.damage.dismiss()).sum();
    Ok(past + usize::from(has_stand_in))
}
