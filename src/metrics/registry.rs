//! [`Metrics`], the entry point of the crate. It opens a zone (the memory-mapped file that all processes
//! share) and declares metrics in it.
//!
//! Other modules add methods to this type, each beside the code that does the work: for example
//! [`Metrics::survey`], [`Metrics::delete`] and [`Metrics::scraper`].

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use shmeter_shm::{InsertError, Table, Zone};

use super::counter::Counter;
use super::declarations::Declarations;
use super::events::Events;
use super::family::Family;
use super::gauge::Gauge;
use super::histogram::Histogram;
use super::in_flight::InFlight;
use super::schema::Schema;
use super::self_metrics;
use super::spec::Spec;
use super::summary::Summary;
use crate::error::Error;
use crate::format::catalogue::DEFAULT_PREFIX;
use crate::format::kind::Kind;
use crate::format::table_kind::TableKind;

/// The metrics in a zone. Clones are cheap, and share their declarations.
///
/// Processes that declare the same metric write to the same series. If the zone already has a metric of
/// the same name but with another kind, other labels or other buckets, the new declaration replaces it
/// and starts with no series.
///
/// A declaration fails with [`Error::Invalid`] if its [`Spec`] breaks a rule or clashes with an earlier
/// declaration through this value, and with [`Error::NoRoom`] if the zone is too small.
#[derive(Clone, Debug)]
pub struct Metrics {
    /// What this value and its clones have declared. The lock is local to this process, and no write to a
    /// metric takes it.
    pub(super) declarations: Arc<Mutex<Declarations>>,
    zone: Zone,
    prefix: Arc<str>,
    /// The built-in counter [`self_metrics::ERRORS`].
    pub(crate) errors: Counter,
    /// The built-in counter [`self_metrics::RECLAIMED`].
    pub(crate) reclaimed: Counter,
    /// The table of the counter that was given to [`Metrics::counting_errors_in`].
    error_total: Option<Table>,
}

impl Metrics {
    /// Opens the zone at `path` as [`Zone::open`] does. If there is none, this creates one of `size` bytes.
    pub fn open(path: impl AsRef<Path>, size: u64) -> Result<Metrics, Error> {
        let zone = Zone::open(path, size)?;
        Metrics::new(zone)
    }

    /// Uses a zone that is already open.
    pub fn new(zone: Zone) -> Result<Metrics, Error> {
        Metrics::with_prefix(zone, DEFAULT_PREFIX)
    }

    /// Like [`Metrics::new`], but the names of the built-in metrics start with `prefix` in place of
    /// `shmeter_`.
    pub fn with_prefix(zone: Zone, prefix: &str) -> Result<Metrics, Error> {
        let mut declarations = Declarations::new(zone.clone(), Schema::new(prefix)?);

        // Failed writes to these two counters are not themselves counted, so the last argument, the table in
        // which to count such failures, is `None`.
        let errors = declarations.declare(Kind::Counter, &self_metrics::ERRORS.spec(prefix), None)?;
        let reclaimed = declarations.declare(Kind::Counter, &self_metrics::RECLAIMED.spec(prefix), None)?;

        // A scraper computes the other built-in metrics itself, and reads their prefix from the zone. The
        // prefix is stored in the name of a table (a named set of records) that stays empty. `Error::NoRoom`
        // must name a metric, so if the table does not fit, the error names one of the computed metrics.
        // The `None` gives the table no expiry time.
        if declarations.declare_table(&TableKind::Prefix(prefix.into()), None).is_err() {
            return Err(Error::NoRoom { metric: self_metrics::SERIES.name(prefix) });
        }

        Ok(Metrics {
            declarations: Arc::new(Mutex::new(declarations)),
            zone,
            prefix: prefix.into(),
            errors: Counter::new(errors),
            reclaimed: Counter::new(reclaimed),
            error_total: None,
        })
    }

    /// Returns a clone whose metrics count each failed write in `total` too, which is a counter without labels.
    ///
    /// This method is for shmeter's own crates, and is not part of the public API.
    #[doc(hidden)]
    #[must_use]
    pub fn counting_errors_in(&self, total: &Counter) -> Metrics {
        Metrics { error_total: Some(total.family.series.clone()), ..self.clone() }
    }

    /// Returns the zone that the metrics are in.
    pub fn zone(&self) -> &Zone {
        &self.zone
    }

    /// Returns what the names of the built-in metrics start with.
    pub fn prefix(&self) -> &str {
        &self.prefix
    }

    /// Declares a counter.
    pub fn counter(&self, spec: Spec) -> Result<Counter, Error> {
        let family = self.declare_family(Kind::Counter, &spec)?;
        Ok(Counter::new(family))
    }

    /// Declares a gauge.
    pub fn gauge(&self, spec: Spec) -> Result<Gauge, Error> {
        let family = self.declare_family(Kind::Gauge, &spec)?;
        Ok(Gauge::new(family))
    }

    /// Declares a gauge that counts what is in progress, such as open requests.
    pub fn in_flight(&self, spec: Spec) -> Result<InFlight, Error> {
        let family = self.declare_family(Kind::InFlight, &spec)?;
        Ok(InFlight::new(family))
    }

    /// Declares a histogram.
    pub fn histogram(&self, spec: Spec) -> Result<Histogram, Error> {
        let family = self.declare_family(Kind::Histogram, &spec)?;
        Ok(Histogram::new(family, &spec))
    }

    /// Declares a summary.
    pub fn summary(&self, spec: Spec) -> Result<Summary, Error> {
        let family = self.declare_family(Kind::Summary, &spec)?;
        Ok(Summary::new(family))
    }

    /// Declares a type of event. The labels of `spec` are the names of the event's fields.
    pub fn events(&self, spec: Spec) -> Result<Events, Error> {
        let family = self.declare_family(Kind::Event, &spec)?;
        Ok(Events::new(family))
    }

    /// Declares a metric, and returns its family: the handle on all its series, which each public type of
    /// metric wraps.
    fn declare_family(&self, kind: Kind, spec: &Spec) -> Result<Family, Error> {
        let error_table = self.errors.family.series.clone();
        let mut family = self.declarations.lock().declare(kind, spec, Some(error_table))?;
        // The family is new, so nothing shares its settings yet.
        if let Some(config) = Arc::get_mut(&mut family.config) {
            config.error_total = self.error_total.clone();
        }
        Ok(family)
    }

    /// Declares a table that is not a metric's but is flushed like one, in windows of the length
    /// `resolution`. Flows and stocks keep their amounts in such tables.
    pub(crate) fn tracked_table(
        &self,
        kind: &TableKind,
        expire: Duration,
        resolution: Duration,
    ) -> Result<Table, InsertError> {
        let mut declarations = self.declarations.lock();
        let table = declarations.declare_table(kind, Some(expire))?;
        declarations.enable_flush(&table, resolution);
        Ok(table)
    }

    /// Declares a table that is not a metric's, and whose records neither expire nor are flushed.
    pub(crate) fn lasting_table(&self, kind: &TableKind) -> Result<Table, InsertError> {
        self.declarations.lock().declare_table(kind, None)
    }

    /// Calls `writes`, and makes each write to a metric inside it a little cheaper, because the writes share
    /// one memory fence.
    ///
    /// Do not block inside `writes`. Until it returns, the space of removed series cannot be reused.
    #[inline(always)]
    pub fn batch<R>(&self, writes: impl FnOnce() -> R) -> R {
        self.zone.batch(writes)
    }
}
