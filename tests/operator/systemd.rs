//! systemd checks the units here, and `tests/guest` has it run them.

use std::os::unix::net::UnixDatagram;

use super::server::{DIR, NAME, Server};
use crate::support::*;

fn install_drop_in(server: &Server, name: &str) {
    server
        .sh(&format!(
            r#"cd /etc/systemd/system; mkdir -p app.service.d
            printf '[Service]\nExecStart=/bin/true\n' >app.service
            sed "s|/srv/wal|$DIR|; s|srv-wal|${{NAME//\\/\\\\}}|g" \
                /usr/share/walguard/systemd/{name}.conf >app.service.d/walguard.conf"#
        ))
        .ok();
}

#[test]
fn systemd_accepts_the_unit_and_both_drop_ins() {
    let server = Server::with_package();
    for drop_in in ["fail-open", "fail-closed"] {
        install_drop_in(&server, drop_in);
        let verify = server.sh("systemd-analyze verify walguard@$NAME.service app.service");
        // A misspelled key is only a warning.
        assert!(!verify.exits(0).stderr.contains("walguard"), "{}", verify.stderr);
    }
}

#[test]
fn the_unit_is_ready_only_when_serving_and_stops_only_when_idle() {
    let server = Server::with_package();
    let socket = server.mnt.base.join("notify");
    let systemd = UnixDatagram::bind(&socket).unwrap();
    let line = server.sh("sed -n 's/^ExecStart=//p' /lib/systemd/system/walguard@.service").ok();
    let mut start = server.shell(&line.replace("%f", DIR).replace("%i", "$NAME"));
    start.env("NOTIFY_SOCKET", &socket);
    let mut message = [0; 64];

    server.sh(&format!("mkdir -p /etc/walguard; echo mdoe = 1 >'/etc/walguard/{NAME}.toml'")).ok();
    run(&mut start).exits(2).says("unknown key");
    systemd.set_nonblocking(true).unwrap();
    while let Ok(length) = systemd.recv(&mut message) {
        assert!(
            !message[..length].starts_with(b"READY"),
            "a guard that failed said that it was ready"
        );
    }

    // The unit needs no policy file, and a reload finds one that is written later.
    server.sh(&format!("rm '/etc/walguard/{NAME}.toml'")).ok();
    let guard = Background::start(&mut start);
    systemd.set_nonblocking(false).and(systemd.set_read_timeout(Some(PATIENCE))).unwrap();
    let next =
        || systemd.recv(&mut message).map(|length| message[..length].trim_ascii().to_vec()).ok();
    assert!(std::iter::from_fn(next).any(|message| message == b"READY=1"));
    server.sh(&format!("touch '/etc/walguard/{NAME}.toml'")).ok();
    server.sh("walguard check $DIR --require-mounted; systemctl reload walguard@$NAME").ok();

    let stop = "kill $(walguard status $DIR --json | jq .supervisor_pid)";
    server.sh(&format!("systemctl start app; {stop}; walguard upgrade $DIR")).ok();
    server.sh("walguard unmount $DIR --if-dead; walguard check $DIR --require-mounted").ok();
    server.sh(&format!("systemctl stop app; {stop}")).ok();
    guard.wait().exits(0).says("still serving").says(&format!("unmounted {DIR}"));
}

#[test]
fn unprotect_keeps_a_quarantine_that_has_a_dismissed_entry() {
    let server = Server::with_package();
    install_drop_in(&server, "fail-closed");
    // A plan starts no unit, so the sign that systemd has booted is enough.
    server.sh("mkdir -p /run/systemd/system").ok();
    let plan_after = |deletes: &str| {
        server
            .sh(&format!("walguard mount $DIR; (cd $DIR; {deletes}); walguard unmount $DIR"))
            .ok();
        server.sh("walguard unprotect $DIR --dry-run")
    };
    plan_after("echo 1 >old; rm old").exits(0).says("for good: it has 1 entry");
    let plan = plan_after("exec 3>log; echo 2 >&3; rm log 3>&-; walguard dismiss $DIR --unsafe");
    plan.exits(0).says("stays, since");
    assert!(!plan.stdout.contains("for good"), "{plan:#?}");
}
