//! Declaring metrics in a zone, and writing to them.

pub(crate) mod counter;
mod family;
pub(crate) mod gauge;
pub(crate) mod histogram;
pub(crate) mod in_flight;
pub(crate) mod labels;
mod manage;
pub(crate) mod own;
pub(crate) mod schema;
pub(crate) mod spec;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rustc_hash::FxHashSet;
use shmeter_shm::{Create, Priority, Refusal, Table, TableId, TableOptions, Zone};

use self::family::{Family, Terms, restore_sole_series};
pub use self::manage::MetricInfo;
use self::own::Reason;
use crate::catalogue::Role;
use crate::{Counter, Error, Gauge, Histogram, InFlight, Kind, Schema, Scraper, Spec};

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
        Metrics::with_prefix(zone, schema::DEFAULT_PREFIX)
    }

    /// Like [`Metrics::new`], with built-in names that start with `prefix` in place of `shmeter_`.
    pub fn with_prefix(zone: Zone, prefix: &str) -> Result<Metrics, Error> {
        let mut declared = Declared {
            zone: zone.clone(),
            schema: Schema::new(prefix)?,
            tables: FxHashSet::default(),
            promised: 0,
        };
        let errors = Counter { family: declared.family(Kind::Counter, &own::ERRORS.spec(prefix), None)? };
        let reclaimed =
            Counter { family: declared.family(Kind::Counter, &own::RECLAIMED.spec(prefix), None)? };
        declared
            .table(&Role::Prefix(prefix.into()), None)
            .map_err(|_| Error::NoRoom { metric: own::SERIES.name(prefix) })?;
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
        Ok(Histogram::new(self.family(Kind::Histogram, &spec)?, spec.bounds(Kind::Histogram)))
    }

    fn family(&self, kind: Kind, spec: &Spec) -> Result<Family, Error> {
        self.declared.lock().family(kind, spec, Some(&self.errors))
    }

    /// Runs `writes`, which makes each write in it a little cheaper. Do not block in it.
    #[inline(always)]
    pub fn batch<R>(&self, writes: impl FnOnce() -> R) -> R {
        self.zone.batch(writes)
    }

    /// A scraper of the zone. Keep it between scrapes, as it reuses its buffers.
    pub fn scraper(&self) -> Scraper {
        Scraper::new(self.zone.view())
    }
}

/// What one [`Metrics`] and its clones have declared.
#[derive(Debug)]
struct Declared {
    zone: Zone,
    schema: Schema,
    tables: FxHashSet<TableId>,
    /// The bytes of the zone's last reserve that overflow series may come to need.
    promised: u64,
}

impl Declared {
    fn family(&mut self, kind: Kind, spec: &Spec, errors: Option<&Counter>) -> Result<Family, Error> {
        let no_room = |_: Refusal| Error::NoRoom { metric: spec.name.clone() };
        let (shape, is_new) = self.schema.admit(kind, spec)?;
        let labelled = !shape.labels.is_empty();
        if is_new && labelled {
            self.promised += Zone::record_size(&vec![""; shape.labels.len()], shape.words());
        }
        if labelled && self.promised > self.zone.room_for(Priority::LastResort) {
            return Err(no_room(Refusal::Full));
        }

        if let Some(text) = spec.help.clone().filter(|text| !text.is_empty()) {
            self.table(&Role::Help { name: spec.name.clone(), text }, None).map_err(no_room)?;
        }
        let overflow = labelled.then(|| self.table(&Role::Overflow(shape.clone()), spec.expire));
        let overflow = overflow.transpose().map_err(no_room)?;
        let series = self.table(&Role::Series(shape), spec.expire).map_err(no_room)?;
        restore_sole_series(&series, spec.labels.len()).map_err(no_room)?;

        let priority = if spec.essential || !labelled { Priority::Essential } else { Priority::Normal };
        let limit = spec.max_series.filter(|_| labelled).unwrap_or(u32::MAX);
        let terms = Terms {
            name: spec.name.clone(),
            kept: spec.labels.iter().map(|label| spec.kept.contains(label)).collect(),
            create: Create::default().limit(limit).priority(priority),
            overflow,
            errors: errors.map(|errors| errors.family.series.clone()),
        };
        let family = Family { series, terms: Arc::new(terms) };
        // An alert on `increase()` would miss the first errors of a series that began above 0.
        let foreseen = [
            (Reason::BadValue, !spec.essential && kind != Kind::InFlight),
            (Reason::SeriesLimit, limit != u32::MAX),
            (Reason::ZoneFull, priority == Priority::Normal),
        ];
        for (reason, _) in foreseen.into_iter().filter(|&(_, possible)| possible) {
            family.count_error(reason, 0);
        }
        Ok(family)
    }

    fn table(&mut self, role: &Role, expire: Option<Duration>) -> Result<Table, Refusal> {
        let table =
            self.zone.table(role.table_name(), role.words(), TableOptions::default().expire(expire))?;
        self.tables.insert(table.id());
        Ok(table)
    }
}
