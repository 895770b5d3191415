//! Declaring metrics in a zone, and writing to them.

pub(crate) mod cardinality;
pub(crate) mod counter;
mod declared;
pub(crate) mod events;
pub(crate) mod exemplar;
pub(crate) mod family;
pub(crate) mod gauge;
pub(crate) mod histogram;
pub(crate) mod in_flight;
pub(crate) mod labels;
mod manage;
pub(crate) mod schema;
pub(crate) mod self_metrics;
pub(crate) mod spec;
pub(crate) mod summary;
pub(crate) mod survey;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use shmeter_shm::{InsertError, Table, Zone};

use self::declared::Declared;
use self::family::Family;
pub use self::manage::MetricInfo;
use crate::format::catalogue::DEFAULT_PREFIX;
use crate::format::table_kind::TableKind;
use crate::{Counter, Error, Events, Gauge, Histogram, InFlight, Kind, Schema, Spec, Summary};

/// The metrics in a zone. Clones are cheap, and share their declarations.
///
/// Processes that declare the same metric write to the same series. Declaring a name with another
/// kind, other labels or other buckets than it has in the zone starts that metric afresh.
#[derive(Clone, Debug)]
pub struct Metrics {
    declared: Arc<Mutex<Declared>>,
    zone: Zone,
    prefix: Arc<str>,
    pub(crate) errors: Counter,
    pub(crate) reclaimed: Counter,
}

impl Metrics {
    /// Opens the zone at `path` as [`Zone::open`] does, creating it with `size` bytes if need be.
    pub fn open(path: impl AsRef<Path>, size: u64) -> Result<Metrics, Error> {
        Metrics::new(Zone::open(path, size)?)
    }

    /// Uses a zone that is already open.
    pub fn new(zone: Zone) -> Result<Metrics, Error> {
        Metrics::with_prefix(zone, DEFAULT_PREFIX)
    }

    /// Like [`Metrics::new`], with built-in names that start with `prefix` in place of `shmeter_`.
    pub fn with_prefix(zone: Zone, prefix: &str) -> Result<Metrics, Error> {
        let mut declared = Declared::new(zone.clone(), Schema::new(prefix)?);
        let errors =
            Counter { family: declared.family(Kind::Counter, &self_metrics::ERRORS.spec(prefix), None)? };
        let reclaimed =
            Counter { family: declared.family(Kind::Counter, &self_metrics::RECLAIMED.spec(prefix), None)? };
        declared
            .table(&TableKind::Prefix(prefix.into()), None)
            .map_err(|_| Error::NoRoom { metric: self_metrics::SERIES.name(prefix) })?;
        Ok(Metrics {
            declared: Arc::new(Mutex::new(declared)),
            zone,
            prefix: prefix.into(),
            errors,
            reclaimed,
        })
    }

    /// The zone that the metrics are in.
    pub fn zone(&self) -> &Zone {
        &self.zone
    }

    /// What the built-in names start with.
    pub fn prefix(&self) -> &str {
        &self.prefix
    }

    /// Declares a counter.
    pub fn counter(&self, spec: Spec) -> Result<Counter, Error> {
        Ok(Counter { family: self.family(Kind::Counter, &spec)? })
    }

    /// Declares a gauge.
    pub fn gauge(&self, spec: Spec) -> Result<Gauge, Error> {
        Ok(Gauge { family: self.family(Kind::Gauge, &spec)? })
    }

    /// Declares a gauge of what is open now.
    pub fn in_flight(&self, spec: Spec) -> Result<InFlight, Error> {
        Ok(InFlight { family: self.family(Kind::InFlight, &spec)? })
    }

    /// Declares a histogram.
    pub fn histogram(&self, spec: Spec) -> Result<Histogram, Error> {
        Ok(Histogram::new(self.family(Kind::Histogram, &spec)?, &spec))
    }

    /// Declares a summary.
    pub fn summary(&self, spec: Spec) -> Result<Summary, Error> {
        Ok(Summary { family: self.family(Kind::Summary, &spec)? })
    }

    /// Declares a kind of event, whose fields are the spec's labels.
    pub fn events(&self, spec: Spec) -> Result<Events, Error> {
        Ok(Events::new(self.family(Kind::Event, &spec)?))
    }

    pub(crate) fn tracked_table(
        &self,
        role: &TableKind,
        expire: Duration,
        resolution: Duration,
    ) -> Result<Table, InsertError> {
        let mut declared = self.declared.lock();
        declared.table(role, Some(expire)).inspect(|table| declared.track(table, resolution))
    }

    fn family(&self, kind: Kind, spec: &Spec) -> Result<Family, Error> {
        self.declared.lock().family(kind, spec, Some(&self.errors))
    }

    /// Runs `writes`, which makes each write in it a little cheaper. Do not block in it.
    #[inline(always)]
    pub fn batch<R>(&self, writes: impl FnOnce() -> R) -> R {
        self.zone.batch(writes)
    }
}
