//! Series on their way out.

use shmeter_shm::Entry;

use crate::format::catalogue::{Catalogue, TableLocation};
use crate::format::shape::Shape;
use crate::metrics::labels::label_values;
use crate::{Kind, Metrics, Value};

pub(super) type Callback = Box<dyn FnMut(Removed<'_>) + Send>;

/// An expired or deleted series, after the last write to it. See
/// [`Reclaim::on_removed`](crate::Reclaim::on_removed).
pub struct Removed<'a> {
    shape: &'a Shape,
    entry: Entry<'a>,
    overflow: bool,
}

impl Removed<'_> {
    /// The name of its metric.
    pub fn metric(&self) -> &str {
        &self.shape.name
    }

    /// Its labels' names and values. Those of an overflow series end with `overflow="true"`.
    pub fn labels(&self) -> impl Iterator<Item = (&str, String)> {
        let own = self.shape.labels.iter().map(String::as_str).zip(label_values(self.entry));
        own.chain(self.overflow.then(|| ("overflow", "true".into())))
    }

    /// Its final value.
    pub fn value(&self) -> Value {
        Value::read(self.shape.kind, self.shape.bounds.len(), self.entry.value())
    }
}

/// Tells the callback and `series_reclaimed_total` of removed series.
pub(super) struct Removals {
    pub(super) metrics: Metrics,
    pub(super) catalogue: Catalogue,
    callback: Option<Callback>,
    /// For each metric of the catalogue, the removals that have yet to be published.
    counts: Vec<u64>,
}

impl Removals {
    pub(super) fn new(metrics: Metrics, catalogue: Catalogue, callback: Option<Callback>) -> Removals {
        Removals { counts: vec![0; catalogue.metrics.len()], metrics, catalogue, callback }
    }

    pub(super) fn refresh(&mut self) {
        self.publish();
        // The view of an attached zone cannot fail.
        let _ = self.catalogue.refresh(&self.metrics.zone().view());
        self.counts.resize(self.catalogue.metrics.len(), 0);
    }

    #[inline]
    pub(super) fn note(&mut self, entry: Entry<'_>) {
        let Some(place) = self.catalogue.locate(entry.table()).or_else(|| self.place_anew(entry)) else {
            return;
        };
        let shape = &self.catalogue.metrics[place.metric].shape;
        if shape.kind == Kind::Event {
            return;
        }
        self.counts[place.metric] += 1;
        if let Some(callback) = &mut self.callback {
            callback(Removed { shape, entry, overflow: place.overflow });
        }
    }

    /// Finds the place of a metric that was declared since the pass began.
    #[cold]
    fn place_anew(&mut self, entry: Entry<'_>) -> Option<TableLocation> {
        if self.catalogue.has_seen(entry.table()) {
            return None;
        }
        self.refresh();
        self.catalogue.locate(entry.table())
    }

    pub(super) fn publish(&mut self) {
        for (count, listed) in self.counts.iter_mut().zip(&self.catalogue.metrics) {
            if *count > 0 {
                self.metrics.reclaimed.inc_by([&listed.shape.name], std::mem::take(count));
            }
        }
    }
}
