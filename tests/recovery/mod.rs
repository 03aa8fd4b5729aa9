//! No way back makes things worse, and most need no operator.

mod limits;
mod plans;
mod sqlite;
mod start;
mod states;
mod undo;

use crate::support::*;

/// Every `*.log` is needed.
const LOGS: &str = "profile = 'none'\nlease = [{ name = 'logs', covers = '**/*.log' }]\n";

/// A daemon has lost `1.log`, started again, changed `db`, and begun another `1.log`.
fn overtaken(mnt: &TestMount) {
    mnt.sh("mkdir sub; echo old | tee db 1.log idle > sub/2.log; rm -r 1.log sub").ok();
    mnt.sh("echo new > 1.log; echo more >> db").ok();
}
