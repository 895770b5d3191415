//! Real Redis servers that a test starts for itself, and a relay that makes the way to one unreliable.

mod cluster;
mod relay;
mod resp;
mod sentinel;
mod server;

pub use cluster::RedisCluster;
pub use relay::{Delivery, FaultyRelay};
pub use sentinel::SentinelGroup;
pub use server::Redis;
