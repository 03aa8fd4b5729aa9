//! systemd checks the units here, but does not run them: the tests run their commands.

use std::os::unix::net::UnixDatagram;

use super::server::{DIR, NAME, Server};
use crate::support::*;

fn install_drop_in(server: &Server, name: &str) {
    server
        .sh(&format!(
            r#"cd /etc/systemd/system; mkdir -p app.service.d
            printf '[Service]\nExecStart=/bin/true\n' >app.service
            sed "s|/srv/wal|$DIR|; s|srv-wal|${{NAME//\\/\\\\}}|" \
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
    let socket = server.bed.base.join("notify");
    let systemd = UnixDatagram::bind(&socket).unwrap();
    let line = server.sh("sed -n 's/^ExecStart=//p' /lib/systemd/system/walguard@.service").ok();
    let mut start = server.shell(&line.replace("%f", DIR).replace("%i", "$NAME"));
    start.env("NOTIFY_SOCKET", &socket);
    let mut message = [0; 64];

    run(&mut start).exits(2).says("cannot read the policy");
    systemd.set_nonblocking(true).unwrap();
    assert!(systemd.recv(&mut message).is_err(), "a guard that failed said that it was ready");

    server.sh(&format!("mkdir -p /etc/walguard; touch '/etc/walguard/{NAME}.toml'")).ok();
    let guard = Background::start(&mut start);
    systemd.set_nonblocking(false).and(systemd.set_read_timeout(Some(PATIENCE))).unwrap();
    let length = systemd.recv(&mut message).unwrap();
    assert_eq!(message[..length].trim_ascii(), b"READY=1");
    server.sh("walguard check $DIR --require-mounted; systemctl reload walguard@$NAME").ok();

    let stop = "kill $(walguard status $DIR --json | jq .supervisor_pid)";
    server.sh(&format!("systemctl start app; {stop}; walguard upgrade $DIR")).ok();
    server.sh("walguard unmount $DIR --if-dead; walguard check $DIR --require-mounted").ok();
    server.sh(&format!("systemctl stop app; {stop}")).ok();
    guard.wait().exits(0).says("still serving").says(&format!("unmounted {DIR}"));
}

#[test]
fn failing_closed_starts_the_daemon_only_under_a_live_guard_with_nothing_missing() {
    let server = Server::with_package();
    install_drop_in(&server, "fail-closed");
    server.sh("systemctl start app").exits(1).says("not mounted");
    server.sh("walguard mount $DIR; systemctl start app; rm $DIR/current.log").ok();
    server.sh("systemctl stop app; systemctl start app").exits(1).says("walguard restore");
    server.sh("walguard restore $DIR --unsafe; systemctl start app; systemctl stop app").ok();
    server.kill_guard();
    server.sh("systemctl start app").exits(1).says("is dead");
}

#[test]
fn failing_open_starts_the_daemon_even_after_the_guard_has_died() {
    let server = Server::with_package();
    install_drop_in(&server, "fail-open");
    server.sh("walguard mount $DIR").ok();
    server.kill_guard();
    server.sh("systemctl start app; test -e $DIR/current.log").exits(0).says("not mounted");
}
