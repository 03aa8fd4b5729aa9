//! etcd.

pub(super) const READERS: &[super::BuiltIn] = &[];
