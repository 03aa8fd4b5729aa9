//! `protect`, `drill` and `unprotect`, on a server that has only the package.

use super::postgres::{START, Server};

/// All that `protect` may change, and must put back.
const STATE: &str =
    "find /etc/systemd/system $DIR -maxdepth 2 ! -name '0*' | sort; ls /etc/walguard 2>&1 || true
    findmnt -nt fuse.walguard || true; systemctl is-active $DAEMON; systemctl --failed --quiet";
const STARTED: &str = "sql 'select pg_postmaster_start_time()'";

pub fn leaves_the_database_as_it_was_if_the_policy_cannot_mount(server: &mut Server) {
    server.sh("mkdir /etc/walguard; echo \"quarantine.dir = '/run/elsewhere'\" >/etc/walguard/$NAME.toml").ok();
    let (before, started) = (server.sh(STATE).ok(), server.sh(STARTED).ok());
    server.sh("walguard protect $DAEMON").exits(1).says("add --yes");
    server
        .sh("cd $DIR; walguard protect $DAEMON --yes; exit")
        .exits(1)
        .says("a shell can `cd` out");
    let patroni = "touch $DIR/../patroni.dynamic.json; not walguard protect $DIR; walguard protect $DAEMON --dry-run; rm $DIR/../patroni*";
    server
        .sh(patroni)
        .exits(0)
        .says("guard /var/lib/postgresql/15 instead")
        .says("/15 gets the profile postgres");
    for (wrong, answer) in [
        ("$DIR --unit postgresql", "give one of these: postgresql@15-main"),
        ("postgresql@15-mian", "give one that runs: postgresql@15-main"),
        ("$DIR --unit postgresql@15-mian", "postgresql@15-main.service works in"),
    ] {
        server.sh(&format!("walguard protect {wrong} --yes")).exits(1).says(answer);
    }
    assert_eq!(server.sh(STARTED).ok(), started);

    let failure = server.sh("walguard protect $DAEMON --yes --json");
    failure.exits(1).says("is on another filesystem").says("Everything is back as it was");
    assert_eq!([&failure.json()["ok"], &failure.json()["changed"]], [false, false]);
    assert_eq!(server.sh(STATE).ok(), before);
    server.commit();
    server.sh("rm -r /etc/walguard").ok();
}

/// The getting-started page, with `meanwhile` before its last part.
pub fn goes_from_the_package_to_a_guard_and_back(server: &mut Server, meanwhile: fn(&mut Server)) {
    let before = server.sh(STATE).ok();
    for heading in ["Protect", "Drill", "Watch it"] {
        server.follow(START, heading);
    }
    server.assert_guarded_and_whole();
    meanwhile(server);
    server.sh("systemctl disable --now walguard-metrics").ok();
    server.follow(START, "Take it away");
    assert_eq!(server.sh(STATE).ok(), before);
    assert_eq!(server.sh("walguard unprotect $DAEMON --json").json()["changed"], false);
    server.commit();
}

pub fn is_not_misled_by_a_wrong_name(server: &mut Server) {
    for (command, code, answer) in [
        ("unprotect postgresql", 1, "give one of these: postgresql@15-main"),
        ("unprotect postgresql@15-mian", 0, "pg_wal has one, which stays"),
        ("unprotect $DIR/..", 0, "pg_wal has one, which stays"),
        ("protect $DIR/..", 1, "pg_wal has a guard already"),
        ("drill $DIR/..", 1, "`walguard drill /var/lib/postgresql/15/main/pg_wal`"),
        ("drill $DAEMON", 1, "`walguard drill /var/lib/postgresql/15/main/pg_wal`"),
    ] {
        server.sh(&format!("walguard {command}")).exits(code).says(answer);
    }
}

pub fn changes_its_mode_with_no_stop(server: &mut Server) {
    let started = server.sh(STARTED).ok();
    assert_eq!(server.sh("walguard protect $DIR --yes --json").json()["changed"], false);
    server
        .sh("echo y | walguard protect $DAEMON --observe; not walguard check --require-enforcing")
        .ok();
    let refusal = server.sh("walguard drill $DIR");
    let advice = refusal.exits(1).stderr.split('`').nth(1).unwrap();
    server
        .sh(&format!("echo y | {advice}; systemctl show -P Requires $DAEMON | grep walguard@"))
        .ok();
    assert_eq!(server.sh(STARTED).ok(), started);
}

pub fn is_there_after_a_reboot(server: &mut Server) {
    server.machine.reboot();
    server.assert_guarded_and_whole();
    let scrape = "exec 3<>/dev/tcp/127.0.0.1/9477; printf 'GET /metrics HTTP/1.0\\r\\n\\r\\n' >&3; grep '^walguard_up{' <&3";
    assert!(server.sh(scrape).ok().ends_with("pg_wal\"} 1"));

    server
        .sh("pkill -9 -x postgres; rm $DIR/0*; walguard unprotect $DAEMON --yes")
        .exits(1)
        .says("restore or dismiss them first");
    server.sh("walguard protect $DAEMON --yes").exits(0).says("There is an alarm");
    server.sh("systemctl restart $DAEMON").ok();
    server.assert_guarded_and_whole();

    server.sh("systemctl stop $GUARD; not walguard status; not walguard check").ok();
    assert!(server.sh(scrape).ok().ends_with("pg_wal\"} 0"));
    server.sh("systemctl start $DAEMON").ok();
}

/// A daemon with no profile, in a directory with an awkward name, and a unit that depends on it.
pub fn guards_a_daemon_that_it_has_never_met(server: &mut Server) {
    let set_up = r#"mkdir -p '/srv/my app/100%-$data'; touch '/srv/my app/100%-$data/settings'; cd /etc/systemd/system
        echo 'open LOG, ">>", q(/srv/my app/100%-$data/log) or die; sleep' >/srv/app.pl
        printf '[Service]\nExecStart=perl /srv/app.pl\n' >app.service
        printf '[Unit]\nRequires=app.service\nAfter=app.service\n[Service]\nExecStart=sleep infinity\n' >client.service
        systemctl daemon-reload; systemctl start client; eventually test -e '/srv/my app/100%-$data/log'"#;
    server.sh(set_up).ok();
    let report = server.sh("walguard protect app --yes --json").exits(0).json();
    assert_eq!(report["guards"][0]["profile"], "any-daemon");
    server.sh(r#"systemctl is-active client; test -d /srv/my*/.*.quarantine
        systemctl stop app; rm /srv/my*/*/log; not walguard check; systemctl start client; walguard check
        walguard unprotect /srv/my*/* --yes; systemctl is-active client; systemctl stop app
        test "$(find /srv/my* | wc -l)" = 4"#).ok();
}

/// With the daemon of the last scenario, which is stopped.
pub fn says_that_a_daemon_is_loose_or_down(server: &mut Server) {
    server
        .sh("walguard protect /srv/my*/* --yes --observe")
        .exits(0)
        .says("No service waits for the guard");
    let is_open =
        "eventually sh -c 'ls -l /proc/$(systemctl show -P MainPID app)/fd | grep -q data/log'";
    let doctor = server.sh(&format!("systemctl start app; {is_open}; walguard doctor /srv/my*/*"));
    let fix =
        doctor.says("app.service works here").stdout.split('`').find(|it| it.contains("--unit"));
    server.sh("walguard unprotect /srv/my*/* --yes").exits(1).says("app.service works in");
    let report = server.sh(&format!("{} --yes --json", fix.unwrap())).exits(0).json();
    assert_eq!(report["guards"][0]["mode"], "observe");
    server.sh("walguard unprotect /srv/my*/* --yes").exits(0).says("stop app.service");
    server
        .sh(&format!("{is_open}; echo die >/srv/app.pl; walguard protect app --yes"))
        .exits(1)
        .says("THE DAEMON IS DOWN");
    server.sh("not grep fuse.walguard /proc/mounts; systemctl reset-failed").ok();
}
