//! One record of a MANIFEST (`db/version_edit.cc`): a change to one column family.

use prost::encoding::decode_varint;

/// A tag with this bit is followed by a length, so that older readers can pass over it.
const SKIPPABLE: u64 = 1 << 13;

#[derive(Clone, Default)]
pub struct Edit {
    pub family: u64,
    pub drops_family: bool,
    /// How many more edits must follow, before any of its group counts.
    pub awaits: u64,
    pub log: Option<u64>,
    pub least_log: Option<u64>,
    pub removed_tables: Vec<u64>,
    pub tables: Vec<(u64, Table)>,
    /// Each file's number, and how many blobs are in it.
    pub blobs: Vec<(u64, u64)>,
    /// Likewise, for those that are no longer referred to.
    pub garbage: Vec<(u64, u64)>,
}

#[derive(Clone, Copy)]
pub struct Table {
    pub size: u64,
    pub oldest_blob: Option<u64>,
}

impl Edit {
    /// `None` if it has a tag that is not known here.
    pub fn decode(record: &[u8]) -> Option<Self> {
        let (mut edit, mut fields) = (Self::default(), Fields(record));
        while !fields.0.is_empty() {
            match fields.number()? {
                2 => edit.log = Some(fields.number()?),
                10 => edit.least_log = Some(fields.number()?),
                // The level comes first.
                6 => edit.removed_tables.push(fields.skip("n")?.number()?),
                tag @ (7 | 100 | 102 | 103) => edit.add_table(tag, &mut fields)?,
                200 => edit.family = fields.number()?,
                202 => edit.drops_family = true,
                300 => edit.awaits = fields.number()?,
                400 | 8194 => edit.blobs.push(fields.blob_count("nss")?),
                401 | 8195 => edit.garbage.push(fields.blob_count("n")?),
                // The next file, the last sequence, the previous log, the highest family; logs' ends.
                3 | 4 | 9 | 203 | 8197 => _ = fields.skip("n")?,
                // The comparator, and a new family's name.
                1 | 201 => _ = fields.skip("s")?,
                // A compaction's cursor.
                5 => _ = fields.skip("ns")?,
                // A tracked log, with or without its synced size.
                8196 => {
                    fields.skip("n")?;
                    while fields.number()? != 1 {
                        fields.skip("n")?;
                    }
                }
                tag if tag & SKIPPABLE != 0 => _ = fields.skip("s")?,
                _ => return None,
            }
        }
        Some(edit)
    }

    fn add_table(&mut self, tag: u64, fields: &mut Fields<'_>) -> Option<()> {
        const END: u64 = 1;
        const LEAST_LOG: u64 = 3;
        const OLDEST_BLOB: u64 = 4;
        // After the level; and the size after a path's id, in one form.
        let number = fields.skip("n")?.number()?;
        let size = fields.skip(if tag == 102 { "n" } else { "" })?.number()?;
        // The first and last keys, and then their sequence numbers.
        fields.skip(if tag == 7 { "ss" } else { "ssnn" })?;
        let mut oldest_blob = None;
        while let Some(custom) = if tag == 103 { Some(fields.number()?) } else { None }
            && custom != END
        {
            match (custom, fields.string()?) {
                (LEAST_LOG, value) => {
                    self.least_log = Some(u64::from_le_bytes(*value.first_chunk()?))
                }
                (OLDEST_BLOB, value) => oldest_blob = Fields(value).number().filter(|&it| it != 0),
                _ => {}
            }
        }
        self.tables.push((number, Table { size, oldest_blob }));
        Some(())
    }
}

struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn number(&mut self) -> Option<u64> {
        decode_varint(&mut self.0).ok()
    }

    fn string(&mut self) -> Option<&'a [u8]> {
        let length = usize::try_from(self.number()?).ok()?;
        self.0.split_off(..length)
    }

    /// Passes over a number for each `n` in `shape`, and a string for each `s`.
    fn skip(&mut self, shape: &str) -> Option<&mut Self> {
        for field in shape.chars() {
            if field == 'n' { self.number().map(drop) } else { self.string().map(drop) }?;
        }
        Some(self)
    }

    /// A blob file and a count. Then come `rest`, and tagged strings up to the tag 0.
    fn blob_count(&mut self, rest: &str) -> Option<(u64, u64)> {
        let found = (self.number()?, self.number()?);
        self.skip(rest)?;
        while self.number()? != 0 {
            self.string()?;
        }
        Some(found)
    }
}
