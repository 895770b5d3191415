//! Checks that the Redis store and the memory store give bit-identical answers to the same random calls.
//!
//! The memory store is the simpler of the two, so it serves as the model. Other test files call
//! [`assert_agrees_with_memory_store`] too, while they disturb Redis or restrict access to it.

use shmeter::store::{MemoryStore, Millis, Store};
use shmeter_test_kit::Redis;

use crate::random_calls::{METRICS, RandomCaller};
use crate::support::open_store_in_namespace;

/// The number of random runs, unless the environment variable `STORE_SEEDS` gives another.
const DEFAULT_SEED_COUNT: u64 = 60;

/// Makes the same `steps` random calls on `store`, which must be empty, and on a new memory store. Asserts
/// that each answer, and the final contents, are the same.
pub fn assert_agrees_with_memory_store(store: &dyn Store, seed: u64, steps: u32) {
    assert_agrees_with_hook(store, seed, steps, |_step| {});
}

/// Does the same as [`assert_agrees_with_memory_store`], and calls `before_step` with the number of each step
/// before making that step.
pub fn assert_agrees_with_hook(store: &dyn Store, seed: u64, steps: u32, mut before_step: impl FnMut(u32)) {
    let model = MemoryStore::new();
    let mut store_caller = RandomCaller::new(store, seed);
    let mut model_caller = RandomCaller::new(&model, seed);
    for step in 0..steps {
        before_step(step);
        assert_eq!(store_caller.step(), model_caller.step(), "at step {step} of seed {seed}");
    }
    for metric in METRICS {
        let actual = describe_contents(store, metric);
        assert_eq!(actual, describe_contents(&model, metric), "at the end of seed {seed}");
    }
}

/// Formats a metric's windows and events, except those that are claimed for shipping. `Debug` output keeps
/// the full precision of an f64, and distinguishes -0 from 0.
fn describe_contents(store: &dyn Store, metric: &str) -> String {
    // With `None`, these read every series and any number of events.
    let rows = store.read_windows(metric, Millis::ALL, None);
    let records = store.read_pending(metric, Millis::ALL, None);
    format!("{rows:?} {records:?}")
}

#[test]
fn redis_and_the_memory_store_give_identical_answers_to_random_calls() {
    let seed_count = match std::env::var("STORE_SEEDS") {
        Ok(count) => count.parse().unwrap(),
        Err(_) => DEFAULT_SEED_COUNT,
    };
    // The server needs no extra lines in its `redis.conf`.
    let redis = Redis::start("");
    for seed in 0..seed_count {
        let store = open_store_in_namespace(&redis.url(), &seed.to_string());
        let steps = 300;
        assert_agrees_with_memory_store(&store, seed, steps);
    }
}
