//! Many processes at the door at once.

use std::fs;
use std::time::Duration;

use super::assert_tidy;
use crate::support::*;

/// Each racer leases files of its own and destroys them, while it also restores and purges
/// everyone's, and renames a directory that they all delete in.
const RACER: &str = r#"
    RANDOM=$ME
    for n in $(seq $ROUNDS); do
        f=kept/$ME-$n; echo "leased $ME-$n" > $f
        walguard lease take $DIR $f --kind archive --ttl 1h $([ $((n % 2)) = 0 ] && echo --quiet) > /dev/null
        case $((RANDOM % 3)) in
            0) rm $f ;;
            1) echo new > $f.new; mv $f.new $f ;;
            2) mv $f $f.old; echo recycled 1<> $f.old ;;
        esac
        {
            mkdir -p shared/$((RANDOM % 3)); touch shared/$((RANDOM % 3))/{a,b,c}; mv shared/{0,moved}; rm -r shared/*/[ab] shared/moved
            case $((RANDOM % 3)) in
                0) walguard restore $DIR --all ;;
                1) walguard purge $DIR --all ;;
                2) walguard purge $DIR --free 1MB ;;
            esac
        } > /dev/null 2>&1 || true
    done"#;

fn race(bed: &Bed, first: u32, rounds: u32) {
    let racers: Vec<_> = (first..first + 16)
        .map(|me| {
            Background::start(
                bed.shell(RACER).env("ME", me.to_string()).env("ROUNDS", rounds.to_string()),
            )
        })
        .collect();
    racers
        .into_iter()
        .for_each(|racer| drop(racer.wait_within(Duration::from_secs(scale(400, 3000))).ok()));
    let survivors =
        bed.sh("grep -rh ^leased kept .quarantine/{unsafe,routine} | sort -u | wc -l").ok();
    assert_eq!(survivors, (16 * rounds).to_string());
    assert_tidy(bed, "after the race");
    bed.sh(r#"for id in $(walguard lease list . | awk 'NR > 1 { print $1 }'); do walguard lease release . $id; done
              rm -rf kept/* shared; walguard purge . --all --force"#)
        .ok();
}

#[test]
fn sixteen_racing_processes_lose_nothing_and_leak_nothing() {
    let bed = Bed::guarded("");
    fs::create_dir(bed.path("kept")).unwrap();
    // The file of leases stays open from the first on.
    bed.lease("first");
    let (worker, supervisor) =
        (bed.worker_pid(), bed.status()["supervisor_pid"].as_u64().unwrap() as u32);
    let descriptors =
        || [worker, supervisor].map(|pid| fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count());
    let memory_kib = || {
        bed.sh(&format!("awk '/VmRSS/ {{ print $2 }}' /proc/{worker}/status"))
            .ok()
            .parse::<u64>()
            .unwrap()
    };
    let is_at_rest =
        |before: [usize; 2]| descriptors().iter().zip(before).all(|(now, before)| *now <= before);

    let (at_start, rounds) = (descriptors(), scale(5, 50));
    race(&bed, 0, rounds);
    wait_for("the descriptors to be closed", || is_at_rest(at_start));
    // The first race has touched the code, and the memory of every thread.
    let warm = memory_kib();
    race(&bed, 16, rounds);
    wait_for("the descriptors to be closed", || is_at_rest(at_start));
    println!(
        "descriptors {at_start:?} then {:?}, memory {warm} KiB then {} KiB",
        descriptors(),
        memory_kib()
    );
    assert!(memory_kib() < warm + 8192);
    assert_eq!(bed.worker_pid(), worker);
}
