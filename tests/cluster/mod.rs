//! Several guards on one directory, with a real etcd.

mod access;
mod facts;
mod history;
mod leases;
mod manual;
mod membership;
mod outages;
mod quarantine;

const NO_RULES: &str = "profile = 'none'";
/// Routine entries go as soon as the sweeper sees them.
const HASTY: &str = "profile = 'none'\nquarantine.keep_routine = '1ms'";
/// To follow a policy.
const SOON_LOST: &str = "\n[cluster]\nlost_after = '3s'";
