//! Unit tests of the sender. The argument of `TestFlush::checkpoint` is the checkpoint's time, in milliseconds.

use super::*;
use crate::flush::journal::RequestStatus;
use crate::flush::progress::Clearance;
use crate::flush::testing::{MINUTE, TestFlush, failure, flushed};
use crate::store::{MemoryStore, Millis};

/// Runs one step, and waits for the tasks that it starts.
fn step(sender: &mut Sender) {
    sender.step();
    while !sender.pool.is_idle() {
        sender.context.lifecycle.wait_until(MINUTE, |_| sender.pool.has_finished_jobs());
        sender.collect_outcomes();
    }
    sender.reporter.publish();
}

fn only_metric(flush: &TestFlush) -> Fingerprint {
    flush.context.local_schemas()[0].fingerprint()
}

#[test]
fn a_request_is_served_only_when_the_last_batch_of_its_checkpoint_is_in_the_store() {
    let mut flush = TestFlush::new();
    let context = flush.context.clone();
    let store = MemoryStore::new();
    let mut sender = Sender::new(context.clone(), store.handle());
    let counter = flush.metrics().counter(flushed("c").labels(["l"])).unwrap();
    // One batch takes at most 500 changes to a counter (`MAX_WEIGHT_PER_METRIC`), so these need two.
    for index in 0..600 {
        counter.inc([index.to_string()]);
    }
    let request = context.journal.request_flush();
    flush.checkpoint(1000);

    step(&mut sender);
    assert_eq!(context.journal.request_status(request), RequestStatus::Pending);
    assert_eq!(context.sender_status.clearance(only_metric(&flush)), Clearance::Wait);
    let idle_metric = Fingerprint::from_bytes([1; 8]);
    assert_eq!(context.sender_status.clearance(idle_metric), Clearance::FlushedThrough(Millis(1000)));

    step(&mut sender);
    assert_eq!(context.journal.request_status(request), RequestStatus::Served);
    assert_eq!(context.sender_status.clearance(only_metric(&flush)), Clearance::FlushedThrough(Millis(1000)));
    let announced = store.announcements().unwrap().remove(0).metric;
    assert_eq!(store.sum_windows(&announced, Millis::ALL).unwrap(), Some(600.0));
}

#[test]
fn an_outage_fails_the_requests_seen_and_pauses_shipping_after_the_recovery() {
    let mut flush = TestFlush::new();
    let context = flush.context.clone();
    let mut sender = Sender::new(context.clone(), Box::new(MemoryStore::new()));
    let request = context.journal.request_flush();
    let outage =
        Failure { requests_seen: 1, ..failure(StoreError::Unavailable("connection refused".into())) };
    context.sender_status.targets().track(Target::Probe).record_failure(outage);
    sender.reporter.publish();
    assert_eq!(context.journal.request_status(request), RequestStatus::Failed);
    assert!(!context.flush_metrics.is_store_up());

    // A new request gets an immediate retry.
    context.journal.request_flush();
    flush.checkpoint(1000);
    step(&mut sender);
    assert!(context.flush_metrics.is_store_up());
    assert_eq!(context.flush_metrics.flushed_through(), Some(Millis(1000)));
    assert_eq!(context.sender_status.clearance(Fingerprint::from_bytes([1; 8])), Clearance::Wait);
}
