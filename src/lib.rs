//! A FUSE layer that turns unsafe deletes of WAL and archive files into moves to a quarantine.
//!
//! The interface is the `walguard` command, its JSON and its policy files. The library only lets
//! another binary embed that command.

#![deny(unsafe_code)]

// Imports run down this list, never up. A blank line between each keeps rustfmt from sorting it.
#[cfg(test)]
mod simulator;

mod cli;

mod daemon;

mod admin;

mod fuse;

mod recovery;

mod volume;

mod engine;

mod readers;

mod cluster;

mod evidence;

mod identity;

mod lease;

mod quarantine;

mod policy;

mod backing;

mod memory;

mod sys;

mod error;
mod fault;
mod hash;
mod text;

pub use cli::main;
