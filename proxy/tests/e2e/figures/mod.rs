//! Tests of the built-in metrics about processes, connections, certificates, latency, streams and routes.

mod certificates;
mod latency;
mod overriding;
mod processes;
mod routes;
mod streams;

use shmeter_test_kit::wait_until;

use crate::harness::Sandbox;

/// Waits until the status API lists exactly one fault of each of `kinds`, in that order.
#[track_caller]
fn wait_for_faults(sandbox: &Sandbox, kinds: &[&str]) {
    wait_until(&format!("the faults are {kinds:?}"), || {
        let status = sandbox.api("status");
        let faults = status["faults"].as_array().unwrap();
        faults.iter().map(|fault| fault["kind"].as_str().unwrap()).eq(kinds.iter().copied())
    });
}
