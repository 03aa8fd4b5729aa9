//! Tests of the real binary, through real mounts. They need root; `scripts/test` sets up the rest.

mod daemons;
mod support;

mod copies;
mod founding;
mod leases;
mod operator;
mod passthrough;
mod refusals;
mod restore;
mod rules;
mod space;
mod survival;
mod threads;
