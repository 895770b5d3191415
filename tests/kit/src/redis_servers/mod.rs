//! Real Redis servers that a test starts for itself, and `FaultyRelay`, a TCP proxy that drops or delays the
//! traffic to one.

mod certificates;
mod cluster;
mod relay;
mod resp;
mod sentinel;
mod server;

pub use certificates::Certificates;
pub use cluster::RedisCluster;
pub use relay::{Delivery, FaultyRelay};
pub use sentinel::SentinelGroup;
pub use server::Redis;
