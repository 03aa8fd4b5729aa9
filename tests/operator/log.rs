use serde_json::{Value, json};

use crate::support::*;

const OBSERVE: &str = r#"
    mode = "observe"
    [[lease]]
    name = "logs"
    kind = "recovery"
    covers = "*.log"
"#;

fn deleted(mnt: &TestMount, arguments: &[&str]) -> Vec<Value> {
    let lines = mnt.wg("log", &[arguments, &["--json"]].concat()).ok();
    let records = lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    records
        .filter(|record| record["event"] == "delete")
        .map(|record| record["path"].clone())
        .collect()
}

#[test]
fn the_log_says_who_did_what_mounted_or_not() {
    let mnt = TestMount::guarded("");
    mnt.lease("*.log");
    mnt.sh("touch a.log b; rm a.log; unlink b; walguard restore $DIR --unsafe").ok();
    let mounted = mnt.wg("log", &[]);
    mounted.says("unsafe    unlink a.log under").says("by `rm a.log`").says("restored  a.log");
    assert_eq!(deleted(&mnt, &[]), ["a.log", "b"]);
    assert_eq!(deleted(&mnt, &["--unsafe"]), ["a.log"]);
    mnt.unmount();
    assert_eq!(mnt.wg("log", &[]).ok(), mounted.ok());
}

#[test]
fn since_takes_a_duration_a_date_or_a_local_time() {
    let mnt = TestMount::guarded("");
    let between = mnt.sh("touch a b; rm a; date +%s.%N; rm b").ok();
    let utc = mnt.sh(&format!("date -u -d @{between} +%FT%T.%NZ")).ok();
    assert_eq!(deleted(&mnt, &["--since", &utc]), ["b"]);
    assert_eq!(deleted(&mnt, &["--since", "2h"]), ["a", "b"]);
    assert_eq!(deleted(&mnt, &["--since", "2020-01-31"]), ["a", "b"]);
    assert!(deleted(&mnt, &["--since", "2999-01-31 10:15"]).is_empty());
    let local = format!(
        "export TZ=EAST-9; walguard list $DIR --json --since \"$(date -d @{between} '+%F %T.%N')\""
    );
    assert_eq!(mnt.sh(&format!("{local} | jq -r '.[].path'")).ok(), "b");
    mnt.wg("log", &["--since", "lately"]).exits(2).says("such as 2h");
}

#[test]
fn following_shows_each_record_once_through_a_restart_and_a_remount() {
    let mnt = TestMount::guarded("");
    let follow = "cd /; exec walguard log $DIR --follow >$BASE/followed";
    let _follower = Background::start(&mut mnt.shell(follow));
    let followed = || std::fs::read_to_string(mnt.base.join("followed")).unwrap_or_default();
    let delete = |name: &str| {
        mnt.sh(&format!("touch {name}; rm {name}")).ok();
        wait_for(name, || followed().contains(&format!("unlink {name}")));
    };
    delete("first");
    mnt.kill_worker();
    delete("second");
    mnt.unmount();
    // The follower is inside the directory for a moment, each time that it reads the journal.
    mnt.try_mount("", &["--force"]).ok();
    delete("third");
    assert_eq!(followed(), mnt.wg("log", &[]).stdout);
}

#[test]
fn the_summary_says_what_would_have_raised_an_alarm_and_the_space_needed() {
    let mnt = TestMount::guarded(OBSERVE);
    mnt.wg("log", &["--summary"]).exits(0).says("Nothing raised an alarm");
    mnt.sh("truncate -s 1M a.log b.log c.log tmp; rm a.log b.log; unlink c.log; rm tmp").ok();
    let summary = mnt.wg("log", &["--summary", "--json"]).json();
    let brief = |alarm: &Value| json!([alarm["rule"], alarm["program"], alarm["count"]]);
    let alarms: Vec<_> = summary["alarms"].as_array().unwrap().iter().map(brief).collect();
    assert_eq!(alarms, [json!(["logs", "rm", 2]), json!(["logs", "unlink", 1])]);
    assert_eq!(summary["peak_bytes"], 4 << 20);
    assert!(mnt.list().is_empty());

    mnt.set_policy(&format!("{OBSERVE}\n[quarantine]\nkeep_routine = '0s'\nmax_size = '2MiB'"));
    mnt.wg("reload", &[]).ok();
    let text = mnt.wg("log", &["--summary"]);
    text.says("The journal covers").says("would have raised an alarm");
    text.says("needed 3.0 MiB at its peak").says("over max_size");
}
