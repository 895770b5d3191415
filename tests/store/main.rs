//! The window store, in memory and on real Redis servers that the tests start.
//!
//! `REDIS_SERVER` names another program to start, such as `valkey-server`.

mod agreement;
mod contract;
mod errors;
mod faults;
mod fleet;
mod format;

use std::time::Duration;

use shmeter::store::*;
use shmeter_test_kit::wait_until;

const M: &str = "m";

fn at(window: i64, key: &str) -> Address<'_> {
    Address::new(M, Millis(window), Duration::from_millis(10), key)
}

/// A handle that outlasts whatever the tests do to its server.
fn patient(url: &str) -> RedisStore {
    RedisOptions::new(url)
        .timeout(Duration::from_millis(500))
        .patience(Duration::from_secs(60))
        .open()
        .unwrap()
}
