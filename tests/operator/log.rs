use serde_json::{Value, json};

use crate::support::*;

const OBSERVE: &str = r#"
    mode = "observe"
    [[lease]]
    name = "logs"
    kind = "recovery"
    covers = "*.log"
"#;

fn deleted(bed: &Bed, arguments: &[&str]) -> Vec<Value> {
    let lines = bed.wg("log", &[arguments, &["--json"]].concat()).ok();
    let records = lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    records
        .filter(|record| record["event"] == "delete")
        .map(|record| record["path"].clone())
        .collect()
}

#[test]
fn the_log_says_who_did_what_mounted_or_not() {
    let bed = Bed::guarded("");
    bed.lease("*.log");
    bed.sh("touch a.log b; rm a.log; unlink b; walguard restore $DIR --unsafe").ok();
    let mounted = bed.wg("log", &[]);
    mounted.says("unsafe    unlink a.log under").says("by `rm a.log`").says("restored  a.log");
    assert_eq!(deleted(&bed, &[]), ["a.log", "b"]);
    assert_eq!(deleted(&bed, &["--unsafe"]), ["a.log"]);
    bed.unmount();
    assert_eq!(bed.wg("log", &[]).ok(), mounted.ok());
}

#[test]
fn since_takes_a_duration_a_date_or_a_local_time() {
    let bed = Bed::guarded("");
    let between = bed.sh("touch a b; rm a; date +%s.%N; rm b").ok();
    let utc = bed.sh(&format!("date -u -d @{between} +%FT%T.%NZ")).ok();
    assert_eq!(deleted(&bed, &["--since", &utc]), ["b"]);
    assert_eq!(deleted(&bed, &["--since", "2h"]), ["a", "b"]);
    assert_eq!(deleted(&bed, &["--since", "2020-01-31"]), ["a", "b"]);
    assert!(deleted(&bed, &["--since", "2999-01-31 10:15"]).is_empty());
    let local = format!(
        "export TZ=EAST-9; walguard list $DIR --json --since \"$(date -d @{between} '+%F %T.%N')\""
    );
    assert_eq!(bed.sh(&format!("{local} | jq -r '.[].path'")).ok(), "b");
    bed.wg("log", &["--since", "lately"]).exits(2).says("such as 2h");
}

#[test]
fn following_shows_each_record_once_through_a_restart_and_a_remount() {
    let bed = Bed::guarded("");
    let follow = "cd /; exec walguard log $DIR --follow >$BASE/followed";
    let _follower = Background::start(&mut bed.shell(follow));
    let followed = || std::fs::read_to_string(bed.base.join("followed")).unwrap_or_default();
    let delete = |name: &str| {
        bed.sh(&format!("touch {name}; rm {name}")).ok();
        wait_for(name, || followed().contains(&format!("unlink {name}")));
    };
    delete("first");
    bed.kill_worker();
    delete("second");
    bed.unmount();
    // The follower is inside the directory for a moment, each time that it reads the journal.
    bed.try_mount("", &["--force"]).ok();
    delete("third");
    assert_eq!(followed(), bed.wg("log", &[]).stdout);
}

#[test]
fn the_summary_says_what_would_have_raised_an_alarm_and_the_space_needed() {
    let bed = Bed::guarded(OBSERVE);
    bed.wg("log", &["--summary"]).exits(0).says("Nothing raised an alarm");
    bed.sh("truncate -s 1M a.log b.log c.log tmp; rm a.log b.log; unlink c.log; rm tmp").ok();
    let summary = bed.wg("log", &["--summary", "--json"]).json();
    let brief = |alarm: &Value| json!([alarm["rule"], alarm["program"], alarm["count"]]);
    let alarms: Vec<_> = summary["alarms"].as_array().unwrap().iter().map(brief).collect();
    assert_eq!(alarms, [json!(["logs", "rm", 2]), json!(["logs", "unlink", 1])]);
    assert_eq!(summary["peak_bytes"], 4 << 20);
    assert!(bed.list().is_empty());

    bed.set_policy(&format!("{OBSERVE}\n[quarantine]\nkeep_routine = '0s'\nmax_size = '2MiB'"));
    bed.wg("reload", &[]).ok();
    let text = bed.wg("log", &["--summary"]);
    text.says("The journal covers").says("would have raised an alarm");
    text.says("needed 3.0 MiB at its peak").says("over max_size");
}
