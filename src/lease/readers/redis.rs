//! redis.

pub(super) const READERS: &[super::BuiltIn] = &[];
