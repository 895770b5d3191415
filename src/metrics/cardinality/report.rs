//! [`Metrics::cardinality`], which reports how many values each label of a metric has.
//!
//! It walks the zone twice. The first walk counts only the hashes of each label's values, which takes little
//! memory. The second recognizes the values whose hashes were the most frequent, keeps their text, and counts
//! their series exactly.
//!
//! A metric's *overflow series* take the writes that could not have a series of their own, for example
//! because the metric has reached `max_series`. Their label values are left out of the report.

use std::cmp::Reverse;
use std::hash::{BuildHasher, RandomState};

use serde::Serialize;
use shmeter_shm::View;

use super::hash_counter::HashCounter;
use super::top_values::{TopValues, ValueCardinality};
use crate::error::Error;
use crate::format::catalogue::{Catalogue, CatalogueEntry};
use crate::format::kind::Kind;
use crate::metrics::registry::Metrics;

/// The most values of one label that are counted exactly.
const MAX_VALUES_PER_LABEL: usize = 200_000;
/// The most values that are counted exactly for all of a metric's labels together.
const MAX_VALUES_IN_TOTAL: usize = 800_000;

/// Where a metric's series come from. [`Metrics::cardinality`] returns this.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Cardinality {
    /// The metric's name.
    pub metric: String,
    /// How many series the metric has, apart from expired and deleted ones. Overflow series are counted here,
    /// but not in `labels`.
    pub series: u64,
    /// The metric's labels, starting with the label that has the most values.
    pub labels: Vec<LabelCardinality>,
}

/// The values of one label.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct LabelCardinality {
    /// The label's name.
    pub name: String,
    /// How many different values the label has. The empty string counts as a value.
    pub values: u64,
    /// Whether the label had few enough values to count them all. If this is `false`, `values` is an
    /// estimate that is typically within 1%, and `top` may be missing values that are rare.
    pub exact: bool,
    /// The most common values, starting with the value that the most series have. Ties go to the value
    /// that comes first in byte order.
    pub top: Vec<ValueCardinality>,
}

impl Metrics {
    /// Counts the different values of each label of `metric`, and lists the `top` most common for each.
    ///
    /// This walks the whole zone twice. To bound its memory, it counts at most 200,000 values of a label
    /// exactly, or fewer if the metric has more than four labels. Beyond that it estimates.
    pub fn cardinality(&self, metric: &str, top: usize) -> Result<Cardinality, Error> {
        let view = self.zone().view();
        let catalogue = Catalogue::read(&view)?;
        // The catalogue lists the zone's metrics, each with the tables that hold its series.
        let Some(entry) = catalogue.find(metric) else {
            return Err(Error::UnknownMetric { metric: metric.into() });
        };
        if entry.shape.kind == Kind::Event {
            return Err(Error::Invalid { metric: metric.into(), cause: "an event has no series".into() });
        }
        let label_names = &entry.shape.labels;
        // Clients choose label values, so the hash is seeded at random to keep them from forcing collisions.
        let hasher = RandomState::new();

        let capacity = MAX_VALUES_PER_LABEL.min(MAX_VALUES_IN_TOTAL / label_names.len().max(1));
        let mut counters: Vec<HashCounter> = label_names.iter().map(|_| HashCounter::new(capacity)).collect();
        let series_count = walk_label_values(&view, entry, |label, value| {
            counters[label].add(hasher.hash_one(value));
        })?;

        let mut top_values: Vec<TopValues> = label_names.iter().map(|_| TopValues::new(top)).collect();
        walk_label_values(&view, entry, |label, value| {
            if let Some(frequency) = counters[label].frequency(hasher.hash_one(value)) {
                top_values[label].add(frequency, value);
            }
        })?;

        let mut labels = Vec::new();
        for ((name, counter), top_values) in label_names.iter().zip(counters).zip(top_values) {
            labels.push(LabelCardinality {
                name: name.clone(),
                // An estimate can be too high, but a label cannot have more values than there are series.
                values: counter.distinct_count().min(series_count),
                exact: counter.is_exact(),
                top: top_values.into_sorted(),
            });
        }
        labels.sort_by_key(|label| Reverse(label.values));
        Ok(Cardinality { metric: metric.into(), series: series_count, labels })
    }
}

/// Calls `visit` with the index and the value of each label, in each ordinary series of `metric`.
/// Returns how many series the metric has, overflow series included.
fn walk_label_values(
    view: &View,
    metric: &CatalogueEntry,
    mut visit: impl FnMut(usize, &[u8]),
) -> Result<u64, Error> {
    let overflow_table = metric.overflow.as_ref().map(|table| table.id);
    let label_count = metric.shape.labels.len();
    let mut series_count = 0;
    let mut buffer = Vec::new();
    view.for_each(|entry| {
        if entry.table() == metric.series.id {
            series_count += 1;
            // In a damaged zone, a key could have more parts than the metric has labels.
            for (label, value) in entry.key().take(label_count).enumerate() {
                buffer.clear();
                value.append_to(&mut buffer);
                visit(label, &buffer);
            }
        } else if Some(entry.table()) == overflow_table {
            series_count += 1;
        }
    })?;
    Ok(series_count)
}
