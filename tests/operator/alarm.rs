use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::support::*;

fn guarded(command: &[&str]) -> Bed {
    let bed = Bed::new();
    let command: Vec<_> =
        command.iter().map(|word| word.replace("BASE", bed.base.to_str().unwrap())).collect();
    bed.mount(&format!("on_alarm = {}", json!(command)));
    bed.lease("*.log");
    bed
}

/// Waits for `count` alarms in the file `heard`.
fn heard(bed: &Bed, count: usize) -> Vec<Value> {
    let read = || fs::read_to_string(bed.base.join("heard")).unwrap_or_default();
    wait_for("the command", || read().matches('\n').count() >= count);
    read().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn on_alarm_hears_of_each_incident_once_with_the_documented_json() {
    let bed = guarded(&["tee", "--append", "BASE/heard"]);
    bed.sh("echo 123 | tee a.log b.log c.log routine; rm routine; rm a.log b.log; rm c.log").ok();
    let alarms = heard(&bed, 2);
    assert_eq!(alarms.iter().map(|alarm| &alarm["path"]).collect::<Vec<_>>(), ["a.log", "c.log"]);
    let first = &alarms[0];
    assert_eq!(
        [&first["command"], &first["op"], &first["verdict"]],
        ["rm a.log b.log", "unlink", "unsafe"]
    );
    assert_eq!([&first["size"], &first["uid"]], [4, 0]);
    bed.sh(first["restore"].as_str().unwrap()).ok();
    assert_eq!(bed.paths("unsafe"), ["c.log"]);

    let manual = fs::read_to_string(super::checkout("docs/monitoring.md")).unwrap();
    let example = manual.split_once("```json").unwrap().1.split_once("```").unwrap().0;
    let keys = |value: &Value| value.as_object().unwrap().keys().cloned().collect::<Vec<_>>();
    assert_eq!(keys(first), keys(&serde_json::from_str(example).unwrap()));
}

#[test]
fn on_alarm_has_no_shell_and_an_ordinary_umask() {
    let bed = guarded(&["tee", "BASE/$HOME; *", "BASE/heard"]);
    bed.write("$(id)\n.log", "x");
    fs::remove_file(bed.path("$(id)\n.log")).unwrap();
    assert_eq!(heard(&bed, 1)[0]["path"], "$(id)\n.log");
    assert_eq!(
        fs::metadata(bed.base.join("$HOME; *")).unwrap().permissions().mode() & 0o777,
        0o644
    );
    assert_eq!(bed.sh("umask 0; touch new; stat -c %a new").ok(), "666");
}

#[test]
fn deletes_do_not_wait_for_on_alarm() {
    let bed = guarded(&["flock", "BASE/gate", "tee", "--append", "BASE/heard"]);
    let gate = fs::File::create(bed.base.join("gate")).unwrap();
    gate.lock().unwrap();
    bed.sh("touch a.log b.log; rm a.log; rm b.log").ok();
    assert!(heard(&bed, 0).is_empty());
    gate.unlock().unwrap();
    assert_eq!(heard(&bed, 2).len(), 2);
}

#[test]
fn a_failing_on_alarm_is_logged_and_the_file_is_still_saved() {
    for (program, why) in [("false", "exit status: 1"), ("BASE/absent", "No such file")] {
        let bed = guarded(&[program]);
        bed.sh("touch a.log; rm a.log").ok();
        wait_for("the failure in the log", || bed.log().contains(&format!("failed: {why}")));
        assert_eq!(bed.paths("unsafe"), ["a.log"]);
    }
}

#[test]
fn root_runs_no_command_from_a_policy_that_others_can_change() {
    let bed = guarded(&["true"]);
    bed.sh("chmod o+w $BASE/policy.toml").ok();
    bed.wg("reload", &[]).exits(2).says("only root may be able to change this file");
}
