//! The handle through which an application uses a running flush.
//!
//! The handle only finds the store and passes each call on. [`crate::query`] answers queries, and
//! [`crate::usage`] reads the ledger.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::handover::as_memory_store;
use super::watch::StoreWatch;
use crate::Error;
use crate::flush::context::FlushContext;
use crate::flush::lifecycle::Stage;
use crate::query::execute::{self, PendingEvents};
use crate::query::request::Query;
use crate::ship::row::Row;
use crate::ship::state::ShipperState;
use crate::store::ledger::Day;
use crate::store::{Millis, Store, StoreError};
use crate::usage::page::{Page, Tenant, UsageQuery};
use crate::usage::period::Period;
use crate::usage::quota::handle::forget_tenant;
use crate::usage::read::LedgerReader;
use crate::usage::state::{LedgerState, invalid_usage};
use crate::util::watchdog::{ThreadFault, Watchdog};

/// How long a read waits for the previous reader to hand its memory store over.
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(5);

/// A handle on a reader's running [`Flush`](crate::Flush), for checking on it and for reading its store.
/// [`ReclaimHandle::flushing`](crate::ReclaimHandle::flushing) returns one.
///
/// The calls block. Clones are cheap, and share one connection to the store.
#[derive(Clone)]
pub struct FlushHandle {
    context: Arc<FlushContext>,
    /// `None` if the flush keeps no usage ledger.
    ledger_state: Option<Arc<LedgerState>>,
    shipper_state: Arc<ShipperState>,
    store_watch: Arc<StoreWatch>,
    store: Arc<dyn Store>,
    watchdog: Arc<Watchdog>,
}

/// The health and progress of a zone's flush. [`FlushHandle::status`] returns this.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct FlushStatus {
    /// This host's name, as set by [`Flush::instance`](crate::Flush::instance).
    pub instance: String,
    /// Whether the store takes all that the flush sends it. This is `false` even if only one metric is delayed.
    pub up: bool,
    /// Why the store fails. If the zone has several readers, only the one that flushes knows this.
    pub error: Option<String>,
    /// Why the rows of some metric could not be shipped at the latest attempt, or that the sink does not
    /// answer. If the zone has several readers, only the one that flushes knows this.
    pub ship_error: Option<String>,
    /// How many bytes wait in the journal, which is the zone's queue of changes for the store.
    pub backlog_bytes: u64,
    /// The most that the journal can hold. Once it is full, further changes wait in their series.
    pub capacity_bytes: u64,
    /// Everything that was written before this time is in the store. This is `None` before the first flush.
    pub flushed_through: Option<Millis>,
    /// A sentence for each current or recent threat to the data in the store: Redis has lost data, has evicted
    /// keys, or has a policy that lets it evict them.
    pub warnings: Vec<String>,
    /// The other hosts that the usage ledger [expects](crate::usage::LedgerConfig::expect_instances) and lacks.
    pub missing_instances: Vec<String>,
}

impl FlushHandle {
    pub(super) fn new(
        context: Arc<FlushContext>,
        ledger_state: Option<Arc<LedgerState>>,
        shipper_state: Arc<ShipperState>,
        store_watch: Arc<StoreWatch>,
        store: Box<dyn Store>,
        watchdog: Arc<Watchdog>,
    ) -> FlushHandle {
        FlushHandle { context, ledger_state, shipper_state, store_watch, store: store.into(), watchdog }
    }

    /// Returns what [`ReclaimHandle::fault`](crate::ReclaimHandle::fault) returns: a panic or a hang in any
    /// of the reader's background threads.
    pub fn fault(&self) -> Option<ThreadFault> {
        self.watchdog.fault()
    }

    /// Returns whether this reader is the one that flushes the zone. This is for shmeter's own crates.
    #[doc(hidden)]
    pub fn is_active(&self) -> bool {
        self.context.lifecycle.stage() == Stage::Running
    }

    /// Returns when the store began to count, if it is a memory store. This is for shmeter's own crates.
    #[doc(hidden)]
    pub fn counting_since(&self) -> Option<Millis> {
        as_memory_store(&*self.store)?.created_at()
    }

    /// Returns the flush's health and progress. This does not call the store.
    pub fn status(&self) -> FlushStatus {
        let context = &self.context;
        FlushStatus {
            instance: context.settings.instance.clone(),
            up: context.flush_metrics.is_store_up(),
            error: context.sender_status.error(),
            ship_error: self.shipper_state.error(),
            backlog_bytes: context.flush_metrics.backlog_bytes(),
            capacity_bytes: context.journal.capacity_bytes(),
            flushed_through: context.flush_metrics.flushed_through(),
            warnings: self.store_watch.warnings(),
            missing_instances: self.store_watch.missing_instances(),
        }
    }

    /// Asks for a flush at once, from whichever of the zone's readers does the flushing, and waits for it.
    ///
    /// Returns `true` once everything that was written before this call is in the store. Returns `false` as
    /// soon as the store fails, or after `timeout`. If the store fails only for some metrics, the others are
    /// flushed before this returns `false`.
    pub fn flush_now(&self, timeout: Duration) -> bool {
        self.context.flush_now(timeout)
    }

    /// Returns the rows that `query` asks for, sorted by window and then by labels unless the query has a
    /// [`top`](Query::top).
    ///
    /// If the metric's labels, buckets or resolution have changed, the rows from before and after the change
    /// are never added together.
    pub fn query(&self, query: &Query) -> Result<Vec<Row>, Error> {
        execute::read_rows(&self.context, self.readable_store()?, query)
    }

    /// Returns up to `limit` events of `metric` that happened within `times` and have not been shipped.
    /// `limit` may be at most [`MAX_ROWS`](crate::query::MAX_ROWS).
    pub fn events(&self, metric: &str, times: Range<Millis>, limit: usize) -> Result<PendingEvents, Error> {
        self.events_with_fields(metric, times, &[], limit)
    }

    /// Like [`FlushHandle::events`], but returns only the events that have all of `fields`, which are names
    /// and values. There is no index, so this reads the events of `times` until it has found `limit`.
    pub fn events_with_fields(
        &self,
        metric: &str,
        times: Range<Millis>,
        fields: &[(String, String)],
        limit: usize,
    ) -> Result<PendingEvents, Error> {
        execute::check_event_limit(metric, limit)?;
        execute::read_events(&self.context, self.readable_store()?, metric, times, fields, limit)
    }

    /// Returns one page of the usage ledger's tenants. If `query` asks for the first page, this host first
    /// flushes the usage that is still in its zone.
    pub fn usage(&self, query: &UsageQuery) -> Result<Page, Error> {
        self.ledger_reader()?.page(query)
    }

    /// Returns one tenant with its resources, or `None` if the ledger does not know the tenant. The flows are
    /// those of `day`, or else of today.
    ///
    /// If the ledger has a [callback to measure stocks](crate::usage::LedgerConfig::measure), each of the
    /// tenant's resources is measured first.
    pub fn tenant(&self, tenant: &str, day: Option<Day>) -> Result<Option<Tenant>, Error> {
        self.ledger_reader()?.tenant(tenant, day.map(Period::Day))
    }

    /// Like [`FlushHandle::tenant`], but with the flows of a day, a month or a range of days. A tenant that
    /// has been forgotten for being idle is still found in its months.
    pub fn tenant_in(&self, tenant: &str, period: Period) -> Result<Option<Tenant>, Error> {
        self.ledger_reader()?.tenant(tenant, Some(period))
    }

    /// Removes a tenant from the usage ledger, with all its days and months, and returns whether the ledger
    /// had it. A later query for changed tenants does not report the removal.
    pub fn remove_tenant(&self, tenant: &str) -> Result<bool, Error> {
        let existed = self.ledger_reader()?.remove_tenant(tenant)?;
        if existed {
            forget_tenant(self.context.metrics.zone(), tenant);
        }
        Ok(existed)
    }

    /// Removes a resource from the usage ledger, with its stocks, and returns whether the ledger had it. The
    /// resource's flows still count towards its tenant's totals.
    pub fn remove_resource(&self, tenant: &str, resource: &str) -> Result<bool, Error> {
        self.ledger_reader()?.remove_resource(tenant, resource)
    }

    fn ledger_reader(&self) -> Result<LedgerReader<'_>, Error> {
        let Some(state) = &self.ledger_state else { return Err(invalid_usage("this flush keeps no ledger")) };
        LedgerReader::new(&self.context, state, self.readable_store()?)
    }

    /// Returns the store, once it is fit to read.
    ///
    /// A memory store is private to its process. After a reload, the new reader's store is empty until the
    /// previous reader has handed its contents over. A query before then would succeed with no rows, so this
    /// waits for the handover, and fails after `HANDOVER_TIMEOUT`.
    fn readable_store(&self) -> Result<&dyn Store, Error> {
        // A reader is in `Standby` until it takes over the zone's flush.
        if !self.store.capabilities().shared {
            let stage = self.context.lifecycle.wait_until(HANDOVER_TIMEOUT, |stage| stage != Stage::Standby);
            if stage == Stage::Standby {
                return Err(StoreError::Unavailable("another reader has the memory store".into()).into());
            }
        }
        Ok(&*self.store)
    }
}
