//! Tests of the real binary, through real mounts. They need root; `scripts/test` sets up the rest.

mod daemons;
mod support;

mod founding;
mod operator;
mod smoke;
