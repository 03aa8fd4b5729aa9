//! The reader against files made by hand. `tests/daemons` has it read real ones.

use prost::Message;

use super::manifests::{DataManifest, FileList, Region, StoreFile};
use super::*;
use crate::readers::testing::{Scratch, damaged};

const FAMILY: &str = "data/default/t/472d/cf";
const OF_SNAPSHOT: &str = ".hbase-snapshot/s/data.manifest";

fn scratch() -> Scratch {
    Scratch::new(DAEMON.readers[0].open, None)
}

fn list(names: &[&str]) -> FileList {
    FileList { files: names.iter().map(|&name| StoreFile { name: name.into() }).collect() }
}

fn snapshot(names: &[&str]) -> Vec<u8> {
    let region = Region { info: Some(vec![8, 1]), families: vec![list(names)] };
    DataManifest { schema: Some(Vec::new()), regions: vec![region] }.encode_to_vec()
}

fn tracked(names: &[&str]) -> Vec<u8> {
    let (list, mut crc) = ([vec![8, 1], list(names).encode_to_vec()].concat(), flate2::Crc::new());
    crc.update(&list);
    [&(list.len() as u32).to_be_bytes()[..], &list, &crc.sum().to_be_bytes()].concat()
}

#[test]
fn a_snapshot_needs_the_files_behind_its_references_and_links() {
    let scratch = scratch();
    let names = ["a1", "b2.99ff", "ns=my-table=99ff-c3", "t=99ff-d4.88ee", "e5_SeqId_4_"];
    scratch.write(OF_SNAPSHOT, snapshot(&names));
    scratch.write(".hbase-snapshot/.tmp/unfinished/data.manifest", snapshot(&["f6"]));
    let needs = |name| scratch.needs(&format!("archive/{FAMILY}/{name}"));
    assert!(["a1", "b2", "c3", "d4", "e5_SeqId_4_"].into_iter().all(needs));
    assert!(!["f6", "e5", "b2.99ff", "t=99ff-c3"].into_iter().any(needs));
}

#[test]
fn a_truncated_manifest_releases_nothing_and_a_garbled_one_only_if_it_is_still_valid() {
    let (scratch, name) = (scratch(), "29ee7f3e0d9a43b4");
    let whole = snapshot(&[name]);
    for bytes in damaged(&whole) {
        scratch.write(OF_SNAPSHOT, &bytes);
        // With no checksum, a tag or a name that is changed into another valid one cannot be seen.
        let is_valid = bytes.len() == whole.len() && manifests::named_by_snapshot(&bytes).is_some();
        assert!(is_valid || scratch.needs(&format!("archive/{FAMILY}/{name}")), "{bytes:?}");
    }
}

#[test]
fn a_tracked_family_needs_what_it_lists_and_an_untracked_one_everything() {
    let scratch = scratch();
    let needed = || ["a1", "b2", "c3"].map(|name| scratch.needs(&format!("{FAMILY}/{name}")));
    assert_eq!(needed(), [true; 3]);
    scratch.write(&format!("{FAMILY}/.filelist/f1.17"), tracked(&["a1"]));
    scratch.write(&format!("{FAMILY}/.filelist/f2.17"), "");
    scratch.write(OF_SNAPSHOT, snapshot(&["b2"]));
    assert_eq!(needed(), [true, true, false]);
    for bytes in damaged(&tracked(&["a1"])) {
        scratch.write(&format!("{FAMILY}/.filelist/f1.17"), &bytes);
        assert_eq!(needed(), [true; 3], "{bytes:?}");
    }
}

#[test]
fn a_back_link_holds_a_file_while_its_clone_is_there() {
    let (scratch, file) = (scratch(), format!("archive/{FAMILY}/a1"));
    scratch.write(&format!("archive/{FAMILY}/.links-a1/77aa.ns=u"), "");
    assert!(!scratch.needs(&file));
    scratch.write("data/ns/u/77aa/cf/t=472d-a1", "");
    assert!(scratch.needs(&file));
}

#[test]
fn a_call_reads_no_more_than_its_allowance_of_many_manifests() {
    let (scratch, name) = (scratch(), "a".repeat(allowance::BYTES as usize / 3));
    for snapshot_name in ["s", "t", "u", "v"] {
        scratch
            .write(&format!(".hbase-snapshot/{snapshot_name}/data.manifest"), snapshot(&[&name]));
    }
    scratch.assert_read_later(&format!("archive/{FAMILY}/b2"));
}
