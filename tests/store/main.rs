//! Tests of the two stores: the memory store, and the Redis store on real servers that the tests start.
//!
//! Two environment variables change the run. `REDIS_SERVER` names a program to start in place of
//! `redis-server`, such as `valkey-server`. `STORE_SEEDS` sets the number of random runs in which the two
//! stores are compared.

mod agreement;
mod cluster;
mod contract;
mod errors;
mod evictions;
mod faults;
mod fleet;
mod footprint;
mod format;
mod random_calls;
mod support;
mod tls;
