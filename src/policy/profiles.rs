//! The policy files under `mount/profiles/`, built into the binary.

macro_rules! profiles {
    ($($name:literal),* $(,)?) => {
        &[$(($name, include_str!(concat!("../../mount/profiles/", $name, ".toml")))),*]
    };
}

/// Each profile's name and text.
pub const PROFILES: &[(&str, &str)] = profiles![
    "generic",
    "postgres",
    "postgres-archive",
    "etcd",
    "zookeeper",
    "redis",
    "rocksdb",
    "hbase",
    "accumulo"
];

pub const DEFAULT: &str = "generic";
pub const NONE: &str = "none";

/// The text of a profile, or a message that says which there are.
pub fn profile_text(name: &str) -> Result<&'static str, String> {
    let all = PROFILES.iter().chain(&[(NONE, "profile = \"none\"\n")]);
    match all.clone().find(|(known, _)| *known == name) {
        Some((_, text)) => Ok(text),
        None => Err(super::spelling::unknown("profile", name, all.map(|(name, _)| *name))),
    }
}
