//! The sender: the thread that takes the journal's changes to the store, one batch at a time.
//!
//! The *journal* is the zone's queue of changes that wait for the store. A *batch* is a run of those changes
//! that is sent under one number, so that the store can ignore a repeat. A batch leaves the journal only
//! after the store has acknowledged it. If the store fails, the sender tries again.
//!
//! A *checkpoint* is the step of a flush that moves the series' changes into the journal, and a [`Barrier`]
//! is the position in the journal at which a checkpoint ended. The sender *passes* a barrier when the store
//! has acknowledged everything up to there. It then tells:
//!
//! - The *shipper*, the thread that moves finished windows from the store to the sink, that the windows
//!   before the checkpoint's time may ship.
//! - Each process that made a *request* for an immediate flush before the checkpoint, that the flush is done.
//!
//! The calls to `crash::point` name the steps at which tests can kill the process.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::announcer::Announcer;
use super::barrier::Barrier;
use super::batch::{Batch, next_batch};
use super::context::FlushContext;
use super::postings::post_usage;
use super::writes::{RefusedWrite, Writes};
use crate::format::store_schema::Fingerprint;
use crate::metrics::self_metrics::ErrorReason;
use crate::store::{BatchId, Result, Store, StoreError};
use crate::util::throttle::Throttle;
use crate::util::{crash, watchdog};

/// The longest wait before a store that has failed is tried again.
const MAX_RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// The state of the sender's thread.
pub(crate) struct Sender {
    context: Arc<FlushContext>,
    store: Box<dyn Store>,
    /// *Announces* this host's metrics: puts them on the store's list of metrics, from which shippers work.
    /// It *renews* those entries from time to time, because shippers remove an old entry whose metric is
    /// empty.
    announcer: Announcer,
    /// The barrier that the sender is working towards. It takes no newer one until it has passed this one,
    /// or else a steady stream of checkpoints could keep it from ever passing any.
    barrier: Option<Barrier>,
    /// When the store came back from an outage. This is cleared once the outage's backlog has been sent.
    recovered_at: Option<Instant>,
    /// Limits the log lines about a store that fails.
    outage_log: Throttle,
    /// Whether the current outage has been logged, so that its end should be logged too.
    has_logged_outage: bool,
    /// Limits the log lines about changes that are lost.
    loss_log: Throttle,
}

impl Sender {
    pub(crate) fn new(context: Arc<FlushContext>, store: Box<dyn Store>) -> Sender {
        Sender {
            announcer: Announcer::new(context.clone()),
            context,
            store,
            barrier: None,
            recovered_at: None,
            outage_log: Throttle::default(),
            has_logged_outage: false,
            loss_log: Throttle::default(),
        }
    }

    /// Sends for as long as the flush is running.
    pub(crate) fn run(mut self) {
        let context = self.context.clone();
        let lifecycle = &context.lifecycle;
        let checkpoints = &context.checkpoints;
        lifecycle.wait_for_start();
        if lifecycle.is_running() {
            // The previous reader may have been killed after the store acknowledged a batch, but before it
            // freed the journal's pages that held the batch.
            context.journal.free_sent_pages();
        }
        while lifecycle.is_running() {
            // These are read before the work, so that whatever happens during the work ends the sleep below.
            let checkpoint_count = checkpoints.checkpoint_count();
            let requests_seen = checkpoints.requests_seen();
            crash::thread_point("flush");
            match watchdog::waiting(|| self.step()) {
                // More changes are waiting, so the next batch follows without a sleep.
                Ok(()) if context.journal.backlog_bytes() > 0 => {}
                Ok(()) => lifecycle.sleep_until(self.announcer.renewal_interval(), || {
                    checkpoints.checkpoint_count() != checkpoint_count || checkpoints.has_barrier()
                }),
                Err(error) => {
                    self.handle_failure(&error);
                    // A new request for an immediate flush gets an immediate retry.
                    lifecycle
                        .sleep_until(self.retry_interval(), || checkpoints.requests_seen() != requests_seen);
                }
            }
        }
    }

    fn retry_interval(&self) -> Duration {
        self.context.settings.interval.min(MAX_RETRY_INTERVAL)
    }

    /// Sends one batch, if the journal has any changes, and publishes the progress.
    fn step(&mut self) -> Result<()> {
        let context = self.context.clone();
        let journal = &context.journal;
        if self.barrier.is_none() {
            self.barrier = context.checkpoints.take_barrier();
        }
        self.announcer.renew_if_due(&*self.store)?;

        if let Some(batch) = next_batch(journal, &mut self.loss_log) {
            let marker = batch.marker;
            self.send(batch)?;
            crash::point("send.applied");
            journal.end_batch(marker);
        } else {
            // With nothing to send, a cheap call still finds out whether the store is up.
            self.store.now()?;
        }

        let passed_barrier = self.barrier.filter(|barrier| barrier.tail <= journal.head());
        if let Some(barrier) = passed_barrier {
            self.report_to_ledger(barrier)?;
        }
        self.handle_success();
        if let Some(barrier) = passed_barrier {
            self.barrier = None;
            self.publish_passed(barrier);
        }
        Ok(())
    }

    fn send(&mut self, mut batch: Batch) -> Result<()> {
        crash::point("send.begun");
        let store = &*self.store;
        // In a `BatchId`, `writer` names the source of the batch, and is not a worker process. The zone is
        // the source, so a reader that replaces a killed one resends the batch under the same id.
        let id = BatchId { writer: self.context.metrics.zone().uuid(), sequence: batch.marker.sequence };
        // Changes to usage meters are filed under this special fingerprint, in place of a metric's.
        if let Some(usage) = batch.changes.remove(&Fingerprint::LEDGER) {
            post_usage(&self.context, store, &usage, id)?;
        }

        for &fingerprint in batch.changes.keys() {
            self.announcer.announce(store, fingerprint)?;
        }
        let mut writes = Writes::default();
        for (&fingerprint, changes) in &batch.changes {
            // If the zone has lost the metric's schema, the changes are dropped. `announce` has logged that.
            let Some(metric) = self.announcer.metric(fingerprint) else { continue };
            for change in changes {
                writes.add(metric, change);
            }
        }

        for RefusedWrite { metric, key, refusal } in writes.apply(store, id)? {
            let name = &metric.schema.shape.name;
            self.context.metrics.errors.inc([name, ErrorReason::StoreRefused.label()]);
            if self.loss_log.allow() {
                log::warn!("metric {name}: the store refuses a change to {key}, which is lost: {refusal}");
            }
        }
        Ok(())
    }

    /// Records in the usage ledger how far this host has flushed. From that, a billing system can tell
    /// when a day is complete.
    fn report_to_ledger(&self, passed: Barrier) -> Result<()> {
        // A checkpoint is incomplete if it had to leave changes in their series, as when the journal is full.
        // Some usage from before its time may then be missing from the ledger.
        if !passed.is_complete || self.context.usage.is_none() {
            return Ok(());
        }
        let Some(ledger) = self.store.usage_ledger() else { return Ok(()) };
        let zone_id = self.context.metrics.zone().uuid();
        ledger.set_instance(&self.context.settings.instance, Some((zone_id, passed.time)))
    }

    fn handle_success(&mut self) {
        let context = &self.context;
        context.flush_metrics.set_store_up();
        context.flush_metrics.set_backlog_bytes(context.journal.backlog_bytes());
        let has_outage_ended = context.sender_status.record_success();
        if has_outage_ended {
            self.recovered_at = Some(Instant::now());
            if self.has_logged_outage {
                self.has_logged_outage = false;
                log::info!("the store is back");
            }
        }
    }

    /// Tells the shipper, and whoever has asked for an immediate flush, that a barrier has been passed.
    fn publish_passed(&mut self, barrier: Barrier) {
        // An incomplete checkpoint has left changes in their series, so it serves no request. It has a
        // barrier only under lasting overload, when its windows must ship anyway, or none ever would.
        if barrier.is_complete {
            self.context.flush_metrics.set_flushed_through(barrier.time);
            self.context.journal.set_requests_served(barrier.requests_seen);
        }
        let resume_shipping_at = self.recovered_at.take().and_then(|at| self.end_of_shipping_pause(at));
        self.context.sender_status.record_flushed(barrier.time, resume_shipping_at);
        self.context.lifecycle.wake_all();
    }

    /// Returns when shipping may resume, now that the backlog of an outage has been sent.
    ///
    /// The other hosts have backlogs for the same windows. They notice within one retry that the store is
    /// back, and presumably need as long to send theirs as this host did. Shipping a window closes it to
    /// writes, so without the pause their changes would land in later windows. The pause also includes
    /// `grace`, the usual wait between the end of a window and its shipment.
    fn end_of_shipping_pause(&self, recovered_at: Instant) -> Option<Instant> {
        let catch_up_time = recovered_at.elapsed() + self.retry_interval();
        Instant::now().checked_add(catch_up_time.saturating_add(self.context.settings.grace))
    }

    fn handle_failure(&mut self, error: &StoreError) {
        let context = &self.context;
        // The store may come back empty, so every metric must be announced again.
        self.announcer.reset();
        context.flush_metrics.set_store_down();
        context.sender_status.record_failure(error.to_string());
        // The next attempt starts from the newest barrier, which covers the whole backlog by then.
        if let Some(barrier) = self.barrier.take() {
            context.checkpoints.return_barrier(barrier);
        }
        context.journal.set_requests_failed(context.checkpoints.requests_seen());
        context.lifecycle.wake_all();
        if self.outage_log.allow() {
            self.has_logged_outage = true;
            log::error!("cannot flush, so changes wait in the zone: {error}");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::flush::journal::RequestStatus;
    use crate::flush::testing::{TestFlush, flushed};
    use crate::store::{MemoryStore, Millis};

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
        // The argument is the checkpoint's time, in milliseconds.
        flush.checkpoint(1000);

        sender.step().unwrap();
        assert_eq!(context.journal.request_status(request), RequestStatus::Pending);
        assert_eq!(context.sender_status.shippable_through(), None);

        sender.step().unwrap();
        assert_eq!(context.journal.request_status(request), RequestStatus::Served);
        assert_eq!(context.sender_status.shippable_through(), Some(Millis(1000)));
        let announced = store.announcements().unwrap().remove(0).metric;
        assert_eq!(store.sum_windows(&announced, Millis::ALL).unwrap(), Some(600.0));
    }

    #[test]
    fn a_failure_fails_the_requests_seen_and_pauses_shipping_after_the_recovery() {
        let mut flush = TestFlush::new();
        let context = flush.context.clone();
        let mut sender = Sender::new(context.clone(), Box::new(MemoryStore::new()));
        let request = context.journal.request_flush();
        flush.checkpoint(1000);

        sender.handle_failure(&StoreError::Unavailable("connection refused".into()));
        assert_eq!(context.journal.request_status(request), RequestStatus::Failed);
        assert!(!context.flush_metrics.is_store_up());

        sender.step().unwrap();
        assert!(context.flush_metrics.is_store_up());
        assert_eq!(context.flush_metrics.flushed_through(), Some(Millis(1000)));
        assert_eq!(context.sender_status.shippable_through(), None);
    }
}
