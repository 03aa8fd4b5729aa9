//! What a policy file may name: the built-in profiles and readers.

use super::spelling;

pub const GENERIC: &str = "generic";
const NO_PROFILE: Profile = Profile { name: "none", text: "profile = \"none\"\n" };

pub const AUTO: &str = "auto";
/// Stands in until a mount has picked a profile. It has a `when`, as that profile may have.
const UNPICKED: Profile = Profile {
    name: AUTO,
    text: "# auto: a mount picks the profile by the files.\nprofile = \"none\"\nstart.when = \"**\"\n",
};

/// A policy file that is built into the binary.
#[derive(Clone, Copy)]
pub struct Profile {
    pub name: &'static str,
    pub text: &'static str,
}

/// A name that `needed_by` accepts, and the keys of its `[reader.NAME]`.
#[derive(Clone, Copy)]
pub struct ReaderSpec {
    pub name: &'static str,
    pub settings: &'static [&'static str],
}

pub struct Catalog {
    pub profiles: Vec<Profile>,
    /// Other names that people use, each with its profile.
    pub aliases: Vec<(&'static str, Profile)>,
    pub readers: Vec<ReaderSpec>,
}

impl Catalog {
    /// The profile that goes by this name, or a message that says which there are.
    pub fn profile(&self, name: &str) -> Result<Profile, String> {
        let all = self.profiles.iter().chain([&NO_PROFILE, &UNPICKED]);
        let mut names = all.clone().map(|it| (it.name, *it)).chain(self.aliases.iter().copied());
        let wanted = name.trim().to_ascii_lowercase().replace('_', "-");
        let found = names.find(|(known, _)| *known == wanted).map(|(_, profile)| profile);
        found.ok_or_else(|| spelling::unknown("profile", name, all.map(|profile| profile.name)))
    }
}
