//! The keys in etcd, below `/walguard/ID/`.

/// The epoch, which is when etcd was filled from the hosts' own copies.
pub const FORMED: &str = "formed";
/// Written with every change, so that its revision says how far a watch must have got.
pub const HEAD: &str = "head";
/// Lasts as long as the session of the host that it names.
pub const SWEEPER: &str = "sweeper";

/// `ID`.
pub const LEASE: &str = "lease/";
/// `KIND/NUMBER`.
pub const FACT: &str = "fact/";
/// `HOST/INODE`.
pub const OPEN: &str = "open/";
/// `HOST`, for as long as its session.
pub const HOST: &str = "host/";
/// `HOST`: it wants all that the others know, and has the inode in question.
pub const ASK: &str = "ask/";
/// `HOST`: the revision of the last ask that it has answered.
pub const ANSWER: &str = "answer/";
