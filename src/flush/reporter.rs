//! Telling the rest of the system how the [sender](super::sender) is doing: through the built-in metrics, the
//! log, and the answers to *requests*, by which any process can ask for an immediate flush.
//!
//! The sender works on many *targets*, such as the queue of each metric, and each succeeds or fails by itself.
//! This file sums them up. A *checkpoint* is the step of a flush that moves the series' changes into the
//! queues, and a target has *completed* one when all that it had to send for that checkpoint is in the store.

use std::sync::Arc;

use super::context::FlushContext;
use super::progress::{Failure, Progress};
use super::sender_status::{Target, Targets};
use super::writes::RefusedWrite;
use crate::metrics::self_metrics::ErrorReason;
use crate::util::throttle::Throttle;

/// Reports on behalf of the sender's thread.
pub(super) struct Reporter {
    context: Arc<FlushContext>,
    /// How many requests have been reported as served or failed.
    requests_answered: u64,
    /// How many requests have been reported as served as far as usage is concerned.
    usage_requests_served: u64,
    /// Limits the log lines about a store that fails.
    failure_log: Throttle,
    /// Whether a current failure has been logged, so that the end of the failures should be logged too.
    has_logged_failure: bool,
    /// Limits the log lines about changes that are lost.
    pub(super) loss_log: Throttle,
}

impl Reporter {
    pub(super) fn new(context: Arc<FlushContext>) -> Reporter {
        Reporter {
            context,
            requests_answered: 0,
            usage_requests_served: 0,
            failure_log: Throttle::default(),
            has_logged_failure: false,
            loss_log: Throttle::default(),
        }
    }

    pub(super) fn log_failure(&mut self, Failure { error, subject, .. }: &Failure) {
        if !self.failure_log.allow() {
            return;
        }
        self.has_logged_failure = true;
        match subject {
            Some(subject) => log::error!("cannot flush {subject}, so changes wait in the zone: {error}"),
            None => log::error!("cannot flush, so changes wait in the zone: {error}"),
        }
    }

    pub(super) fn report_refused_writes(&mut self, refused: Vec<RefusedWrite>) {
        for RefusedWrite { metric, key, refusal } in refused {
            self.context.metrics.errors.inc([&metric, ErrorReason::StoreRefused.label()]);
            if self.loss_log.allow() {
                log::warn!("metric {metric}: the store refuses a change to {key}, which is lost: {refusal}");
            }
        }
    }

    /// Brings the built-in metrics up to date, and then answers the requests that can be answered.
    pub(super) fn publish(&mut self) {
        let context = self.context.clone();
        let targets = context.sender_status.targets();
        let has_failure = targets.any_failure().is_some();
        let has_store_answered = targets.get(Target::Probe).completed().is_some();
        let completed = targets.completed_by(targets.tracked.keys().copied());
        let usage_completed = targets.tracked.get(&Target::LedgerInstance).and_then(Progress::completed);
        let requests_failed = requests_failed(&targets);
        drop(targets);

        context.flush_metrics.set_backlog_bytes(context.journal.backlog_bytes());
        if has_failure {
            context.flush_metrics.set_store_down();
        } else if has_store_answered {
            context.flush_metrics.set_store_up();
            if std::mem::take(&mut self.has_logged_failure) {
                log::info!("the store is back");
            }
        }

        let answered_before = (self.requests_answered, self.usage_requests_served);
        if let Some(barrier) = usage_completed
            && barrier.requests_seen > self.usage_requests_served
        {
            self.usage_requests_served = barrier.requests_seen;
            context.journal.set_usage_requests_served(barrier.requests_seen);
        }
        if let Some(barrier) = completed {
            context.flush_metrics.set_flushed_through(barrier.time);
            context.journal.set_requests_served(barrier.requests_seen);
            self.requests_answered = self.requests_answered.max(barrier.requests_seen);
        }
        if requests_failed > self.requests_answered {
            self.requests_answered = requests_failed;
            context.journal.set_requests_failed(requests_failed);
        }
        if answered_before != (self.requests_answered, self.usage_requests_served) {
            context.lifecycle.wake_all();
        }
    }
}

/// Returns the number of the latest request that has failed, or 0.
///
/// If only some targets fail, a request fails once the others have served it. A caller that is told of the
/// failure, such as a shutdown, can therefore rely on all that could be flushed having been flushed.
fn requests_failed(targets: &Targets) -> u64 {
    if let Some(failure) = targets.general_failure() {
        return failure.requests_seen;
    }
    let failures = targets.tracked.values().filter_map(Progress::failure);
    let mut failed = failures.map(|failure| failure.requests_seen).max().unwrap_or(0);
    for (&target, progress) in &targets.tracked {
        // This target gets work only when usage has reached the ledger, which may be what fails.
        let is_idle = target == Target::LedgerInstance && !progress.has_barrier();
        if !is_idle {
            failed = failed.min(progress.requests_answered());
        }
    }
    failed
}
