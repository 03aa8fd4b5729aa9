use super::DAEMON;
use crate::readers::testing::{Scratch, TheDaemon, unlink};

#[test]
fn the_newest_finished_checkpoint_and_all_after_it_are_needed_whoever_deletes_them() {
    let scratch = Scratch::new(DAEMON.readers[0].open, None);
    let files = [
        ("wal/checkpoint.00000001/00000000", false),
        ("wal/checkpoint.00000003/00000000", true),
        ("wal/00000003", false),
        ("wal/00000004", true),
        ("wal/00000005", true),
    ];
    files.iter().for_each(|(path, _)| scratch.write(path, "records"));
    scratch.write("wal/checkpoint.00000004.tmp/00000000", "records");
    for (path, is_needed) in files {
        assert_eq!(scratch.ask(unlink(path), &TheDaemon).is_live(), is_needed, "{path}");
    }
    scratch.write("wal/00000005", "");
    assert!(
        !scratch.ask(unlink("wal/00000005"), &TheDaemon).is_live() && scratch.needs("wal/00000005")
    );
}
