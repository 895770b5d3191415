//! Reporting the series that the reclaim loop removes.
//!
//! The loop sees each expired or deleted series once, after the last write to it and before its memory is
//! reused. The series is then counted in `shmeter_series_reclaimed_total`, and shown to the push and to
//! the application's callback, if there are any.

use shmeter_shm::Entry;

use super::push::RemovalRecorder;
use crate::format::catalogue::{Catalogue, TableLocation};
use crate::format::shape::Shape;
use crate::metrics::labels::label_values;
use crate::{Kind, Metrics, Value};

pub(super) type RemovedCallback = Box<dyn FnMut(Removed<'_>) + Send>;

/// An expired or deleted series, as it stood after the last write to it. See
/// [`Reclaim::on_removed`](crate::Reclaim::on_removed).
pub struct Removed<'a> {
    shape: &'a Shape,
    entry: Entry<'a>,
    is_overflow: bool,
}

impl Removed<'_> {
    /// Returns the name of the series' metric.
    pub fn metric(&self) -> &str {
        &self.shape.name
    }

    /// Returns the name and the value of each of the series' labels. An overflow series, which takes the
    /// writes that find no room for a series of their own, has `overflow="true"` as its last label.
    pub fn labels(&self) -> impl Iterator<Item = (&str, String)> {
        let declared_labels = self.shape.labels.iter().map(String::as_str).zip(label_values(self.entry));
        let overflow_label = self.is_overflow.then(|| ("overflow", "true".into()));
        declared_labels.chain(overflow_label)
    }

    /// Returns the series' final value.
    pub fn value(&self) -> Value {
        Value::read(self.shape.kind, self.shape.bounds.len(), self.entry.value())
    }
}

/// Counts removed series by metric, and passes them to the application's callback.
pub(super) struct RemovalReporter {
    metrics: Metrics,
    /// The list of the zone's metrics and of the tables that hold their series. A removed record names only
    /// its table, and this list gives the table's metric.
    catalogue: Catalogue,
    callback: Option<RemovedCallback>,
    /// `None` if this reader does not push.
    pub(super) push_recorder: Option<RemovalRecorder>,
    /// For each metric in the catalogue, the removals that have not yet been added to
    /// `shmeter_series_reclaimed_total`. Adding them up here first saves a write to the zone for each series.
    unpublished_counts: Vec<u64>,
}

impl RemovalReporter {
    pub(super) fn new(
        metrics: Metrics,
        catalogue: Catalogue,
        callback: Option<RemovedCallback>,
    ) -> RemovalReporter {
        RemovalReporter {
            unpublished_counts: vec![0; catalogue.metrics.len()],
            metrics,
            catalogue,
            callback,
            push_recorder: None,
        }
    }

    pub(super) fn catalogue(&self) -> &Catalogue {
        &self.catalogue
    }

    /// Catches up with the metrics that have been declared or removed.
    pub(super) fn refresh_catalogue(&mut self) {
        // The counts go by position in the catalogue, and a refresh may change the positions.
        self.publish_counts();
        // Reading can fail only in a zone that was opened read-only, and this one was not.
        let _ = self.catalogue.refresh(&self.metrics.zone().view());
        self.unpublished_counts.resize(self.catalogue.metrics.len(), 0);
    }

    /// Reports a record that is being removed from the zone, if it is a series of a current metric.
    #[inline]
    pub(super) fn report(&mut self, entry: Entry<'_>) {
        // The push also wants the series of a metric that has been removed.
        if let Some(recorder) = &mut self.push_recorder {
            recorder.record(entry, &self.catalogue);
        }
        let Some(location) = self.catalogue.locate(entry.table()).or_else(|| self.locate_new_table(entry))
        else {
            return;
        };
        let shape = &self.catalogue.metrics[location.metric].shape;
        // An event is not a series: it leaves the zone as soon as it has been flushed.
        if shape.kind == Kind::Event {
            return;
        }
        self.unpublished_counts[location.metric] += 1;
        if let Some(callback) = &mut self.callback {
            callback(Removed { shape, entry, is_overflow: location.overflow });
        }
    }

    /// Finds the metric of `entry` if its table was declared after the catalogue was last refreshed.
    #[cold]
    fn locate_new_table(&mut self, entry: Entry<'_>) -> Option<TableLocation> {
        // The catalogue knows this table, and found no current metric for it. A refresh would not help.
        if self.catalogue.has_seen(entry.table()) {
            return None;
        }
        self.refresh_catalogue();
        self.catalogue.locate(entry.table())
    }

    /// Adds `unpublished_counts` to `shmeter_series_reclaimed_total`, and resets them to 0.
    pub(super) fn publish_counts(&mut self) {
        for (count, metric) in self.unpublished_counts.iter_mut().zip(&self.catalogue.metrics) {
            if *count > 0 {
                self.metrics.reclaimed.inc_by([&metric.shape.name], *count);
                *count = 0;
            }
        }
    }
}
