//! Listing and removing metrics by name. These methods learn about the metrics from the zone, so they
//! work on the metrics of any process, and not only on those that this one has declared.
//!
//! - A metric's *shape* is its name, kind, labels and buckets.
//! - A *table* is a named set of records in the zone. A metric has one table for its ordinary series, and may
//!   have another for its *overflow series*, which take the writes for which no series could be created.
//! - To *retire* a table is to remove it. Its records are freed later.

use shmeter_shm::{Entry, TableInfo};

use super::family::ensure_unlabelled_series;
use super::labels::with_sanitized;
use super::llm_usage_errors::LLM_USAGE_METRIC_LABEL;
use super::registry::Metrics;
use super::schema::Schema;
use super::self_metrics::{FLUSH_METRICS, MISSING_INSTANCES, PUSH_METRICS, STORE_METRIC_LABEL};
use crate::error::Error;
use crate::format::catalogue::Catalogue;
use crate::format::kind::Kind;
use crate::format::meter::{Meter, USAGE_METRIC_LABEL};
use crate::format::shape::Shape;
use crate::format::table_kind::TableKind;
use crate::format::tracking::FlushTracking;

/// A metric that is in a zone. [`Metrics::list`] returns these.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MetricInfo {
    /// The metric's name.
    pub name: String,
    /// The metric's type.
    pub kind: Kind,
    /// The names of the metric's labels, in the order in which a series has their values.
    pub labels: Vec<String>,
}

impl MetricInfo {
    pub(super) fn from_shape(shape: &Shape) -> MetricInfo {
        MetricInfo { name: shape.name.clone(), kind: shape.kind, labels: shape.labels.clone() }
    }
}

impl Metrics {
    /// Lists the metrics in the zone, sorted by name. The gauges that each scrape computes, such as
    /// `shmeter_zone_size_bytes`, are not in the zone and so are not listed.
    pub fn list(&self) -> Result<Vec<MetricInfo>, Error> {
        let catalogue = Catalogue::read(&self.zone().view())?;
        Ok(catalogue.metrics.iter().map(|metric| MetricInfo::from_shape(&metric.shape)).collect())
    }

    /// Removes the series of `metric` that match all of `labels`, and returns how many it removed.
    ///
    /// Each of `labels` is a label's name and value. With none, this removes all of the metric's series. The
    /// pair `("overflow", "true")` matches only overflow series, and `("overflow", "")` only the others.
    ///
    /// This walks the whole zone.
    pub fn delete(&self, metric: &str, labels: &[(&str, &str)]) -> Result<usize, Error> {
        let catalogue = Catalogue::read(&self.zone().view())?;
        let Some(entry) = catalogue.find(metric) else {
            return Err(Error::UnknownMetric { metric: metric.into() });
        };
        if entry.shape.kind == Kind::Event {
            let cause = "an event has no series to delete".into();
            return Err(Error::Invalid { metric: metric.into(), cause });
        }
        let filter = SeriesFilter::new(&entry.shape, labels)?;

        let mut tables = Vec::new();
        if filter.matches_ordinary_series {
            tables.push(&entry.series);
        }
        if filter.matches_overflow_series
            && let Some(overflow) = &entry.overflow
        {
            tables.push(overflow);
        }

        // A metric without labels gets its one series back below, at 0. If the metric is flushed, that series
        // needs the extra 64-bit words in which the flush notes how much of the value it has already taken
        // for the store.
        let has_been_flushed = FlushTracking::from_table(&entry.series).is_some();
        let flush_words = if has_been_flushed { entry.shape.flush_words() } else { 0 };
        let mut deleted = 0;
        for info in tables {
            // Another process may have retired the table since the catalogue was read.
            let Some(table) = self.zone().open_table(info) else {
                continue;
            };
            deleted += table.delete_where(|series| filter.matches_values(series));
            if entry.shape.labels.is_empty() {
                // If there is no room to recreate the series now, the next write tries again.
                let _ = ensure_unlabelled_series(&table, flush_words);
            }
        }
        Ok(deleted)
    }

    /// Removes every metric that has not been declared through this value or its clones. Call it after
    /// declaring the metrics of a new configuration, to be rid of those that only the old one had.
    ///
    /// The removed metrics leave the scrape at once. What older processes still write to them reaches
    /// the store if the metric was flushed, and is otherwise lost. A metric that has now been declared
    /// without its former `flush` setting is flushed one last time.
    pub fn retain_declared(&self) -> Result<(), Error> {
        let declarations = self.declarations.lock();
        let reader_metrics = FLUSH_METRICS.iter().chain([&MISSING_INSTANCES]).chain(&PUSH_METRICS);
        let reader_metric_names: Vec<String> =
            reader_metrics.map(|metric| metric.name(self.prefix())).collect();

        for table in &self.zone().view().tables()? {
            if table.retired || !is_removable(table, &reader_metric_names) {
                continue;
            }
            if !declarations.tables.contains(&table.id) {
                self.zone().retire(table);
            } else if !declarations.flushed_tables.contains(&table.id) {
                // The metric is still declared, but without `flush`. It is flushed once more, and then no
                // longer.
                FlushTracking::end(self.zone(), table);
            }
        }
        self.delete_built_in_series_of_removed_metrics(&declarations.schema)
    }

    /// Deletes the series of the built-in counters whose `metric` label names a metric that `schema` lacks.
    fn delete_built_in_series_of_removed_metrics(&self, schema: &Schema) -> Result<(), Error> {
        // Errors in writing a meter (a flow or a stock) are counted under `USAGE_METRIC_LABEL`, which is not
        // a metric's name. Those series stay for as long as the zone has any meter. Those under
        // `STORE_METRIC_LABEL` and `LLM_USAGE_METRIC_LABEL` always stay.
        let tables = self.zone().view().tables()?;
        let has_meters = tables.iter().any(|table| !table.retired && TableKind::meter_of(table).is_some());
        let still_exists = |metric: &String| {
            let always_stays = metric == STORE_METRIC_LABEL || metric == LLM_USAGE_METRIC_LABEL;
            schema.has(metric) || always_stays || (has_meters && metric == USAGE_METRIC_LABEL)
        };

        for counter in [&self.errors, &self.reclaimed] {
            // `metric` is the first label of both counters.
            counter.retain(|values| values.first().is_some_and(still_exists));
        }
        Ok(())
    }
}

/// Returns whether [`Metrics::retain_declared`] may remove `table` if this process has not declared it.
///
/// It must spare the tables that code other than this crate has created in the zone, which have no
/// `TableKind`. It must also spare those that a reader declares for its own work, because the reader may be
/// another process. Those are:
///
/// - the journal, which is the queue of changes for the store;
/// - the descriptions of the metrics that have changes in the journal;
/// - the marks, which ask the reader to measure a tenant's resource again for the usage ledger;
/// - the metrics of the flush and of the push.
fn is_removable(table: &TableInfo, reader_metric_names: &[String]) -> bool {
    let Some(kind) = TableKind::from_table(table) else {
        return false;
    };
    match kind {
        TableKind::Journal
        | TableKind::JournalQueues
        | TableKind::JournalPages
        | TableKind::Description(_)
        | TableKind::Meter(Meter::Marks) => false,
        TableKind::Series(Shape { name, .. })
        | TableKind::Overflow(Shape { name, .. })
        | TableKind::Help { name, .. } => !reader_metric_names.contains(&name),
        _ => true,
    }
}

/// Which of a metric's series [`Metrics::delete`] is to remove.
struct SeriesFilter {
    conditions: Vec<LabelCondition>,
    matches_ordinary_series: bool,
    matches_overflow_series: bool,
}

/// Requires one label to have a given value.
struct LabelCondition {
    /// The label's index in a series' key.
    position: usize,
    /// The value, made valid UTF-8 and cut to the maximum length, as stored values are.
    value: Vec<u8>,
}

impl SeriesFilter {
    /// Builds the filter for pairs of a label's name and value. Fails if the metric lacks one of the labels.
    fn new(shape: &Shape, labels: &[(&str, &str)]) -> Result<SeriesFilter, Error> {
        let mut filter = SeriesFilter {
            conditions: Vec::new(),
            matches_ordinary_series: true,
            matches_overflow_series: true,
        };
        for &(label, value) in labels {
            if let Some(position) = shape.labels.iter().position(|name| name == label) {
                let value = with_sanitized(&[value], |key| key.concat());
                filter.conditions.push(LabelCondition { position, value });
            } else if label == "overflow" {
                // This label is not in any key. It tells which of the metric's two tables a series is in.
                filter.matches_ordinary_series &= value.is_empty();
                filter.matches_overflow_series &= value == "true";
            } else {
                return Err(Error::UnknownLabel { metric: shape.name.clone(), label: label.into() });
            }
        }
        Ok(filter)
    }

    fn matches_values(&self, series: Entry<'_>) -> bool {
        self.conditions.iter().all(|condition| {
            let actual = series.key().nth(condition.position);
            actual.is_some_and(|value| value.to_vec() == condition.value)
        })
    }
}
