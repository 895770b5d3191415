//! Listing and removing metrics by name, whoever declared them.

use shmeter_shm::Entry;

use super::family::restore_sole_series;
use super::labels::with_sanitized;
use super::self_metrics;
use crate::format::catalogue::Catalogue;
use crate::format::meter::{Meter, USAGE_METRIC_LABEL};
use crate::format::shape::Shape;
use crate::format::table_kind::TableKind;
use crate::format::tracking::FlushTracking;
use crate::{Error, Kind, Metrics};

/// A metric in a zone.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MetricInfo {
    /// Its name.
    pub name: String,
    /// Its kind.
    pub kind: Kind,
    /// The names of its labels, in the order of their values.
    pub labels: Vec<String>,
}

impl MetricInfo {
    pub(super) fn of(shape: &Shape) -> MetricInfo {
        MetricInfo { name: shape.name.clone(), kind: shape.kind, labels: shape.labels.clone() }
    }
}

impl Metrics {
    /// The metrics that a scrape would show, in order of name, less those that it works out itself.
    pub fn list(&self) -> Result<Vec<MetricInfo>, Error> {
        let listed = Catalogue::read(&self.zone.view())?.metrics;
        Ok(listed.iter().map(|listed| MetricInfo::of(&listed.shape)).collect())
    }

    /// Removes the series of `metric` that have all the given label values, and counts them.
    ///
    /// With no labels given, this resets the metric. It walks the whole zone.
    pub fn delete(&self, metric: &str, labels: &[(&str, &str)]) -> Result<usize, Error> {
        let catalogue = Catalogue::read(&self.zone.view())?;
        let listed = catalogue.find(metric).ok_or_else(|| Error::UnknownMetric { metric: metric.into() })?;
        if listed.shape.kind == Kind::Event {
            return Err(Error::Invalid {
                metric: metric.into(),
                cause: "an event has no series to delete".into(),
            });
        }
        let mut wanted: Vec<(usize, Vec<u8>)> = Vec::new();
        let (mut series, mut overflow) = (Some(&listed.series), listed.overflow.as_ref());
        for &(label, value) in labels {
            match listed.shape.labels.iter().position(|own| own == label) {
                Some(index) => wanted.push((index, with_sanitized(&[value], |key| key.concat()))),
                None if label == "overflow" => {
                    series = series.filter(|_| value.is_empty());
                    overflow = overflow.filter(|_| value == "true");
                }
                None => return Err(Error::UnknownLabel { metric: metric.into(), label: label.into() }),
            }
        }
        let matches = |entry: Entry<'_>| {
            wanted
                .iter()
                .all(|(index, value)| entry.key().nth(*index).is_some_and(|own| own.to_vec() == *value))
        };
        let flush_words = FlushTracking::from_table(&listed.series).map_or(0, |_| listed.shape.flush_words());
        let tables = series.into_iter().chain(overflow).filter_map(|table| self.zone.open_table(table));
        Ok(tables
            .map(|table| {
                let deleted = table.delete_where(matches);
                let _ = restore_sole_series(&table, listed.shape.labels.len(), flush_words);
                deleted
            })
            .sum())
    }

    /// Removes every metric that has not been declared through this value or its clones.
    ///
    /// They leave the scrape at once, and what is still written to them only reaches the store, if
    /// they were flushed. A metric that has been declared without its `flush` is flushed no more.
    pub fn retain_declared(&self) -> Result<(), Error> {
        let declared = self.declared.lock();
        let of_the_flush = self_metrics::OF_THE_FLUSH.map(|own| own.name(&self.prefix));
        for table in self.zone.view().tables()?.iter().filter(|table| !table.retired) {
            match TableKind::from_table(table) {
                None
                | Some(
                    TableKind::Journal
                    | TableKind::JournalPages
                    | TableKind::Description(_)
                    | TableKind::Meter(Meter::Marks),
                ) => {}
                Some(
                    TableKind::Series(Shape { name, .. })
                    | TableKind::Overflow(Shape { name, .. })
                    | TableKind::Help { name, .. },
                ) if of_the_flush.contains(&name) => {}
                Some(_) if !declared.tables.contains(&table.id) => self.zone.retire(table),
                Some(_) if !declared.flushed.contains(&table.id) => FlushTracking::end(&self.zone, table),
                Some(_) => {}
            }
        }
        let tables = self.zone.view().tables()?;
        let has_usage = tables.iter().any(|table| !table.retired && TableKind::meter_of(table).is_some());
        let stays =
            |metric: &String| declared.schema.has(metric) || has_usage && metric == USAGE_METRIC_LABEL;
        for counter in [&self.errors, &self.reclaimed] {
            counter.retain(|labels| labels.first().is_some_and(stays));
        }
        Ok(())
    }
}
