//! The commands that a plan allows. Every message that recommends a restore takes it from here.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{Action, Plan, Summary};
use crate::policy::Safety;
use crate::text::{escaped, shell_word};

/// The field names are the public JSON.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Advice {
    #[serde(flatten)]
    pub plan: Summary,
    /// How many entries the commands select, and how many of those are unsafe.
    pub selects: u64,
    pub r#unsafe: u64,
    /// Why some unsafe ones would stay in quarantine.
    pub leaves: Vec<String>,
    /// Puts them back. `None` if that would do harm, or nothing.
    pub restore: Option<String>,
    /// Copies them to a new directory.
    pub copy: String,
    /// Says that the delete was meant. `None` if there is no alarm, or the restore only has to wait.
    pub dismiss: Option<String>,
}

impl Advice {
    /// `selection` is the arguments that pick the plan's entries.
    pub fn new(plan: &Plan, dir: &Path, selection: &str) -> Self {
        let (summary, arguments) = (plan.summary(), format!("{} {selection}", shell_word(dir)));
        let alarmed = plan.steps.iter().filter(|(entry, _)| entry.is_unsafe());
        let leaves = alarmed.clone().filter_map(|(entry, action)| match action {
            Action::Leave(why) | Action::Blocked(why) => {
                Some(format!("{}: {why}", escaped(entry.path())))
            }
            Action::Restore | Action::KeepHeld => None,
        });
        let (leaves, r#unsafe) = (leaves.take(3).collect(), alarmed.clone().count() as u64);
        let helps = match r#unsafe {
            0 => summary.restores > 0,
            _ => alarmed.into_iter().any(|(_, action)| *action == Action::Restore),
        };
        let replace = if summary.displaces > 0 { " --replace" } else { "" };
        Self {
            selects: plan.steps.len() as u64,
            r#unsafe,
            leaves,
            restore: (helps && plan.safety < Safety::Harmful)
                .then(|| format!("walguard restore {arguments}{replace}")),
            // Nobody can have prepared a name that they cannot guess.
            copy: format!(
                "walguard restore {arguments} --to /var/tmp/rescued-{:08x}",
                fastrand::u32(..)
            ),
            dismiss: (r#unsafe > 0 && !plan.awaits_writer)
                .then(|| format!("walguard dismiss {arguments}")),
            plan: summary,
        }
    }
}
