//! The shipper: the thread that moves finished windows and events from the store to the sink.
//!
//! It works in rounds. In each round it goes through the [list of the store's metrics](super::listing), and
//! has the [`Exporter`] ship those that are due. The thread runs even if there is no sink, in which case it
//! deletes the rows that are older than the `keep` setting.
//!
//! To ship rows, the shipper *claims* them, which hides them from other hosts. It then *settles* the claim,
//! which deletes the rows or puts them back. `sender_status` comes from the thread that sends this host's
//! changes to the store, and gives `flushed_through`: the time before which all of those changes are in the
//! store.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::error::ShipError;
use super::exporter::Exporter;
use super::listing::Listing;
use super::sink::interface::Sink;
use super::state::ShipperState;
use crate::flush::context::FlushContext;
use crate::flush::lifecycle::Stage;
use crate::flush::settings::FlushSettings;
use crate::store::{Millis, Store};
use crate::util::throttle::Throttle;
use crate::util::{crash, watchdog};

/// The longest time between two rounds.
const MAX_SLEEP: Duration = Duration::from_secs(1);
/// The longest time for which the list of metrics is used before it is read again.
const MAX_LISTING_AGE: Duration = Duration::from_secs(10);
/// The longest wait before a metric whose shipment has failed is tried again.
const MAX_RETRY_DELAY: Duration = Duration::from_secs(10);
/// With no sink, the longest time between two deletions of old rows.
const MAX_CLEANUP_INTERVAL: Duration = Duration::from_secs(60);

/// A sink, and how often each metric is shipped to it.
pub(crate) struct SinkConfig {
    pub(crate) sink: Box<dyn Sink>,
    pub(crate) interval: Duration,
}

/// The state of the shipper's thread.
pub(crate) struct Shipper {
    context: Arc<FlushContext>,
    state: Arc<ShipperState>,
    store: Box<dyn Store>,
    exporter: Exporter,
    listing: Listing,
    failure_log: Throttle,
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
        let sink = sink.map(|config| config.sink);
        let exporter = Exporter { context: context.clone(), state: state.clone(), sink, interval };
        Shipper {
            context,
            state,
            store,
            exporter,
            listing: Listing::default(),
            failure_log: Throttle::default(),
        }
    }

    /// Ships for as long as the flush is running, and then makes the final shipment if the shutdown has
    /// reached `Stage::FinalShipment`.
    ///
    /// Only the final shipment can make this fail. Earlier failures are logged and tried again.
    pub(crate) fn run(mut self) -> Result<(), ShipError> {
        let context = self.context.clone();
        let sender_status = &context.sender_status;
        context.lifecycle.wait_for_start();
        while context.lifecycle.is_running() {
            crash::thread_point("ship");
            // This is `None` before the first flush, during an outage of the store, and for a while after
            // one, so that other hosts can send their backlogs before the windows ship.
            let flushed_through = sender_status.shippable_through();
            let pause = match flushed_through {
                Some(time) => watchdog::waiting(|| self.round_or_log(time)),
                None => self.skip_round(),
            };
            // The very first round follows the first flush at once, without waiting out the pause.
            let awaits_first_flush = flushed_through.is_none() && !self.listing.has_been_read();
            context.lifecycle.sleep_until(pause.min(MAX_SLEEP), || {
                awaits_first_flush && sender_status.has_flushed_without_outage()
            });
        }
        match context.lifecycle.stage() {
            Stage::FinalShipment => watchdog::waiting(|| self.final_shipment()),
            _ => Ok(()),
        }
    }

    /// Runs a round, and returns the time until the next.
    fn round_or_log(&mut self, flushed_through: Millis) -> Duration {
        match self.round(flushed_through) {
            Ok(pause) => pause,
            Err(error) => {
                log_failure(&mut self.failure_log, "rows", &error);
                self.skip_round()
            }
        }
    }

    /// Stands in for a round that cannot run, as when the store is down. Returns the time until the next.
    ///
    /// Hosts renew their metrics on the store's list, and a metric that goes without a renewal for too long
    /// counts as abandoned. No host can renew during an outage, so this restarts that timer for every metric.
    fn skip_round(&mut self) -> Duration {
        self.listing.reset_ages();
        self.exporter.interval
    }

    /// Ships the metrics that are due, and returns the time until the next one is.
    fn round(&mut self, flushed_through: Millis) -> Result<Duration, ShipError> {
        // A claim is still open here if the store went down before it could be settled.
        self.state.open_claim.settle(&*self.store)?;
        if let Err(error) = self.ship_inherited_store() {
            log_failure(&mut self.failure_log, "the rows of the last memory store", &error);
        }
        self.refresh_listing_if_stale()?;

        let interval = self.exporter.interval;
        for metric in self.listing.metrics.values_mut() {
            if !metric.time_until_due().is_zero() {
                continue;
            }
            let began = Instant::now();
            // Hosts that share a store take turns at each metric. This ships only if this host gets the turn.
            let delay = match self.exporter.ship_in_turn(&*self.store, metric, flushed_through) {
                Ok(delay) => delay,
                Err(error) => {
                    let subject = format!("the rows of {}", metric.schema.shape.name);
                    log_failure(&mut self.failure_log, &subject, &error);
                    interval.min(MAX_RETRY_DELAY)
                }
            };
            metric.schedule(began, delay);
            // `open_claim` remembers only one unsettled claim. If this metric's shipment has left one, it
            // must be settled before the next metric ships.
            self.state.open_claim.settle(&*self.store)?;
            if !self.context.lifecycle.is_running() {
                break;
            }
        }
        let soonest = self.listing.metrics.values().map(|metric| metric.time_until_due()).min();
        Ok(soonest.unwrap_or(interval).min(interval))
    }

    fn refresh_listing_if_stale(&mut self) -> Result<(), ShipError> {
        // This count rises when this host adds a metric to the store's list, which makes the copy stale.
        let announcement_count = self.context.sender_status.announcement_count();
        // A metric that no host announces (renews on the list) for `recover_after` counts as abandoned. The
        // list is read at least twice within that time, so that renewals are seen.
        let max_age =
            self.exporter.interval.min(MAX_LISTING_AGE).min(self.context.settings.recover_after / 2);
        if !self.listing.is_stale(announcement_count, max_age) {
            return Ok(());
        }
        self.listing.refresh(&*self.store, announcement_count)?;

        if self.exporter.sink.is_some() {
            // Adding 0 creates these series in advance. Prometheus's `increase()` cannot see the step from no
            // series to 1, so an alert would otherwise miss a metric's first sink error.
            for metric in self.listing.metrics.values() {
                let labels = [&metric.schema.shape.name];
                self.context.flush_metrics.shipped_rows.inc_by(labels, 0);
                self.context.flush_metrics.sink_errors.inc_by(labels, 0);
            }
        }
        Ok(())
    }

    /// Ships and discards the memory store that the previous reader left, if a reload has switched to another
    /// kind of store.
    fn ship_inherited_store(&mut self) -> Result<(), ShipError> {
        // The clone is another handle on the same contents. The original stays in place meanwhile, so that
        // a shutdown can pass on whatever has not been shipped.
        let Some(inherited) = self.state.inherited_store.lock().clone() else { return Ok(()) };
        self.exporter.ship_everything(&inherited)?;
        *self.state.inherited_store.lock() = None;
        Ok(())
    }

    /// Ships everything that would be lost when this process exits. A durable store keeps its rows for a
    /// later shipper. With no sink, nothing is shipped.
    fn final_shipment(&mut self) -> Result<(), ShipError> {
        let is_durable = self.store.capabilities().durable;
        let shipped_current = if is_durable { Ok(()) } else { self.exporter.ship_everything(&*self.store) };
        // This is tried even if shipping the current store has failed.
        let shipped_inherited = self.ship_inherited_store();
        shipped_current.and(shipped_inherited)
    }
}

/// Returns how often a flush with no sink deletes old rows: once per `keep`, but not more often than it
/// flushes, and in any case at least once per [`MAX_CLEANUP_INTERVAL`].
fn cleanup_interval(settings: &FlushSettings) -> Duration {
    settings.keep.max(settings.interval).min(MAX_CLEANUP_INTERVAL)
}

/// Logs that `subject`, which names some rows, could not be shipped. A shipment that was interrupted because
/// the flush is stopping is not logged.
fn log_failure(throttle: &mut Throttle, subject: &str, error: &ShipError) {
    if !matches!(error, ShipError::Stopped) && throttle.allow() {
        log::error!("cannot ship {subject}, which wait in the store: {error}");
    }
}
