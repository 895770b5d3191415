//! The servers that the benchmark starts: the proxies under test, and the upstream that they pass requests
//! to.

pub mod haproxy;
pub mod nginx;
pub mod openresty;
pub mod pingora;
mod process;
pub mod shmeter;
mod testbed;
pub mod upstream;

pub use process::{Addresses, Server};
pub use testbed::Testbed;
pub use upstream::Upstream;
