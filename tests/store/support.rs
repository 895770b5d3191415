//! Shorthands that the store's tests share.
//!
//! Unless a test says otherwise, it uses the one metric [`METRIC`], and windows that are 10 milliseconds
//! long.

use std::collections::BTreeMap;
use std::time::Duration;

use shmeter::store::{
    Address, Claim, ClaimRange, Increment, Millis, Record, RedisOptions, RedisStore, Store, Uuid,
};

pub const METRIC: &str = "m";

/// How long a store keeps retrying a call (its `patience`). This outlasts any restart or failover that a test
/// causes.
pub const LONG_RETRY_TIMEOUT: Duration = Duration::from_secs(60);

/// Opens a store that notices a lost reply quickly, and retries for [`LONG_RETRY_TIMEOUT`].
pub fn open_store(url: &str) -> RedisStore {
    RedisOptions::new(url).timeout(Duration::from_millis(500)).patience(LONG_RETRY_TIMEOUT).open().unwrap()
}

/// Opens a store whose keys start with `namespace`, and which retries for [`LONG_RETRY_TIMEOUT`].
pub fn open_store_in_namespace(url: &str, namespace: &str) -> RedisStore {
    RedisOptions::new(url).namespace(namespace).patience(LONG_RETRY_TIMEOUT).open().unwrap()
}

/// Returns the address of a series of [`METRIC`], in the window that starts at `window` milliseconds.
pub fn address(window: i64, key: &str) -> Address<'_> {
    Address::new(METRIC, Millis(window), Duration::from_millis(10), key)
}

/// Returns an increment of 1 for a series of `metric`.
pub fn increment_of_metric(metric: &str) -> Increment<'_> {
    Increment::new(Address::new(metric, Millis(0), Duration::from_secs(1), "k"), 1.0)
}

/// Returns a record (an event) that has a time and nothing else.
pub fn record_at(time: i64) -> Record {
    Record { id: Uuid::nil(), ts: Millis(time), fields: BTreeMap::new() }
}

/// Claims every window of [`METRIC`], as a host does before it ships them. The claim has a copy of their
/// rows, and the store hides them until the claim is acked (they are deleted) or released (they are
/// put back).
#[track_caller]
pub fn claim_all_windows(store: &dyn Store) -> Claim {
    store.claim(METRIC, ClaimRange::up_to(Millis::MAX)).unwrap()
}
