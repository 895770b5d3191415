//! The parts of a flush that more than one of its threads use.
//!
//! Each part is defined in a file of its own, which says which thread writes it and which read it.
//!
//! - The *journal* is the zone's queue of changes that wait for the store.
//! - A *checkpoint* is the step of a flush that moves the series' changes into the journal.
//! - The *sender* is the thread that takes the journal's changes to the store.
//! - The *active reader* is the one process that reclaims and flushes the zone. Any other readers stand by.

use std::sync::OnceLock;
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use super::barrier::CheckpointFeed;
use super::flush_metrics::FlushMetrics;
use super::journal::{FlushRequest, Journal, RequestStatus};
use super::lifecycle::{Lifecycle, Stage};
use super::measure_queue::MeasureQueue;
use super::schemas;
use super::sender_status::SenderStatus;
use super::settings::{FlushSettings, UsageSettings};
use crate::format::store_schema::StoreSchema;
use crate::metrics::self_metrics;
use crate::{Error, Metrics};

/// How often [`FlushContext::flush_now`] looks for its answer. The answer may come from another
/// process, which cannot wake a thread of this one.
const REQUEST_POLL_INTERVAL: Duration = Duration::from_millis(5);

/// What the threads and handles of one flush share, through an `Arc`.
pub(crate) struct FlushContext {
    /// The zone that is flushed.
    pub(crate) metrics: Metrics,
    pub(crate) settings: FlushSettings,
    /// `None` if this flush keeps no usage ledger.
    pub(crate) usage: Option<UsageSettings>,
    /// The gauges whose values are [collected](super::collect) from a callback, and so are not in the zone.
    pub(crate) collected_gauges: Vec<StoreSchema>,
    pub(crate) journal: Journal,
    pub(crate) flush_metrics: FlushMetrics,
    /// The stage that the flush is in, such as standby or running. Its threads wait on this for a change.
    pub(crate) lifecycle: Lifecycle,
    /// Tells the sender about each checkpoint.
    pub(super) checkpoints: CheckpointFeed,
    /// The sender's progress, and whether the store is up.
    pub(crate) sender_status: SenderStatus,
    /// The tenants and resources (parts of a tenant) whose stocks the application's callback is to measure.
    pub(crate) measure_queue: MeasureQueue,
    /// The thread that makes the checkpoints. It is set when this process becomes the active reader, so that
    /// `flush_now` can wake the thread.
    checkpoint_thread: OnceLock<Thread>,
}

impl FlushContext {
    /// Declares the flush's built-in metrics and opens the journal. The flush starts on standby.
    pub(crate) fn new(
        metrics: &Metrics,
        settings: FlushSettings,
        collected_gauges: Vec<StoreSchema>,
        usage: Option<UsageSettings>,
    ) -> Result<FlushContext, Error> {
        let flush_metrics = FlushMetrics::declare(metrics)?;
        let Ok(journal) = Journal::open(metrics.zone()) else {
            // The zone has no room for the journal.
            // `Error::NoRoom` must name a metric, so it names the built-in one for the journal's backlog.
            return Err(Error::NoRoom { metric: self_metrics::FLUSH_BACKLOG.name(metrics.prefix()) });
        };
        Ok(FlushContext {
            metrics: metrics.clone(),
            settings,
            usage,
            collected_gauges,
            journal,
            flush_metrics,
            lifecycle: Lifecycle::default(),
            checkpoints: CheckpointFeed::default(),
            sender_status: SenderStatus::default(),
            measure_queue: MeasureQueue::default(),
            checkpoint_thread: OnceLock::new(),
        })
    }

    /// Lets the background threads begin. The calling thread must be the one that makes the checkpoints.
    pub(crate) fn start_running(&self) {
        self.checkpoint_thread.get_or_init(thread::current);
        self.lifecycle.set_stage(Stage::Running);
    }

    /// Returns the schemas of the metrics that this host flushes now.
    pub(crate) fn local_schemas(&self) -> Vec<StoreSchema> {
        let mut schemas = schemas::declared_in(self.metrics.zone());
        // Collected gauges get their values from a callback, so they are not declared in the zone.
        schemas.extend(self.collected_gauges.iter().cloned());
        schemas
    }

    /// Has every metric announced to the store again at once, and the values of gauges sent again, as after an
    /// outage. Shipping does not pause. Any thread may call this.
    pub(crate) fn assume_store_lost_data(&self) {
        self.sender_status.record_recovery();
        self.lifecycle.wake_all();
    }

    /// Whether the journal has changes that the store is expected to take, because it has not failed at them.
    pub(crate) fn has_sendable_changes(&self) -> bool {
        let delayed = self.sender_status.delayed_queues();
        self.journal.queues().iter().any(|queue| !delayed.contains(queue.id) && !queue.is_empty())
    }

    /// Asks the active reader, which may be another process, to flush at once.
    ///
    /// Returns `true` once everything written before this call is in the store. Returns `false` if the
    /// store fails, or after `timeout`.
    pub(crate) fn flush_now(&self, timeout: Duration) -> bool {
        self.request_and_wait(timeout, Journal::request_status)
    }

    /// Does what [`FlushContext::flush_now`] does, but waits only for usage, and not for any metric.
    pub(crate) fn flush_usage_now(&self, timeout: Duration) -> bool {
        self.request_and_wait(timeout, Journal::usage_request_status)
    }

    fn request_and_wait(
        &self,
        timeout: Duration,
        status: fn(&Journal, FlushRequest) -> RequestStatus,
    ) -> bool {
        let request = self.journal.request_flush();
        let began = Instant::now();
        if let Some(thread) = self.checkpoint_thread.get() {
            thread.unpark();
        }
        loop {
            match status(&self.journal, request) {
                RequestStatus::Served => return true,
                RequestStatus::Failed => return false,
                RequestStatus::Pending if began.elapsed() >= timeout => return false,
                RequestStatus::Pending => {}
            }
            self.lifecycle.wait_until(REQUEST_POLL_INTERVAL, |_| {
                status(&self.journal, request) != RequestStatus::Pending
            });
        }
    }
}
