//! Quotas: `quota` in the `usage` block, and `enforce_quota`.

mod confs;
mod fleet;
mod racing;
mod replies;
mod trusted_tenants;

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::thread;

use shmeter_test_kit::{Redis, wait_until};

use crate::harness::Sandbox;

/// Returns a `store` block for `redis`, and a `usage` block with the monthly quota `calls`. The query's `tenant`
/// names the tenant.
fn calls_quota(redis: &Redis, instance: &str, limit: u32) -> String {
    format!(
        "store {{ url {}; instance {instance}; interval 50ms; }}
        usage {{ tenant $arg_tenant; flow requests; quota calls {{ flow requests; limit {limit}; period month; }} }}",
        redis.url()
    )
}

/// Sends `count` requests for `tenant` from eight clients at once, and returns how many were admitted. The others
/// must get 429.
fn race(sandbox: &Sandbox, tenant: &str, count: u32) -> u32 {
    let sent = AtomicU32::new(0);
    let admitted = AtomicU32::new(0);
    thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                while sent.fetch_add(1, Relaxed) < count {
                    // Each request has a new connection, so that the requests spread over the writers.
                    let status = sandbox.get(&format!("/?tenant={tenant}")).status;
                    assert!(matches!(status, 200 | 429), "{status}");
                    admitted.fetch_add((status == 200).into(), Relaxed);
                }
            });
        }
    });
    admitted.into_inner()
}

/// Returns what the host counts for `tenant` under the conf's first quota.
fn used(sandbox: &Sandbox, tenant: &str) -> u64 {
    let reply = sandbox.api(&format!("quotas?near=0&tenant={tenant}"));
    reply["quotas"][0]["tenants"][0]["used"].as_u64().unwrap_or(0)
}

#[track_caller]
fn wait_for_used(sandbox: &Sandbox, tenant: &str, expected: u32) {
    wait_until(&format!("{tenant} has used {expected}"), || used(sandbox, tenant) == u64::from(expected));
}

/// Waits until no request is open, and the ledger has exactly `expected` requests of `tenant` for today.
#[track_caller]
fn wait_for_billed(sandbox: &Sandbox, tenant: &str, expected: u32) {
    sandbox.wait_for_in_flight(0);
    wait_until(&format!("{tenant} is billed for {expected}"), || {
        sandbox.api(&format!("usage/{tenant}"))["flows"]["requests"] == expected
    });
}
