//! The messages of etcd's v3 API that walguard uses, with only the fields that it needs.
//!
//! The numbers are those of etcd's `rpc.proto`. The members of a `oneof` are optional fields here,
//! which is the same on the wire.

macro_rules! messages {
    ($($name:ident { $($tag:tt $field:ident: $type:ty [$($kind:tt)*]),* $(,)? })*) => {$(
        #[derive(Clone, prost::Message)]
        pub struct $name {
            $(#[prost($($kind)*, tag = $tag)] pub $field: $type,)*
        }
    )*};
}

messages! {
    Header { 1 cluster_id: u64 [uint64], 3 revision: i64 [int64] }
    Pair { 1 key: Vec<u8> [bytes], 3 mod_revision: i64 [int64], 5 value: Vec<u8> [bytes] }
    Range { 1 key: Vec<u8> [bytes], 2 end: String [string], 3 limit: i64 [int64], 4 revision: i64 [int64] }
    Ranged { 1 header: Header [message, required], 2 pairs: Vec<Pair> [message, repeated], 3 more: bool [bool] }
    Put { 1 key: String [string], 2 value: String [string], 3 lease: i64 [int64] }
    Delete { 1 key: String [string], 2 end: String [string] }
    Compare {
        1 result: i32 [int32], 2 target: i32 [int32], 3 key: String [string],
        4 version: Option<i64> [int64, optional], 6 mod_revision: Option<i64> [int64, optional],
        7 value: Option<String> [string, optional],
    }
    Operation {
        1 range: Option<Range> [message, optional], 2 put: Option<Put> [message, optional],
        3 delete: Option<Delete> [message, optional],
    }
    Operated { 1 range: Option<Ranged> [message, optional] }
    Txn { 1 compare: Vec<Compare> [message, repeated], 2 success: Vec<Operation> [message, repeated] }
    Committed {
        1 header: Header [message, required], 2 succeeded: bool [bool],
        3 answers: Vec<Operated> [message, repeated],
    }
    Grant { 1 ttl: i64 [int64] }
    Lease { 1 id: i64 [int64] }
    Granted { 2 id: i64 [int64], 3 ttl: i64 [int64] }
    MemberStatus { 2 version: String [string], 3 db_size: i64 [int64], 8 errors: Vec<String> [string, repeated] }
    WatchRange { 1 key: String [string], 2 end: String [string], 3 start_revision: i64 [int64] }
    Watch { 1 create: WatchRange [message, required] }
    Event { 1 is_delete: bool [bool], 2 pair: Pair [message, required] }
    Watched {
        4 canceled: bool [bool], 5 compact_revision: i64 [int64], 6 cancel_reason: String [string],
        11 events: Vec<Event> [message, repeated],
    }
    Login { 1 user: String [string], 2 password: String [string] }
    LoggedIn { 2 token: String [string] }
}

/// Values of [`Compare::result`].
pub const EQUAL: i32 = 0;
pub const GREATER: i32 = 1;
pub const LESS: i32 = 2;
/// Values of [`Compare::target`].
pub const VERSION: i32 = 0;
pub const MOD_REVISION: i32 = 2;
pub const VALUE: i32 = 3;
