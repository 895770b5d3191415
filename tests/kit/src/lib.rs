//! Helpers that the tests and benchmarks of every crate in the workspace share.
//!
//! The kit depends on none of the shmeter crates, so any of them can list it as a dev-dependency.
//! A helper that meets something unexpected panics, which fails the test that called it.
//!
//! | To | Use |
//! |---|---|
//! | Wait for a condition | [`wait_until`], [`wait_for`] |
//! | Find an address to listen on | [`free_port`], [`unique_loopback_ip`] |
//! | Run another program | [`required_program`], [`stdout_of`], [`KillOnDrop`] |
//! | Signal or inspect a process | [`send_signal`], [`is_alive`], [`private_memory`] |
//! | Start Redis | [`Redis`], [`RedisCluster`], [`SentinelGroup`], [`Certificates`] |
//! | Break the network in front of Redis | [`FaultyRelay`] |
//! | Run nginx with the Lua module | [`LuaNginx`] |
//! | Send HTTP requests | [`Client`], [`Load`] |
//! | Have a server to proxy to | [`MockUpstream`] |
//! | Check and read a Prometheus scrape | [`ParsedScrape`] |
//! | Count heap allocations | [`CountingAllocator`] |

mod addresses;
mod allocations;
mod commands;
mod http;
mod nginx_lua;
mod processes;
mod redis_servers;
mod scrape;
mod waiting;

pub use addresses::{free_port, unique_loopback_ip};
pub use allocations::{CountingAllocator, allocation_count};
pub use commands::{KillOnDrop, required_program, stderr_of_failure, stdout_of};
pub use http::{Client, Headers, Load, LoadTotals, MOCK_LLM_TOKENS, MockUpstream, Response, read_head};
pub use nginx_lua::{LuaConf, LuaNginx};
pub use processes::{children_of, is_alive, is_stopped, private_memory, send_signal, try_private_memory};
pub use redis_servers::{Certificates, Delivery, FaultyRelay, Redis, RedisCluster, SentinelGroup};
pub use rustix::process::Signal;
pub use scrape::ParsedScrape;
pub use waiting::{WAIT_TIMEOUT, wait_for, wait_until};
