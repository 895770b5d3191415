//! Turns a metric's declaration into tables in the zone, and remembers what this process has declared.
//!
//! A *table* is a named dictionary in the zone, and a *record* is one of its entries. Besides the table of
//! its series, a metric may need tables for its help text, its exemplars, its overflow series and its shadow
//! series. [`TableKind`] explains each. Declaring a table that already exists just opens it, which is how
//! processes come to share a metric.
//!
//! - A *family* is all the series of one metric, and its *shape* is its name, kind, labels and buckets.
//! - An *overflow series* takes the writes for which no series could be created.
//! - *Flush words*, which the flush's code calls flushed words, are extra 64-bit words in a series' record,
//!   which note how much of it has been flushed.
//! - A *shadow series* is needed when a reload adds `flush` to a metric. The series that already exist have
//!   no flush words, so their writes are repeated in shadow series that have them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};
use shmeter_shm::{Create, InsertError, Priority, Table, TableId, TableOptions, Zone};

use super::exemplar::ExemplarWriter;
use super::family::{Family, FamilyConfig};
use super::schema::{Registration, Schema};
use super::self_metrics::ErrorReason;
use super::spec::Spec;
use crate::error::Error;
use crate::format::kind::Kind;
use crate::format::shape::Shape;
use crate::format::table_kind::TableKind;
use crate::format::tracking::FlushTracking;

/// An event only passes through the zone. The zone keeps a changed record until it has been flushed, so
/// with this short expiry an event is removed right after its flush.
const EVENT_EXPIRY: Duration = Duration::from_millis(1);
/// The longest time that an exemplar is kept. Exemplars must expire, because deleting a series does not
/// delete them. An hour is far longer than Prometheus needs to scrape one.
const MAX_EXEMPLAR_EXPIRY: Duration = Duration::from_secs(3600);
/// A shadow series is never scraped, so nothing is lost if it is removed once it has been flushed.
const SHADOW_EXPIRY: Duration = Duration::from_secs(60);

/// What one [`Metrics`](crate::Metrics) and its clones have declared.
#[derive(Debug)]
pub(super) struct Declarations {
    zone: Zone,
    /// The declared metrics, against which each new one is checked.
    pub(super) schema: Schema,
    /// All the declared tables.
    pub(super) tables: FxHashSet<TableId>,
    /// The declared tables that are flushed to the store.
    pub(super) flushed_tables: FxHashSet<TableId>,
    /// The built-in metrics that a user's metric may override, by name.
    pub(super) overridable: FxHashMap<String, OverridableMetric>,
    /// How many bytes each declared metric may come to need in the zone's last-resort reserve. That reserve
    /// holds, for each metric with labels, the overflow series whose label values are all empty, which takes
    /// the writes that fit nowhere else. A metric with shadow tables counts twice, because its shadow series
    /// have such an overflow series too.
    last_resort_bytes: FxHashMap<String, u64>,
}

/// What is needed to withdraw a built-in metric when a user's metric takes its name.
#[derive(Debug, Default)]
pub(super) struct OverridableMetric {
    /// Tells the built-in metric's handles to write no more.
    is_overridden: Arc<AtomicBool>,
    tables: Vec<TableId>,
}

/// The tables that hold one family's series.
struct SeriesTables {
    series: TableKind,
    /// The table of overflow series. It is `None` for a metric without labels, which has only one series.
    overflow: Option<TableKind>,
    expire: Option<Duration>,
}

impl SeriesTables {
    /// Returns the tables of a metric's own series, which scrapes show.
    fn primary(shape: &Shape, spec: &Spec) -> SeriesTables {
        SeriesTables {
            series: TableKind::Series(shape.clone()),
            overflow: spec.has_labels().then(|| TableKind::Overflow(shape.clone())),
            expire: spec.expire,
        }
    }

    /// Returns the tables of a metric's shadow series, which are only flushed.
    fn shadow(shape: &Shape, spec: &Spec) -> SeriesTables {
        SeriesTables {
            series: TableKind::Shadow(shape.clone()),
            overflow: spec.has_labels().then(|| TableKind::ShadowOverflow(shape.clone())),
            expire: Some(SHADOW_EXPIRY),
        }
    }
}

impl Declarations {
    pub(super) fn new(zone: Zone, schema: Schema) -> Declarations {
        Declarations {
            zone,
            schema,
            tables: FxHashSet::default(),
            flushed_tables: FxHashSet::default(),
            overridable: FxHashMap::default(),
            last_resort_bytes: FxHashMap::default(),
        }
    }

    /// Checks a metric and declares its tables. The metric will count its failed writes in `error_table`.
    pub(super) fn declare(
        &mut self,
        kind: Kind,
        spec: &Spec,
        error_table: Option<Table>,
    ) -> Result<Family, Error> {
        if !spec.essential {
            self.override_built_in_metrics(kind, spec);
        }
        let Registration { shape, is_new } = self.schema.register(kind, spec)?;
        let family = match kind {
            Kind::Event => self.declare_events(shape, spec, error_table),
            _ => self.declare_series(&shape, spec, error_table),
        };
        if family.is_err() && is_new {
            // A smaller metric may still fit, even under the same name.
            self.schema.remove(&spec.name);
        }
        // A full zone is the only possible cause. No table limits these records, and the limits on a spec keep
        // its tables' names and values within the size of a record.
        family.map_err(|_| Error::NoRoom { metric: spec.name.clone() })
    }

    /// Declares a built-in metric that a user's metric may override. Also returns the flag that is set if
    /// that happens.
    pub(super) fn declare_overridable(
        &mut self,
        kind: Kind,
        spec: &Spec,
        error_table: Table,
    ) -> Result<(Family, Arc<AtomicBool>), Error> {
        let tables_before = self.tables.clone();
        let family = self.declare(kind, spec, Some(error_table))?;
        let metric = self.overridable.entry(spec.name.clone()).or_default();
        metric.tables.extend(self.tables.difference(&tables_before));
        Ok((family, metric.is_overridden.clone()))
    }

    /// Withdraws each overridable built-in metric whose name the user's metric `spec` needs. The built-in
    /// metric's tables stop counting as declared, so that `retain_declared` removes them from the zone.
    fn override_built_in_metrics(&mut self, kind: Kind, spec: &Spec) {
        // An invalid metric overrides nothing. The schema reports what is wrong with it.
        let Ok(shape) = spec.shape(kind) else {
            return;
        };
        for name in shape.names() {
            // The name may be that of one of a built-in histogram's samples.
            let Some(name) = self.schema.owner_of(&name).map(String::from) else {
                continue;
            };
            let Some(built_in) = self.overridable.remove(&name) else {
                continue;
            };
            warn_of_override(&name);
            built_in.is_overridden.store(true, Relaxed);
            self.schema.remove(&name);
            for table in &built_in.tables {
                self.tables.remove(table);
            }
        }
    }

    /// Declares the one table that a type of event needs. Events are flushed even without `spec.flush`.
    fn declare_events(
        &mut self,
        shape: Shape,
        spec: &Spec,
        error_table: Option<Table>,
    ) -> Result<Family, InsertError> {
        let mut config = basic_config(spec, shape.flush_words());
        config.errors = error_table;
        let table = self.declare_table(&TableKind::Series(shape), Some(EVENT_EXPIRY))?;
        // `spec.flush` is the length of a window. The default of zero means that the events have no windows.
        self.enable_flush(&table, spec.flush.unwrap_or_default());

        // `required_words` only serves to detect an existing series that lacks its flush words. An event is
        // always a new record, so 0 will do for `required_words`.
        let family = Family { series: table, required_words: 0, config: Arc::new(config) };
        family.create_error_series(ErrorReason::EventLimit);
        Ok(family)
    }

    /// Declares the tables of a metric of any kind but events.
    fn declare_series(
        &mut self,
        shape: &Shape,
        spec: &Spec,
        error_table: Option<Table>,
    ) -> Result<Family, InsertError> {
        let flush_words = if spec.flush.is_some() { shape.flush_words() } else { 0 };
        // Every metric with flush words gets shadow tables. They are written only when a write finds a series
        // that was created without flush words.
        let needs_shadow = flush_words > 0;

        let last_resort_bytes = self.check_last_resort_room(shape, flush_words)?;

        if let Some(text) = &spec.help
            && !text.is_empty()
        {
            self.declare_table(&TableKind::Help { name: spec.name.clone(), text: text.clone() }, None)?;
        }

        let mut config = basic_config(spec, flush_words);
        config.errors = error_table;
        if needs_shadow {
            let shadow_config = basic_config(spec, flush_words);
            let shadow = self.build_family(&SeriesTables::shadow(shape, spec), shape, spec, shadow_config)?;
            config.shadow = Some(shadow);
        }
        if let Some(label) = &spec.exemplar_label {
            config.exemplars = Some(self.declare_exemplars(shape, spec, label)?);
        }

        let family = self.build_family(&SeriesTables::primary(shape, spec), shape, spec, config)?;
        family.ensure_unlabelled_series()?;
        create_likely_error_series(&family, shape.kind, spec);
        self.last_resort_bytes.insert(spec.name.clone(), last_resort_bytes);
        Ok(family)
    }

    /// Returns how many bytes of the last-resort reserve a metric may come to need.
    ///
    /// Every metric with labels has one overflow series that must find room even in a full zone. So this fails
    /// unless the reserve can hold all of those series at once.
    fn check_last_resort_room(&self, shape: &Shape, flush_words: usize) -> Result<u64, InsertError> {
        if shape.labels.is_empty() {
            return Ok(0);
        }
        let empty_key = vec![""; shape.labels.len()];
        let series_size = Zone::record_size(&empty_key, shape.words() + flush_words);
        // A metric with flush words has shadow series, which have an overflow series of their own.
        let series_count = if flush_words > 0 { 2 } else { 1 };

        // The handles of an earlier declaration of the same metric go on writing, so its need never falls.
        let needed_before = self.last_resort_bytes.get(&shape.name).copied().unwrap_or(0);
        let needed = needed_before.max(series_count * series_size);
        let needed_by_others = self.last_resort_bytes.values().sum::<u64>() - needed_before;
        if needed_by_others + needed > self.zone.room_for(Priority::LastResort) {
            return Err(InsertError::Full);
        }
        Ok(needed)
    }

    fn declare_exemplars(
        &mut self,
        shape: &Shape,
        spec: &Spec,
        label: &str,
    ) -> Result<ExemplarWriter, InsertError> {
        let expire = spec.expire.unwrap_or(MAX_EXEMPLAR_EXPIRY).min(MAX_EXEMPLAR_EXPIRY);
        let kind = TableKind::Exemplars { shape: shape.clone(), label: label.to_owned() };
        let table = self.declare_table(&kind, Some(expire))?;

        // A histogram's series has an exemplar for each bound and for `+Inf`. A counter's has just one.
        let exemplars_per_series = shape.bounds.len() as u32 + 1;
        let max_records = spec.max_series.unwrap_or(u32::MAX).saturating_mul(exemplars_per_series);
        Ok(ExemplarWriter { table, max_records })
    }

    /// Declares `tables`, and returns the family that writes to them.
    fn build_family(
        &mut self,
        tables: &SeriesTables,
        shape: &Shape,
        spec: &Spec,
        mut config: FamilyConfig,
    ) -> Result<Family, InsertError> {
        if let Some(kind) = &tables.overflow {
            config.overflow = Some(self.declare_table(kind, tables.expire)?);
        }
        let series = self.declare_table(&tables.series, tables.expire)?;

        if let Some(resolution) = spec.flush {
            if let Some(overflow) = &config.overflow {
                self.enable_flush(overflow, resolution);
            }
            self.enable_flush(&series, resolution);
        }
        let required_words = shape.words() + config.flush_words;
        Ok(Family { series, required_words, config: Arc::new(config) })
    }

    /// Creates or opens the table of `kind`. Its records are removed once unwritten for `expire`.
    pub(super) fn declare_table(
        &mut self,
        kind: &TableKind,
        expire: Option<Duration>,
    ) -> Result<Table, InsertError> {
        let options = TableOptions::default().expire(expire);
        let table = self.zone.table(kind.table_name(), kind.words(), options)?;
        self.tables.insert(table.id());
        Ok(table)
    }

    /// Has the changes to `table` flushed to the store, in windows of the length `resolution`.
    pub(super) fn enable_flush(&mut self, table: &Table, resolution: Duration) {
        FlushTracking::begin(table, resolution);
        self.flushed_tables.insert(table.id());
    }
}

/// Logs that the built-in metric `name` is left out, because a user's metric has the name.
pub(super) fn warn_of_override(name: &str) {
    log::warn!("the built-in metric {name} is left out, because another metric has that name");
}

/// Returns the settings that follow from `spec` alone, with none of the optional tables.
fn basic_config(spec: &Spec, flush_words: usize) -> FamilyConfig {
    // Without labels there is only one series, so it needs no limit and may use the space that the zone
    // reserves for essential records.
    let may_use_reserve = spec.essential || !spec.has_labels();
    let priority = if may_use_reserve { Priority::Essential } else { Priority::Normal };
    let limit = match spec.max_series {
        Some(max_series) if spec.has_labels() => max_series,
        _ => u32::MAX,
    };
    FamilyConfig {
        name: spec.name.clone(),
        is_label_kept: spec.labels.iter().map(|label| spec.kept_labels.contains(label)).collect(),
        create: Create::default().limit(limit).priority(priority).extra(flush_words),
        flush_words,
        shadow: None,
        exemplars: None,
        overflow: None,
        errors: None,
        error_total: None,
        is_lazy: spec.is_lazy,
    }
}

/// Creates, at 0, the series of the errors counter for each error that this metric is liable to have.
/// An alert on `increase()` would miss the first errors of a series that appeared with a value above 0.
fn create_likely_error_series(family: &Family, kind: Kind, spec: &Spec) {
    // A write to an in-flight gauge has no number that could be bad. Essential metrics are mostly the
    // built-in ones, whose numbers come from the program itself and not from a request.
    if !spec.essential && kind != Kind::InFlight {
        family.create_error_series(ErrorReason::BadValue);
    }
    if spec.has_labels() && spec.max_series.is_some() {
        family.create_error_series(ErrorReason::SeriesLimit);
    }
    // A metric that is essential or has no labels may use the essential reserve, so a full zone is unlikely
    // to affect it.
    if spec.has_labels() && !spec.essential {
        family.create_error_series(ErrorReason::ZoneFull);
    }
    if spec.flush.is_some() {
        family.create_error_series(ErrorReason::StoreRefused);
    }
}
