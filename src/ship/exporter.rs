//! Deciding whether this host ships a metric now, and how much of it.
//!
//! Every host of a fleet has a shipper, but each metric should ship once per interval, from any one of
//! them. So a host first asks the store for the metric's *turn*, the right to ship it now. The store grants
//! it only if the previous turn is at least one interval old. The host that gets the turn runs a
//! [`Shipment`].
//!
//! Hosts *announce* the metrics that they flush, by regularly updating each metric's entry on a list in the
//! store. A metric is *abandoned* once no host has done so for as long as the flush's `recover_after`
//! setting. An abandoned metric is taken off the list when the store has nothing left of it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::claim::OpenClaim;
use super::error::ShipError;
use super::row_builder::RowBuilder;
use super::shared_sink::SharedSink;
use super::shipment::{ExportRange, Shipment};
use super::state::ShipperState;
use crate::Kind;
use crate::flush::context::FlushContext;
use crate::flush::levels::MetricStatus;
use crate::flush::schemas;
use crate::flush::settings::FlushSettings;
use crate::format::store_schema::StoreSchema;
use crate::store::{Announcement, Millis, Store, TurnAnswer};
use crate::util::crash;

/// The least wait before another look at a metric that had nothing to ship, unless the interval is shorter.
const MIN_IDLE_RETRY: Duration = Duration::from_secs(1);

/// What the shipper knows about a metric that is due.
pub(super) struct Order {
    pub(super) schema: StoreSchema,
    /// The metric's entry on the store's list, if the metric has been abandoned.
    pub(super) abandoned: Option<Announcement>,
    /// The time before which all of this host's own changes to the metric are in the store.
    pub(super) flushed_through: Millis,
    /// Whether the store has long refused the metric's changes, although every complete window has had its
    /// chance to ship. One window may be more than the store has room for, so the oldest then ships even if this
    /// host has not flushed all of it. The rest of that window goes into the next.
    pub(super) must_make_room: bool,
    /// Whether the previous attempt could not reach the metric's part of the store.
    pub(super) was_unreachable: bool,
}

/// How an attempt to ship went that did not fail.
pub(super) struct Shipped {
    /// How long after the start of this attempt the next is worth making.
    pub(super) delay: Duration,
    pub(super) has_removed_rows: bool,
}

/// Ships metrics from a store to this host's sink.
pub(super) struct Exporter {
    pub(super) context: Arc<FlushContext>,
    pub(super) state: Arc<ShipperState>,
    /// With `None`, old windows and events are deleted instead of being shipped.
    pub(super) sink: Option<SharedSink>,
    /// How often each metric is shipped, or with no sink, how often its old rows are deleted.
    pub(super) interval: Duration,
}

impl Exporter {
    /// Ships what is finished of a metric, if this host gets the turn.
    ///
    /// A window is finished once it has ended, the `grace` setting has passed, and this host has flushed it.
    pub(super) fn ship(&self, store: &dyn Store, order: &Order) -> Result<Shipped, ShipError> {
        let open_claim = self.state.open_claim(order.schema.fingerprint());
        // A claim is still open here if the store went down before it could be settled.
        open_claim.settle(store)?;
        if order.was_unreachable {
            // Any call about the metric shows whether it can be reached again. If so, other hosts may be sending
            // their backlogs, even if this host has none.
            let began = Instant::now();
            store.is_empty(&order.schema.store_name())?;
            let delay = began.elapsed().saturating_add(self.context.settings.pause_after_outage());
            return Ok(Shipped { delay, has_removed_rows: false });
        }
        self.ship_in_turn(store, order, &open_claim)
    }

    fn ship_in_turn(
        &self,
        store: &dyn Store,
        order: &Order,
        open_claim: &OpenClaim,
    ) -> Result<Shipped, ShipError> {
        let schema = &order.schema;
        let store_name = &schema.store_name();
        let interval = self.interval_for(schema);
        let store_time = store.now()?;
        let turn = match store.take_turn(&self.turn_name(store_name), store_time, interval)? {
            TurnAnswer::Granted(turn) => turn,
            TurnAnswer::Refused(last_turn) => {
                let until_next_turn = last_turn.plus(interval).since(store_time);
                return Ok(Shipped { delay: until_next_turn.min(interval), has_removed_rows: false });
            }
        };
        crash::point("ship.turn_taken");

        let settings = &self.context.settings;
        // Once a window has shipped, the store moves writes to it into a later window. A host with a fast
        // clock could therefore ship the current window early, and push the whole fleet's writes into the
        // future. Taking the earlier of the store's time and this host's prevents that.
        let now = store_time.min(settings.clock.now());
        let range = |flushed_through| match self.sink {
            Some(_) => range_to_ship(schema, settings, now, flushed_through),
            None => range_to_delete(schema, settings, now, flushed_through),
        };
        let status = if order.abandoned.is_some() { MetricStatus::Abandoned } else { MetricStatus::Active };

        let mut shipment = self.shipment(store, open_claim, schema);
        let shipped = shippable_through(store, order).and_then(|time| shipment.run(range(time), status));
        let has_removed_rows = shipment.has_removed_rows;
        // After a failure, another host may do better. After a turn that found nothing to ship, the next
        // window should not have to wait for a whole interval. In both cases the turn is given back. A host
        // without a sink keeps a turn that found nothing, since deleting is not urgent.
        let keeps_turn = shipped.is_ok() && (has_removed_rows || self.sink.is_none());
        let returned = if keeps_turn { Ok(()) } else { store.return_turn(&turn) };
        shipped?;
        returned?;

        if let Some(announcement) = &order.abandoned
            && store.is_empty(store_name)?
        {
            store.withdraw(announcement)?;
        }
        // Looking ten times in each window ships a window soon after it has finished.
        let idle_retry = (schema.resolution() / 10).max(MIN_IDLE_RETRY);
        let delay = if keeps_turn { interval } else { idle_retry.min(interval) };
        Ok(Shipped { delay, has_removed_rows })
    }

    /// Returns the name under which this host asks for a metric's turn. Hosts without a sink use another
    /// name, so that a host which only deletes cannot keep one that ships from its turn.
    fn turn_name(&self, store_name: &str) -> String {
        match self.sink {
            Some(_) => store_name.to_owned(),
            None => format!("{store_name}:keep"),
        }
    }

    fn interval_for(&self, schema: &StoreSchema) -> Duration {
        // With no sink, rows are read only by queries. A gauge that is not written in a window has no row
        // there until a shipment copies its last value in. A gauge therefore takes a turn in every window, so
        // that queries see no gap.
        if self.sink.is_none() && schema.shape.kind == Kind::Gauge {
            return self.interval.min(schema.resolution());
        }
        self.interval
    }

    /// Ships everything that would be lost when this process exits. A durable store keeps its rows for a
    /// later shipper. With no sink, nothing is shipped.
    pub(super) fn final_shipment(&self, store: &dyn Store) -> Result<(), ShipError> {
        if let Some(sink) = &self.sink {
            sink.begin_shutdown();
        }
        let is_durable = store.capabilities().durable;
        let shipped_current = if is_durable { Ok(()) } else { self.ship_everything(store) };
        // This is tried even if shipping the current store has failed.
        let shipped_inherited = self.ship_inherited_store();
        shipped_current.and(shipped_inherited)
    }

    /// Ships and discards the memory store that the previous reader left, if a reload has switched to another
    /// kind of store.
    pub(super) fn ship_inherited_store(&self) -> Result<(), ShipError> {
        // The clone is another handle on the same contents. The original stays in place meanwhile, so that
        // a shutdown can pass on whatever has not been shipped.
        let Some(inherited) = self.state.inherited_store.lock().clone() else { return Ok(()) };
        self.ship_everything(&inherited)?;
        *self.state.inherited_store.lock() = None;
        Ok(())
    }

    /// Ships everything in `store`, finished or not, without asking for turns. This is for a memory store
    /// that is about to be discarded. It does nothing if there is no sink.
    ///
    /// A metric that fails does not keep the others from the sink. The first error is returned at the end.
    fn ship_everything(&self, store: &dyn Store) -> Result<(), ShipError> {
        if self.sink.is_none() {
            return Ok(());
        }
        // A *claim* hides rows in a store while they are shipped, and an `OpenClaim` remembers the claim in
        // progress. Other threads may end those in `self.state`, and do so in the flush's own store.
        // `store` may instead be the memory store that the previous reader left, so it gets a separate
        // `OpenClaim`.
        let open_claim = OpenClaim::default();
        let now = self.context.settings.clock.now();
        let mut first_error = None;
        for schema in store.announcements()?.iter().filter_map(schemas::from_announcement) {
            let end_of_current_window = schema.window_start(now).plus(schema.resolution());
            let range = ExportRange { finished_before: end_of_current_window, remove_before: Millis::MAX };
            if let Err(error) = self.shipment(store, &open_claim, &schema).run(range, MetricStatus::Active) {
                first_error.get_or_insert(error);
            }
        }
        first_error.map_or(Ok(()), Err)
    }

    fn shipment<'a>(
        &'a self,
        store: &'a dyn Store,
        open_claim: &'a OpenClaim,
        schema: &'a StoreSchema,
    ) -> Shipment<'a> {
        Shipment {
            context: &self.context,
            state: &self.state,
            store,
            open_claim,
            sink: self.sink.as_ref(),
            metric: RowBuilder::new(schema, store.identity()),
            has_removed_rows: false,
        }
    }
}

/// Returns the time before which this host's flush lets the windows of a metric ship.
fn shippable_through(store: &dyn Store, order: &Order) -> Result<Millis, ShipError> {
    if order.must_make_room
        && let Some(oldest) = store.list_windows(&order.schema.store_name(), Millis::ALL, 1)?.first()
    {
        return Ok(order.flushed_through.max(oldest.plus(order.schema.resolution())));
    }
    Ok(order.flushed_through)
}

/// Returns what a host with a sink ships: each window that ended at least `grace` ago, and that this host has
/// flushed completely. An event never changes once it is stored, so events ship without waiting.
fn range_to_ship(
    schema: &StoreSchema,
    settings: &FlushSettings,
    now: Millis,
    flushed_through: Millis,
) -> ExportRange {
    let finished_before = schema.window_start(now.minus(settings.grace).min(flushed_through));
    let remove_before = if schema.shape.kind == Kind::Event { Millis::MAX } else { finished_before };
    ExportRange { finished_before, remove_before }
}

/// Returns what a host without a sink deletes: whatever is finished, and also older than the `keep` setting.
fn range_to_delete(
    schema: &StoreSchema,
    settings: &FlushSettings,
    now: Millis,
    flushed_through: Millis,
) -> ExportRange {
    let finished_before = range_to_ship(schema, settings, now, flushed_through).finished_before;
    let kept_from = schema.window_start(now.minus(settings.keep));
    ExportRange { finished_before, remove_before: kept_from.min(finished_before) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::flush::testing::{MINUTE, schema};

    fn seconds(count: i64) -> Millis {
        Millis(count * 1000)
    }

    fn settings() -> FlushSettings {
        FlushSettings { grace: Duration::from_secs(5), keep: 2 * MINUTE, ..FlushSettings::default() }
    }

    #[test]
    fn a_window_ships_once_its_grace_is_over_and_this_host_has_flushed_it() {
        let counter = schema(Kind::Counter, &[]);
        let ships_before = |now, flushed_through| {
            range_to_ship(&counter, &settings(), seconds(now), seconds(flushed_through)).remove_before
        };
        // The window from 60 s to 120 s ships once 5 s of grace have passed, at 125 s, and only if this host
        // has flushed through 120 s.
        assert_eq!(ships_before(124, 124), seconds(60));
        assert_eq!(ships_before(125, 119), seconds(60));
        assert_eq!(ships_before(125, 120), seconds(120));
    }

    #[test]
    fn without_a_sink_only_what_is_older_than_keep_is_deleted() {
        for kind in [Kind::Counter, Kind::Event] {
            // Two minutes before 310 s is 190 s, which is in the one-minute window that starts at 180 s.
            let range = range_to_delete(&schema(kind, &[]), &settings(), seconds(310), seconds(310));
            assert_eq!(range, ExportRange { finished_before: seconds(300), remove_before: seconds(180) });
        }
    }
}
