use super::*;
use crate::policy::Truth;
use crate::readers::reader::Unknown;
use crate::readers::testing::{Scratch, unlink};

/// In the middle of a rewrite, when there are two increments.
const MANIFEST: &str = "file a.aof.2.base.rdb seq 2 type b\n\
                        file a.aof.4.incr.aof seq 4 type i\n\
                        file a.aof.5.incr.aof seq 5 type i startoffset 120\n";
const LOADED: [&str; 3] = ["a.aof.2.base.rdb", "a.aof.4.incr.aof", "a.aof.5.incr.aof"];

struct Store(Scratch);

impl Store {
    fn with(name: &str, contents: impl AsRef<[u8]>) -> Self {
        let store = Self(Scratch::new(|_, _| Ok(Box::new(Parts)), None));
        store.write(name, contents);
        store
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        self.0.write(&format!("aof/{name}"), contents);
    }

    fn needs(&self, name: &str) -> Truth {
        self.0.ask(unlink(&format!("aof/{name}")), &Unknown)
    }
}

#[test]
fn listed_parts_are_needed_and_older_ones_are_not() {
    let store = Store::with("a.aof.manifest", MANIFEST);
    store.write("temp-a.aof.manifest", "half writ");
    assert_eq!(LOADED.map(|name| store.needs(name)), [Truth::Yes; 3]);
    for name in ["a.aof", "a.aof.1.base.rdb", "a.aof.3.incr.aof", "notes.txt"] {
        assert_eq!(store.needs(name), Truth::No, "{name}");
    }
    for name in ["a.aof.3.base.rdb", "a.aof.6.incr.aof", "other.aof.1.incr.aof"] {
        assert_eq!(store.needs(name), Truth::Doubt, "{name}");
    }
}

#[test]
fn quoted_names_and_names_chosen_by_hand_are_understood() {
    let store = Store::with("é b.manifest", "file \"\\xc3\\xa9 b.2.incr.aof\" seq 2 type i\n");
    assert_eq!(store.needs("é b.2.incr.aof"), Truth::Yes);
    assert_eq!(store.needs("é b.1.incr.aof"), Truth::No);
    let store = Store::with("a.aof.manifest", "# From a backup\nfile saved.rdb seq 1 type b\n");
    assert_eq!(store.needs("saved.rdb"), Truth::Yes);
}

#[test]
fn a_truncated_manifest_frees_no_part_that_it_listed() {
    let store = Store::with("a.aof.manifest", "");
    for length in 0..MANIFEST.len() {
        store.write("a.aof.manifest", &MANIFEST[..length]);
        assert!(LOADED.iter().all(|name| store.needs(name).is_live()), "at {length}");
    }
}

#[test]
fn a_garbled_manifest_frees_no_part_that_it_listed() {
    let (store, mut random) = (Store::with("a.aof.manifest", ""), fastrand::Rng::with_seed(7));
    for _ in 0..2000 {
        let mut text = MANIFEST.as_bytes().to_vec();
        for _ in 0..random.u8(1..4) {
            let (at, meaningful) = (random.usize(..text.len()), b"\n #\"\\.bhi0369");
            match random.u8(..3) {
                0 => text[at] = random.u8(..),
                1 => text[at] = meaningful[random.usize(..meaningful.len())],
                _ => drop(text.remove(at)),
            }
        }
        store.write("a.aof.manifest", &text);
        assert!(LOADED.iter().all(|name| store.needs(name).is_live()), "{}", text.escape_ascii());
    }
}

#[test]
fn parts_without_their_manifest_refuse_the_mount() {
    let store = Store::with("notes.txt", "");
    assert_eq!(store.0.check_site(), Ok(()));
    store.write(LOADED[0], "");
    let refusal = store.0.check_site().unwrap_err();
    assert!(refusal.contains("aof/a.aof.manifest is missing"), "{refusal}");
    store.write("a.aof.manifest", MANIFEST);
    assert_eq!(store.0.check_site(), Ok(()));
}
