//! Reads what a scrape would show as a stream of [`Series`], for the push to encode in its own formats.
//!
//! A scrape must list each metric's series together, but a push need not. So one walk over the zone is enough,
//! and only the series of one *stride*, a short part of the walk, are in memory at a time.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::{Duration, Instant};

use shmeter_shm::{Entry, Holds, KeyPart, Table, TableId, Zone};

use super::exemplars::{BucketExemplar, SeriesExemplars};
use super::model::{Family, Metric, MetricType, Scalar};
use super::protobuf::MessageBuilder;
use super::scraper::Scraper;
use super::zone_gauges::zone_gauges;
use crate::error::Error;
use crate::format::catalogue::{Catalogue, CatalogueEntry, SeriesKind};
use crate::format::exemplar::Exemplar;
use crate::format::kind::Kind;
use crate::format::shape::Shape;
use crate::format::table_kind::TableKind;
use crate::metrics::self_metrics;
use crate::util::millis::Millis;

/// A walk that lasts longer than this, as when its caller waits for a slow receiver, reads the values of the
/// in-flight gauges again.
const MAX_HOLDS_AGE: Duration = Duration::from_secs(1);

/// What all the series of one metric have in common.
pub(crate) struct Header {
    pub(crate) name: String,
    pub(crate) help: String,
    /// How a scrape spells each finite bound of a histogram. It is empty for a metric from outside the zone,
    /// whose bounds have the usual spelling.
    pub(crate) bound_labels: Vec<String>,
}

impl Header {
    fn new(shape: &Shape, help: &str) -> Arc<Header> {
        Arc::new(Header { name: shape.name.clone(), help: help.into(), bound_labels: shape.bounds.clone() })
    }
}

/// One series with its value.
pub(crate) struct Series {
    /// The series of one metric share one allocation, for the length of a walk.
    pub(crate) header: Arc<Header>,
    pub(crate) metric: Metric,
}

/// Reads all the series that a [`Scraper`] would write.
pub(crate) struct SeriesWalker {
    zone: Zone,
    scraper: Scraper,
}

impl SeriesWalker {
    /// Creates a walker. `scraper` must be a scraper of `zone`.
    pub(crate) fn new(zone: Zone, scraper: Scraper) -> SeriesWalker {
        SeriesWalker { zone, scraper }
    }

    /// Walks the zone, and passes the series of each stride to `visit`, which may block. A series is in the same
    /// stride in every walk. Exemplars that are older than `exemplars_since` are left out.
    ///
    /// Unless `visit` ends the walk, this then returns the series that are not stored in the zone.
    pub(crate) fn walk(
        &mut self,
        exemplars_since: Millis,
        mut visit: impl FnMut(&[Series]) -> ControlFlow<()>,
    ) -> Result<ControlFlow<(), Vec<Series>>, Error> {
        self.scraper.refresh_catalogue()?;
        let view = self.zone.view();
        let catalogue = &self.scraper.catalogue;
        let tables = view.tables()?;
        let open_table = |id| self.zone.open_table(tables.iter().find(|table| table.id == id)?);
        let mut readers: Vec<MetricReader> = catalogue
            .metrics
            .iter()
            .map(|metric| MetricReader::new(metric, open_table, exemplars_since))
            .collect();

        let mut holds = view.holds()?;
        let mut holds_read_at = Instant::now();
        let mut found = Vec::new();
        for stride in view.strides() {
            if holds_read_at.elapsed() > MAX_HOLDS_AGE {
                holds = view.holds()?;
                holds_read_at = Instant::now();
            }
            found.clear();
            stride.for_each(|entry| {
                if let Some(location) = catalogue.locate(entry.table()) {
                    found.extend(readers[location.metric].read(entry, location.series_kind(), &holds));
                }
            })?;
            if visit(&found).is_break() {
                return Ok(ControlFlow::Break(()));
            }
        }
        Ok(ControlFlow::Continue(self.series_outside_zone(&readers)))
    }

    /// Returns the built-in gauges that each scrape computes, and the metrics of the scraper's extra sources.
    fn series_outside_zone(&self, readers: &[MetricReader]) -> Vec<Series> {
        let prefix = &self.scraper.catalogue.prefix;
        let counts = readers.iter().map(|reader| (reader.header.name.as_str(), reader.series_count));
        let mut families = Vec::from(zone_gauges(prefix, counts.clone(), self.zone.usage()));
        families.extend(self.scraper.gather_extra_families());

        // As in a scrape, a sample at 0 lets an alert tell "no errors" from "no such metric".
        let errors_metric = self_metrics::ERRORS.name(prefix);
        if counts.into_iter().any(|(name, count)| name == errors_metric && count == 0) {
            let zero = Metric { counter: Some(Scalar::new(0.0)), ..Metric::default() };
            let help = self_metrics::ERRORS.help;
            families.push(Family::new(errors_metric, help, MetricType::Counter, vec![zero]));
        }

        let mut all_series = Vec::new();
        for Family { name, help, metrics, .. } in families {
            let header = Arc::new(Header { name, help, bound_labels: Vec::new() });
            all_series.extend(metrics.into_iter().map(|metric| Series { header: header.clone(), metric }));
        }
        all_series
    }
}

/// Reads the series of one metric during one walk.
struct MetricReader {
    header: Arc<Header>,
    kind: Kind,
    builder: MessageBuilder,
    exemplars: Option<ExemplarReader>,
    series_count: u64,
}

impl MetricReader {
    fn new(
        metric: &CatalogueEntry,
        open_table: impl Fn(TableId) -> Option<Table>,
        exemplars_since: Millis,
    ) -> MetricReader {
        let exemplars = metric.exemplars.as_ref().and_then(|exemplars| {
            Some(ExemplarReader {
                table: open_table(exemplars.id)?,
                label_name: exemplars.label.clone(),
                last_bucket: metric.shape.bounds.len() as u8,
                since: exemplars_since,
            })
        });
        MetricReader {
            header: Header::new(&metric.shape, &metric.help),
            kind: metric.shape.kind,
            builder: MessageBuilder::new(&metric.shape),
            exemplars,
            series_count: 0,
        }
    }

    /// Returns the series in `entry`, or `None` for an event, which scrapes only count.
    fn read(&mut self, entry: Entry<'_>, series_kind: SeriesKind, holds: &Holds) -> Option<Series> {
        self.series_count += 1;
        if self.kind == Kind::Event {
            return None;
        }
        let exemplars = match &self.exemplars {
            // An overflow series has no exemplars, but its key might equal that of a series that has some.
            Some(reader) if series_kind == SeriesKind::Ordinary => reader.read(entry),
            _ => Vec::new(),
        };
        let metric = self.builder.build(entry, series_kind, holds, SeriesExemplars { exemplars: &exemplars });
        Some(Series { header: self.header.clone(), metric })
    }
}

/// Looks up the exemplars of one series at a time, so that a walk need not hold those of all series.
struct ExemplarReader {
    table: Table,
    label_name: String,
    /// The index of a histogram's `+Inf` bucket, or 0 for a counter.
    last_bucket: u8,
    since: Millis,
}

impl ExemplarReader {
    fn read(&self, series: Entry<'_>) -> Vec<BucketExemplar> {
        // An exemplar's key is that of its series, and then one byte for the bucket.
        let mut key: Vec<Vec<u8>> = series.key().map(KeyPart::to_vec).collect();
        let label_count = key.len();
        key.push(vec![0]);

        let mut found = Vec::new();
        for bucket in 0..=self.last_bucket {
            key[label_count][0] = bucket;
            if let Some(Some(exemplar)) = self.table.read(&key, Exemplar::read)
                && exemplar.time >= self.since
            {
                found.push(BucketExemplar::new(bucket, &self.label_name, exemplar));
            }
        }
        found
    }
}

/// Describes the series that have left one table of the zone, given only their label values.
pub(crate) struct RemovedSeriesBuilder {
    header: Arc<Header>,
    series_kind: SeriesKind,
    builder: MessageBuilder,
    /// A series of the metric's kind that has no labels, and has never been written.
    zero: Metric,
}

impl RemovedSeriesBuilder {
    /// Returns a builder for the table `id`, or `None` if scrapes never show that table's records. The table may
    /// be that of a metric which has been removed or redeclared.
    pub(crate) fn for_table(zone: &Zone, catalogue: &Catalogue, id: TableId) -> Option<RemovedSeriesBuilder> {
        let table = zone.view().tables().ok()?.into_iter().find(|table| table.id == id)?;
        let (shape, series_kind) = match TableKind::from_table(&table)? {
            TableKind::Series(shape) if shape.kind != Kind::Event => (shape, SeriesKind::Ordinary),
            TableKind::Overflow(shape) => (shape, SeriesKind::Overflow),
            _ => return None,
        };
        let help = catalogue.find(&shape.name).map_or("", |metric| metric.help.as_str());
        let builder = MessageBuilder::new(&shape);
        let zero_words: Vec<AtomicU64> = (0..shape.words()).map(|_| AtomicU64::new(0)).collect();
        let zero = builder.value(&zero_words, || 0, SeriesExemplars::default());
        Some(RemovedSeriesBuilder { header: Header::new(&shape, help), series_kind, builder, zero })
    }

    /// Returns the series with `label_values`. Its value is zero.
    pub(crate) fn build(&self, label_values: impl Iterator<Item = String>) -> Series {
        let labels = self.builder.labels(label_values, self.series_kind);
        Series { header: self.header.clone(), metric: Metric { labels, ..self.zero.clone() } }
    }
}
