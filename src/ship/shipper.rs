//! The shipper: the thread that moves finished windows and events from the store to the sink.
//!
//! It keeps a [listing](super::listing) of the metrics, and has the [`Exporter`] ship each one that is due. Each
//! such job runs in a [pool of threads](crate::flush::pool), so a metric whose part of the store is down or
//! hangs delays no other. The thread runs even if there is no sink, in which case the jobs delete the rows that
//! are older than the `keep` setting.
//!
//! The *sender* is the thread that sends this host's changes to the store. For each metric it gives a
//! [`Clearance`], which says which windows this host has flushed completely.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::error::ShipError;
use super::exporter::{Exporter, Order, Shipped};
use super::listing::{ListedMetric, Listing, Timer};
use super::shared_sink::SharedSink;
use super::sink::interface::Sink;
use super::state::ShipperState;
use crate::flush::context::FlushContext;
use crate::flush::lifecycle::Stage;
use crate::flush::pool::{Attempt, SLOW_JOB, WorkerPool};
use crate::flush::progress::Clearance;
use crate::flush::settings::FlushSettings;
use crate::format::store_schema::Fingerprint;
use crate::store::{self, Announcement, Store, StoreError};
use crate::util::throttle::Throttle;
use crate::util::{crash, watchdog};

/// The longest time for which the shipper sleeps.
const MAX_SLEEP: Duration = Duration::from_secs(1);
/// The shortest time between two readings of the list of metrics, unless this host has added to it.
const MIN_LISTING_AGE: Duration = Duration::from_millis(10);
/// The longest time for which the list of metrics is used before it is read again.
const MAX_LISTING_AGE: Duration = Duration::from_secs(10);
/// The longest wait before a metric whose shipment has failed is tried again.
const MAX_RETRY_DELAY: Duration = Duration::from_secs(10);
/// The longest wait before another look at a metric that the sender has not cleared.
const MAX_CLEARANCE_DELAY: Duration = Duration::from_millis(100);
/// With no sink, the longest time between two deletions of old rows.
const MAX_CLEANUP_INTERVAL: Duration = Duration::from_secs(60);
/// The longest time for which one write to the sink may go on before it is reported.
const MAX_SINK_SILENCE: Duration = Duration::from_secs(60);
/// The least time without an announcement after which a metric is abandoned, however short `recover_after`
/// is.
const MIN_TIME_TO_ABANDON: Duration = Duration::from_secs(1);

/// A sink, and how often each metric is shipped to it.
pub(crate) struct SinkConfig {
    pub(crate) sink: Box<dyn Sink>,
    pub(crate) interval: Duration,
}

/// What a thread of the pool is working on.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Job {
    ReadList,
    /// Shipping the memory store that the previous reader left, if a reload has switched to another store.
    ShipInherited,
    Ship(Fingerprint),
}

/// The result of a [`Job`].
enum Outcome {
    List(store::Result<Vec<Announcement>>),
    Inherited(Result<(), ShipError>),
    Shipment { metric: Fingerprint, began: Instant, result: Result<Shipped, ShipError> },
}

/// The state of the shipper's thread.
pub(crate) struct Shipper {
    context: Arc<FlushContext>,
    exporter: Arc<Exporter>,
    pool: WorkerPool<Job, Outcome>,
    listing: Listing,
    next_list_read: Timer,
    /// How many announcements this host had made when the list was last read.
    announcements_seen: u64,
    next_inherited_attempt: Timer,
    inherited_error: Option<String>,
    failure_log: Throttle,
    /// Limits the log lines, and the errors that are counted, for a sink that does not answer.
    silence_log: Throttle,
}

impl Shipper {
    pub(crate) fn new(
        context: Arc<FlushContext>,
        state: Arc<ShipperState>,
        store: Box<dyn Store>,
        sink: Option<SinkConfig>,
    ) -> Shipper {
        let interval = match &sink {
            Some(config) => config.interval,
            None => cleanup_interval(&context.settings),
        };
        let sink = sink.map(|config| SharedSink::new(config.sink));
        Shipper {
            exporter: Arc::new(Exporter { context: context.clone(), state, sink, interval }),
            pool: WorkerPool::new("ship", context.clone(), store),
            context,
            listing: Listing::default(),
            next_list_read: Timer::new(Duration::ZERO),
            announcements_seen: 0,
            next_inherited_attempt: Timer::new(Duration::ZERO),
            inherited_error: None,
            failure_log: Throttle::default(),
            silence_log: Throttle::default(),
        }
    }

    /// Ships for as long as the flush is running, and then makes the final shipment if the shutdown has
    /// reached `Stage::FinalShipment`.
    ///
    /// Only the final shipment can make this fail. Earlier failures are logged and tried again.
    pub(crate) fn run(mut self) -> Result<(), ShipError> {
        let context = self.context.clone();
        context.lifecycle.wait_for_start();
        while context.lifecycle.is_running() {
            crash::thread_point("ship");
            self.collect_outcomes();
            self.publish_error();
            self.start_inherited_shipment();
            let is_store_ready = context.sender_status.is_store_ready();
            let mut pause = self.exporter.interval.min(MAX_CLEARANCE_DELAY);
            if is_store_ready {
                pause = self.start_list_read().min(self.start_shipments());
            } else {
                self.sit_out_outage();
            }
            context.lifecycle.sleep_until(pause.min(MAX_SLEEP), || {
                let has_store_become_ready = !is_store_ready && context.sender_status.is_store_ready();
                self.pool.has_finished_jobs() || has_store_become_ready
            });
        }

        // The shutdown decides how long to wait for this thread, so this wait needs no limit.
        while !self.pool.is_idle() {
            context.lifecycle.wait_until(MAX_SLEEP, |_| self.pool.has_finished_jobs());
            self.collect_outcomes();
        }
        match context.lifecycle.stage() {
            Stage::FinalShipment => watchdog::waiting(|| self.exporter.final_shipment(self.pool.store())),
            _ => Ok(()),
        }
    }

    /// Stands in for the shipper's work before the first flush, during an outage of the whole store, and in
    /// the pause after one.
    fn sit_out_outage(&mut self) {
        self.listing.reset_ages();
        for metric in self.listing.metrics.values_mut() {
            metric.leave_outage_to_sender();
        }
    }

    fn start_inherited_shipment(&mut self) {
        let is_due =
            self.next_inherited_attempt.overdue().is_some() && !self.pool.is_running(Job::ShipInherited);
        if is_due && self.exporter.state.inherited_store.lock().is_some() {
            let exporter = self.exporter.clone();
            self.pool.start(Job::ShipInherited, Attempt::Retry, move |_| {
                Outcome::Inherited(exporter.ship_inherited_store())
            });
        }
    }

    /// Starts to read the store's list of metrics, if the copy is stale. Returns the time until it next is.
    fn start_list_read(&mut self) -> Duration {
        if self.pool.is_running(Job::ReadList) {
            return MAX_SLEEP;
        }
        // This count rises when this host adds a metric to the store's list, which makes the copy stale.
        let announcement_count = self.context.sender_status.announcement_count();
        if announcement_count == self.announcements_seen && self.next_list_read.overdue().is_none() {
            return self.next_list_read.remaining();
        }
        self.announcements_seen = announcement_count;
        // A metric that no host announces (renews on the list) for `recover_after` counts as abandoned. The
        // list is read at least twice within that time, so that renewals are seen.
        let max_age =
            self.exporter.interval.min(MAX_LISTING_AGE).min(self.context.settings.recover_after / 2);
        self.next_list_read = Timer::new(max_age.max(MIN_LISTING_AGE));

        self.listing.set_local(self.context.local_schemas());
        self.pool.start(Job::ReadList, Attempt::First, |store| Outcome::List(store.announcements()));
        MAX_SLEEP
    }

    /// Starts to ship the metrics that are due, those first that have been due for longest. Returns the time
    /// until another may be started.
    fn start_shipments(&mut self) -> Duration {
        let mut pause = MAX_SLEEP;
        let mut due = Vec::new();
        for (&fingerprint, metric) in &self.listing.metrics {
            if self.pool.is_running(Job::Ship(fingerprint)) {
                continue;
            }
            match metric.next_attempt().overdue() {
                Some(overdue) => due.push((overdue, fingerprint)),
                None => pause = pause.min(metric.next_attempt().remaining()),
            }
        }
        due.sort_by_key(|&(overdue, _)| overdue);

        while let Some((_, fingerprint)) = due.pop() {
            let Some(metric) = self.listing.metrics.get_mut(&fingerprint) else { continue };
            let attempt = if metric.error.is_some() { Attempt::Retry } else { Attempt::First };
            // Behind a slow sink, more jobs would only hold more rows in memory, hidden from other hosts.
            let has_sink_queue = self.exporter.sink.as_ref().is_some_and(SharedSink::has_queue);
            if has_sink_queue || !self.pool.has_room(attempt, due.len() + 1) {
                pause = pause.min(SLOW_JOB);
                continue;
            }
            let Some(order) =
                order_for(metric, self.context.sender_status.clearance(fingerprint), &self.exporter)
            else {
                let delay = self.exporter.interval.min(MAX_CLEARANCE_DELAY);
                metric.schedule(Timer::new(delay));
                metric.leave_outage_to_sender();
                pause = pause.min(delay);
                continue;
            };
            let exporter = self.exporter.clone();
            let began = Instant::now();
            self.pool.start(Job::Ship(fingerprint), attempt, move |store| Outcome::Shipment {
                metric: fingerprint,
                began,
                result: exporter.ship(store, &order),
            });
        }
        pause
    }

    fn collect_outcomes(&mut self) {
        for (_, outcome) in self.pool.collect() {
            match outcome {
                Outcome::List(Ok(announcements)) => self.update_listing(announcements),
                Outcome::List(Err(error)) => {
                    self.listing.reset_ages();
                    // If the sender fails too, it logs why.
                    if !self.context.sender_status.has_failure() {
                        self.describe_failure("the metrics of other hosts", &error.into());
                    }
                }
                Outcome::Inherited(result) => {
                    self.next_inherited_attempt = Timer::new(self.retry_delay());
                    let subject = "the rows of the last memory store";
                    self.inherited_error =
                        result.err().and_then(|error| self.describe_failure(subject, &error));
                }
                Outcome::Shipment { metric, began, result } => self.record_shipment(metric, began, result),
            }
        }
    }

    fn update_listing(&mut self, announcements: Vec<Announcement>) {
        let has_lost_local_metric = self.listing.set_announcements(announcements);
        if has_lost_local_metric {
            self.context.assume_store_lost_data();
        }
        if self.exporter.sink.is_some() {
            // Adding 0 creates these series in advance. Prometheus's `increase()` cannot see the step from no
            // series to 1, so an alert would otherwise miss a metric's first sink error.
            for metric in self.listing.metrics.values() {
                let labels = [&metric.schema.shape.name];
                self.context.flush_metrics.shipped_rows.inc_by(labels, 0);
                self.context.flush_metrics.sink_errors.inc_by(labels, 0);
            }
        }
    }

    fn record_shipment(
        &mut self,
        fingerprint: Fingerprint,
        began: Instant,
        result: Result<Shipped, ShipError>,
    ) {
        self.exporter.state.forget_if_settled(fingerprint);
        let Some(mut metric) = self.listing.metrics.remove(&fingerprint) else { return };
        metric.was_unreachable = matches!(result, Err(ShipError::Store(StoreError::Unavailable(_))));
        match result {
            Ok(Shipped { delay, has_removed_rows }) => {
                metric.error = None;
                metric.schedule(Timer { start: began, delay });
                if has_removed_rows {
                    metric.removed_rows_at = Some(Instant::now());
                }
            }
            Err(error) => {
                let name = &metric.schema.shape.name;
                // The shipment itself counts the failures of the sink.
                if self.exporter.sink.is_some() && matches!(error, ShipError::Store(_)) {
                    self.context.flush_metrics.sink_errors.inc([name]);
                }
                metric.error = self.describe_failure(&format!("the rows of {name}"), &error);
                // After an outage, the next attempt is only one cheap call, so it can come soon.
                let retry_interval = self.context.settings.retry_interval();
                let delay = if metric.was_unreachable { retry_interval } else { self.retry_delay() };
                metric.schedule(Timer { start: began, delay });
            }
        }
        self.listing.metrics.insert(fingerprint, metric);
    }

    fn retry_delay(&self) -> Duration {
        self.exporter.interval.min(MAX_RETRY_DELAY)
    }

    /// Logs that `subject`, which names some rows, could not be shipped, and returns the message. A shipment
    /// that was interrupted because the flush is stopping has not failed.
    fn describe_failure(&mut self, subject: &str, error: &ShipError) -> Option<String> {
        if matches!(error, ShipError::Stopped) {
            return None;
        }
        let message = format!("cannot ship {subject}, which wait in the store: {error}");
        if self.failure_log.allow() {
            log::error!("{message}");
        }
        Some(message)
    }

    /// Shows the flush's handles what is wrong with shipping now, if anything is.
    fn publish_error(&mut self) {
        let metric_error = self.listing.metrics.values().filter_map(|metric| metric.error.as_ref()).min();
        let failure = metric_error.or(self.inherited_error.as_ref()).cloned();
        let error = self.check_for_silent_sink().or(failure);
        self.exporter.state.set_error(error);
    }

    /// Logs, counts and describes a write to the sink that has gone on for too long.
    fn check_for_silent_sink(&mut self) -> Option<String> {
        let limit = self.context.settings.recover_after.min(MAX_SINK_SILENCE);
        let metric = self.exporter.sink.as_ref()?.write_longer_than(limit)?;
        let message = format!(
            "cannot ship any rows: the sink has had those of {metric} for over {limit:?} without answering"
        );
        if self.silence_log.allow() {
            log::error!("{message}");
            self.context.flush_metrics.sink_errors.inc([&metric]);
        }
        Some(message)
    }
}

/// Decides what to do about a metric that is due. Returns `None` if the metric has to wait for the sender.
fn order_for(metric: &ListedMetric, clearance: Clearance, exporter: &Exporter) -> Option<Order> {
    let settings = &exporter.context.settings;
    let (flushed_through, must_make_room) = match clearance {
        Clearance::Wait => return None,
        Clearance::FlushedThrough(time) => (time, false),
        Clearance::Refused { flushed_through, since } => {
            // Shipping the complete windows is the better way to make room. So every metric first gets the
            // time to ship those, and the sender the time to try again.
            let stuck_since = metric.removed_rows_at.map_or(since, |removed_at| removed_at.max(since));
            let patience =
                exporter.interval.saturating_add(settings.pause_after_outage()).saturating_add(MAX_SLEEP);
            (flushed_through, stuck_since.elapsed() > patience)
        }
    };
    let is_abandoned = metric.unannounced_for() > settings.recover_after.max(MIN_TIME_TO_ABANDON);
    Some(Order {
        schema: metric.schema.clone(),
        abandoned: metric.announcement.clone().filter(|_| is_abandoned),
        flushed_through,
        must_make_room,
        was_unreachable: metric.was_unreachable,
    })
}

/// Returns how often a flush with no sink deletes old rows: once per `keep`, but not more often than it
/// flushes, and in any case at least once per [`MAX_CLEANUP_INTERVAL`].
fn cleanup_interval(settings: &FlushSettings) -> Duration {
    settings.keep.max(settings.interval).min(MAX_CLEANUP_INTERVAL)
}
