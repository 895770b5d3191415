//! Reads the zone's exemplars before a scrape, so that each series can be written with its exemplars.
//!
//! An exemplar is an example of a write, with a label such as a trace id. The zone stores it as a record (a
//! key with a value) of its own, in another table than its series. A walk over the zone meets the two in no
//! particular order, so all exemplars are first collected in a separate walk.
//!
//! The *catalogue* is the list of the metrics in the zone.

use rustc_hash::FxHashMap;
use shmeter_shm::{Entry, KeyPart, TableId, View};

use super::model::{self, Label, Timestamp};
use crate::error::Error;
use crate::format::catalogue::{Catalogue, SeriesKind};
use crate::format::exemplar::Exemplar;

/// The label values of a series.
type SeriesKey = Vec<Vec<u8>>;

/// The exemplar of one bucket of a histogram. A counter's exemplar is that of bucket 0.
pub(super) struct BucketExemplar {
    bucket: u8,
    exemplar: model::Exemplar,
}

impl BucketExemplar {
    /// Converts an exemplar from the zone, whose label is called `label_name`.
    pub(super) fn new(bucket: u8, label_name: &str, stored: Exemplar) -> BucketExemplar {
        let label = Label::new(label_name, stored.text);
        let exemplar = model::Exemplar { label, value: stored.value, time: Timestamp::from(stored.time) };
        BucketExemplar { bucket, exemplar }
    }
}

/// All the exemplars of one metric.
#[derive(Default)]
pub(super) struct MetricExemplars {
    by_series: FxHashMap<SeriesKey, Vec<BucketExemplar>>,
}

impl MetricExemplars {
    /// Returns the exemplars of `series`.
    #[inline]
    pub(super) fn of_series(&self, series: Entry<'_>, series_kind: SeriesKind) -> SeriesExemplars<'_> {
        // Most metrics have no exemplars, and this saves them from building a key. An overflow series,
        // which takes the writes that get no ordinary series, never has exemplars. It must not be looked up,
        // because its key might equal that of an ordinary series that has some.
        if self.by_series.is_empty() || series_kind == SeriesKind::Overflow {
            return SeriesExemplars::default();
        }
        match self.by_series.get(&key_of(series)) {
            Some(exemplars) => SeriesExemplars { exemplars },
            None => SeriesExemplars::default(),
        }
    }

    /// Adds the exemplar in `record`, whose label is called `label_name`, unless the record is damaged.
    fn add(&mut self, record: Entry<'_>, label_name: &str) {
        // The key is that of the series, and then one byte for the bucket.
        let mut key = key_of(record);
        let Some(&[bucket, ..]) = key.pop().as_deref() else {
            return;
        };
        let Some(stored) = Exemplar::read(record.value()) else {
            return;
        };
        self.by_series.entry(key).or_default().push(BucketExemplar::new(bucket, label_name, stored));
    }
}

/// The exemplars of one series.
#[derive(Clone, Copy, Default)]
pub(super) struct SeriesExemplars<'a> {
    pub(super) exemplars: &'a [BucketExemplar],
}

impl<'a> SeriesExemplars<'a> {
    /// Returns the exemplar of the bucket with this index. A counter's exemplar is that of bucket 0.
    #[inline]
    pub(super) fn of_bucket(self, bucket: usize) -> Option<&'a model::Exemplar> {
        let found = self.exemplars.iter().find(|candidate| usize::from(candidate.bucket) == bucket)?;
        Some(&found.exemplar)
    }
}

/// The metric that a table of exemplars belongs to.
struct TableOwner<'a> {
    /// The metric's index in the catalogue.
    metric: usize,
    /// The name of the label that the metric's exemplars carry, such as `trace_id`.
    label_name: &'a str,
}

/// Returns the exemplars in the zone, by the index of their metric in `catalogue`. This walks the whole
/// zone, unless no metric has exemplars.
pub(super) fn collect_exemplars(
    view: &View,
    catalogue: &Catalogue,
) -> Result<FxHashMap<usize, MetricExemplars>, Error> {
    let mut owners: FxHashMap<TableId, TableOwner<'_>> = FxHashMap::default();
    for (index, metric) in catalogue.metrics.iter().enumerate() {
        if let Some(table) = &metric.exemplars {
            owners.insert(table.id, TableOwner { metric: index, label_name: &table.label });
        }
    }

    let mut by_metric: FxHashMap<usize, MetricExemplars> = FxHashMap::default();
    if !owners.is_empty() {
        view.for_each(|entry| {
            if let Some(owner) = owners.get(&entry.table()) {
                by_metric.entry(owner.metric).or_default().add(entry, owner.label_name);
            }
        })?;
    }
    Ok(by_metric)
}

fn key_of(entry: Entry<'_>) -> SeriesKey {
    entry.key().map(KeyPart::to_vec).collect()
}
