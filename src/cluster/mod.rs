//! Several hosts on one directory. etcd orders the leases, carries the facts and picks the sweeper.

mod caching;
mod card;
pub mod connection;
mod credentials;
mod etcd;
mod failure;
pub mod follow;
mod hosts;
mod keys;
mod link;
mod member;
pub mod membership;
mod replica;
mod roster;
mod sharing;
mod state;
mod store;
mod turn;
mod wire;

pub use caching::stale_options;
pub use credentials::Credentials;
pub use etcd::Etcd;
pub use hosts::{Hosts, SingleHost};
pub use link::is_outage;
pub use member::Cluster;
pub use state::{ClusterState, HostState, HostView};
pub use store::EtcdLeases;
pub use turn::Authority;
