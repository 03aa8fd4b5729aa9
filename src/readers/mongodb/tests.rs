use super::{Journal, turtle};
use crate::readers::testing::{Scratch, TheDaemon, damaged, unlink};

const TURTLE: &str =
    "WiredTiger version\nmajor=12\nfile:WiredTiger.wt\nid=0,checkpoint_lsn=(2,4096),log=()\n";
const LOGS: [&str; 2] = ["journal/WiredTigerLog.0000000001", "journal/WiredTigerLog.0000000002"];

#[test]
fn a_log_is_needed_from_the_checkpoints_on_whoever_deletes_it() {
    let scratch = Scratch::new(Journal::open, None);
    let needs = || LOGS.map(|log| scratch.ask(unlink(log), &TheDaemon).is_live());
    assert_eq!(needs(), [true, true]);
    scratch.write("WiredTiger.turtle", "file:WiredTiger.wt\nid=0\n");
    assert_eq!(needs(), [true, true]);
    scratch.write("WiredTiger.turtle", TURTLE);
    assert_eq!(needs(), [false, true]);
}

#[test]
fn a_journal_whose_checkpoint_is_out_of_sight_is_refused() {
    let scratch = Scratch::new(Journal::open, None);
    scratch.write("WiredTigerLog.0000000001", "");
    assert!(scratch.check_site().unwrap_err().contains("set `data_dir`"));
    scratch.write("../WiredTiger.turtle", TURTLE);
    assert!(scratch.check_site().is_ok() && !scratch.needs("WiredTigerLog.0000000001"));
}

#[test]
fn a_turtle_that_is_cut_short_names_no_other_log() {
    for text in damaged(TURTLE.as_bytes()) {
        let found = turtle::checkpoint_log(&text);
        assert!(text.len() == TURTLE.len() || matches!(found, None | Some(2)));
    }
}
