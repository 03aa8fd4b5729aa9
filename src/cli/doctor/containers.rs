//! Whether the mount has reached the containers that need it.

use crate::daemon::client::Target;
use crate::daemon::namespaces::{STRANDED, stranded};
use crate::daemon::{NO_PROPAGATION, Status, is_isolated};
use crate::readers::{Check, Diagnosis, listing};

const CONTAINERS: Check = Check("containers");

pub fn findings(target: &Target, status: &Status) -> Vec<Diagnosis> {
    let Some(mount) = &target.mount else { return Vec::new() };
    let isolated = is_isolated(mount, status)
        .then(|| CONTAINERS.problem(NO_PROPAGATION[0], NO_PROPAGATION[1]));
    let stranded = Some(stranded(mount)).filter(|views| !views.is_empty()).map(|views| {
        CONTAINERS.problem(listing(&format!("{}:", STRANDED[0]), &views), STRANDED[1])
    });
    isolated.into_iter().chain(stranded).collect()
}
