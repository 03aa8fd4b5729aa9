//! Real daemons on guarded directories. Each listens on loopback or a unix socket only.
