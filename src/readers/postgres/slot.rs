//! A replication slot's `state` file: `ReplicationSlotOnDisk`, from `replication/slot.c`.

const MAGIC: u32 = 0x0105_1CA1;
const CHECKSUM: usize = 4;
/// The checksum covers everything from here on.
const VERSION: usize = 8;
const PERSISTENCY: usize = 84;
const RESTART: usize = 96;
/// From version 3 on. Before that, an invalidated slot has no restart position.
const INVALIDATED: usize = 104;

#[derive(Debug, PartialEq)]
pub struct Slot {
    /// Any other is dropped when its session ends, or the server starts.
    pub is_persistent: bool,
    /// The oldest position in the log that it needs. `None` if it is unused or invalidated.
    pub restart: Option<u64>,
}

impl Slot {
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let u32_at = |offset| Some(u32::from_ne_bytes(*bytes.get(offset..)?.first_chunk()?));
        if u32_at(0)? != MAGIC || u32_at(CHECKSUM)? != crc32c::crc32c(bytes.get(VERSION..)?) {
            return None;
        }
        let restart = u64::from_ne_bytes(*bytes.get(RESTART..)?.first_chunk()?);
        let is_invalidated = u32_at(VERSION)? >= 3 && u32_at(INVALIDATED)? != 0;
        Some(Self {
            is_persistent: u32_at(PERSISTENCY)? == 0,
            restart: (restart != 0 && !is_invalidated).then_some(restart),
        })
    }
}
