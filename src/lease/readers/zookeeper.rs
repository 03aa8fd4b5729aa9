//! zookeeper.

pub(super) const READERS: &[super::BuiltIn] = &[];
