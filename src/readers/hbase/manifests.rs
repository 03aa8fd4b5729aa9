//! HBase's lists of store files: a snapshot's manifest (`Snapshot.proto`), and the FILE tracker's
//! list (`StoreFileTracker.proto`). Only the fields that lead to a name are read.

use std::collections::HashSet;

use prost::Message;

#[derive(Message)]
pub struct DataManifest {
    #[prost(bytes = "vec", optional, tag = 1)]
    pub schema: Option<Vec<u8>>,
    #[prost(message, repeated, tag = 2)]
    pub regions: Vec<Region>,
}

#[derive(Message)]
pub struct Region {
    #[prost(bytes = "vec", optional, tag = 2)]
    pub info: Option<Vec<u8>>,
    #[prost(message, repeated, tag = 3)]
    pub families: Vec<FileList>,
}

/// A family's files in a snapshot. The tracker's list has them under the same tag.
#[derive(Message)]
pub struct FileList {
    #[prost(message, repeated, tag = 2)]
    pub files: Vec<StoreFile>,
}

#[derive(Message)]
pub struct StoreFile {
    #[prost(string, tag = 1)]
    pub name: String,
}

/// The store files that are named. HBase's own cleaner goes by their names alone, too.
pub type Named = HashSet<Box<str>>;

/// `None` if it is damaged. It has no checksum, so only its shape can show that.
pub fn named_by_snapshot(bytes: &[u8]) -> Option<Named> {
    let DataManifest { schema, regions } = DataManifest::decode(bytes).ok()?;
    if schema.is_none() || regions.is_empty() || regions.iter().any(|it| it.info.is_none()) {
        return None;
    }
    let files = regions.iter().flat_map(|region| &region.families).flat_map(|it| &it.files);
    files.map(|file| store_file(&file.name).map(Box::from)).collect()
}

/// A length, the list, and a CRC-32. `None` if it is damaged or half written.
pub fn named_by_tracker(bytes: &[u8]) -> Option<Named> {
    let (length, rest) = bytes.split_first_chunk()?;
    let (list, crc) = rest.split_at_checked(u32::from_be_bytes(*length) as usize)?;
    let mut sum = flate2::Crc::new();
    sum.update(list);
    let list = FileList::decode(list)
        .ok()
        .filter(|_| !list.is_empty() && crc == sum.sum().to_be_bytes())?;
    Some(list.files.into_iter().map(|file| file.name.into()).collect())
}

/// The file that a name stands for: `FILE`, `FILE.PARENT` for half of it after a split, and either
/// after `TABLE=REGION-` for a link. `FILE` is in hex, with a suffix if it was bulk loaded or is a MOB.
pub fn store_file(name: &str) -> Option<&str> {
    let name = match name.rsplit_once('=') {
        Some((_, link)) => link.split_once('-')?.1,
        None => name,
    };
    let file = name.split('.').next()?;
    let (id, suffix) = file.split_once('_').unwrap_or((file, ""));
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_';
    let is_hex = |byte: u8| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
    (!id.is_empty() && id.bytes().all(is_hex) && suffix.bytes().all(is_plain)).then_some(file)
}
