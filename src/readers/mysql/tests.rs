use super::DAEMON;
use super::formats::{Index, RedoHead};
use crate::readers::testing::{Scratch, TheDaemon, damaged, unlink};

const INDEX: &str = "./bin.000002\n/var/log/mysql/bin.000003\n";

fn binlog(is_in_use: bool) -> Vec<u8> {
    [&b"\xfebin"[..], &[0; 17], &[is_in_use.into()]].concat()
}

fn with_logs() -> Scratch {
    let scratch = Scratch::new(DAEMON.readers[0].open, None);
    (1..=3).for_each(|n| scratch.write(&format!("bin.00000{n}"), binlog(n == 3)));
    scratch.write("any-name.index", INDEX);
    scratch
}

#[test]
fn a_log_is_needed_while_it_is_listed_and_an_index_while_it_has_logs() {
    let scratch = with_logs();
    let needs = ["bin.000001", "bin.000002", "any-name.index"].map(|path| scratch.needs(path));
    assert_eq!(needs, [false, true, true]);
    scratch.write("relay.000001", binlog(false));
    scratch.write("slow.log.20261201", "text");
    assert!(scratch.needs("relay.000001") && !scratch.needs("slow.log.20261201"));
    scratch.write("search.index", "some other program's");
    assert!(!scratch.needs("search.index") && !scratch.needs("bin.000001"));
}

#[test]
fn the_server_may_delete_a_listed_log_only_once_it_has_closed_the_newest() {
    let scratch = with_logs();
    assert!(scratch.ask(unlink("bin.000002"), &TheDaemon).is_live());
    scratch.write("bin.000003", binlog(false));
    assert!(!scratch.ask(unlink("bin.000002"), &TheDaemon).is_live());
    assert!(scratch.needs("bin.000002"));
}

#[test]
fn an_index_that_is_half_written_frees_nothing() {
    let scratch = with_logs();
    scratch.write("any-name.index", &INDEX[..INDEX.len() - 3]);
    assert!(scratch.needs("bin.000003"));
    for text in damaged(INDEX.as_bytes()) {
        assert!(Index::parse(&text).logs.len() <= text.len() / 7);
    }
}

fn redo(start: u64, checkpoint: u64) -> Vec<u8> {
    let block = |lsn: u64| {
        let body = [&[0; 8][..], &lsn.to_be_bytes(), &[0; 492]].concat();
        [&body[..], &crc32c::crc32c(&body).to_be_bytes()].concat()
    };
    [block(start), block(checkpoint), vec![0; 1024]].concat()
}

#[test]
fn a_redo_file_is_needed_until_a_whole_checkpoint_is_in_a_later_one() {
    let scratch = Scratch::new(DAEMON.readers[1].open, None);
    let path = |n: u64| format!("#innodb_redo/#ib_redo{n}");
    for (n, checkpoint) in [(9, 9500), (10, 10_500), (11, 0)] {
        scratch.write(&path(n), redo(n * 1000, checkpoint));
    }
    assert_eq!([9, 10, 11].map(|n| scratch.needs(&path(n))), [false, true, true]);
    assert!(scratch.ask(unlink(&path(10)), &TheDaemon).is_live());
    for head in damaged(&redo(10_000, 10_500)) {
        let parsed = RedoHead::parse(&head).map(|it| (it.start, it.checkpoint));
        assert!(matches!(parsed, None | Some((10_000, None | Some(10_500)))));
    }
}
