//! Reads the zone's metrics as Rust values, for a program that shows them itself and does not want to
//! parse a scrape. It works on the metrics of any process, and not only on those that this one declared.

use std::iter;

use shmeter_shm::{ChainIndex, Entry, Holds, View};

use super::labels::label_values;
use super::manage::MetricInfo;
use super::registry::Metrics;
use crate::error::Error;
use crate::format::catalogue::{Catalogue, TableLocation};
use crate::format::kind::Kind;
use crate::format::value::Value;

/// One metric, as [`Metrics::survey`] found it.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct MetricSnapshot {
    /// The metric's name, type and labels.
    pub metric: MetricInfo,
    /// A histogram's upper bounds, without `+Inf`. Empty for other types of metric.
    pub bounds: Vec<f64>,
    /// How many series the metric has, not counting those that have expired or been deleted.
    pub count: u64,
    /// The series, in no particular order. Empty unless the survey was asked to read this metric.
    pub series: Vec<SeriesSnapshot>,
}

/// One series of a [`MetricSnapshot`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct SeriesSnapshot {
    /// The label values, in the order of [`MetricInfo::labels`].
    ///
    /// An *overflow* series takes the writes of series that could not be created, as when the zone is full.
    /// Its values are empty, except for the labels that the metric declares as kept on overflow. It also has
    /// one more value at the end, `true`, which is that of its `overflow` label.
    pub labels: Vec<String>,
    /// The series' value.
    pub value: Value,
}

impl Metrics {
    /// Counts the series of every metric, and reads the series of the metrics in `names`.
    ///
    /// The result has the same metrics as [`Metrics::list`], in the same order. Events are only counted,
    /// even if they are in `names`. This walks the whole zone once.
    ///
    /// ```
    /// # let folder = tempfile::tempdir()?;
    /// # let metrics = shmeter::Metrics::open(folder.path().join("app.zone"), 1 << 20)?;
    /// metrics.counter(shmeter::Spec::new("jobs_total").labels(["queue"]))?.inc(["mail"]);
    /// let survey = metrics.survey(&["jobs_total"])?;
    /// assert_eq!(survey[0].series[0].labels, ["mail"]);
    /// assert_eq!(survey[0].series[0].value, shmeter::Value::Counter(1.0));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn survey(&self, names: &[&str]) -> Result<Vec<MetricSnapshot>, Error> {
        let view = self.zone().view();
        let mut survey = Survey::new(&view, names)?;
        view.for_each(|entry| survey.add(entry))?;
        Ok(survey.snapshots)
    }

    /// Like [`Metrics::survey`], for a caller that reads the same small metrics again and again, with the same
    /// `index`. This walks the whole zone only if those metrics have new series. The [counts](MetricSnapshot::count)
    /// of the other metrics include the series that have expired or been deleted, until those are reclaimed.
    ///
    /// This method is for shmeter's own crates, and is not part of the public API.
    #[doc(hidden)]
    pub fn survey_with_index(
        &self,
        names: &[&str],
        index: &mut ChainIndex,
    ) -> Result<Vec<MetricSnapshot>, Error> {
        let mut survey = Survey::new(&self.zone().view(), names)?;
        let mut tables_to_read = Vec::new();
        for (position, metric) in survey.catalogue.metrics.iter().enumerate() {
            for table in iter::once(&metric.series).chain(&metric.overflow) {
                if survey.should_read[position] {
                    tables_to_read.push(table.id);
                } else {
                    survey.snapshots[position].count += u64::from(table.records);
                }
            }
        }
        self.zone().for_each_in(&tables_to_read, index, |entry| survey.add(entry));
        Ok(survey.snapshots)
    }

    /// Returns the upper bounds of the histogram called `name`, without `+Inf`, or `None` if the zone has no such
    /// histogram. This does not walk the zone.
    ///
    /// This method is for shmeter's own crates, and is not part of the public API.
    #[doc(hidden)]
    pub fn histogram_bounds(&self, name: &str) -> Result<Option<Vec<f64>>, Error> {
        let catalogue = Catalogue::read(&self.zone().view())?;
        let histogram = catalogue.find(name).filter(|metric| metric.shape.kind == Kind::Histogram);
        Ok(histogram.map(|metric| metric.shape.finite_bounds().collect()))
    }
}

/// A survey that is under way.
struct Survey {
    /// The zone's list of metrics. Each of the two vectors has an element for each metric, at the same index.
    catalogue: Catalogue,
    snapshots: Vec<MetricSnapshot>,
    should_read: Vec<bool>,
    holds: Holds,
}

impl Survey {
    /// Starts a survey that reads the series of the metrics in `names`.
    fn new(view: &View, names: &[&str]) -> Result<Survey, Error> {
        let catalogue = Catalogue::read(view)?;
        let mut snapshots = Vec::with_capacity(catalogue.metrics.len());
        let mut should_read = Vec::with_capacity(catalogue.metrics.len());
        for metric in &catalogue.metrics {
            let shape = &metric.shape;
            should_read.push(shape.kind != Kind::Event && names.contains(&shape.name.as_str()));
            snapshots.push(MetricSnapshot {
                metric: MetricInfo::from_shape(shape),
                bounds: shape.finite_bounds().collect(),
                count: 0,
                series: Vec::new(),
            });
        }
        Ok(Survey { catalogue, snapshots, should_read, holds: view.holds()? })
    }

    /// Takes in one record of the zone. A record whose table belongs to no metric is skipped.
    #[inline]
    fn add(&mut self, entry: Entry<'_>) {
        let Some(location) = self.catalogue.locate(entry.table()) else {
            return;
        };
        let snapshot = &mut self.snapshots[location.metric];
        snapshot.count += 1;
        if self.should_read[location.metric] {
            let series = read_series(snapshot, entry, location, &self.holds);
            snapshot.series.push(series);
        }
    }
}

/// Reads `entry`, which is a series of the metric in `snapshot`. The value of an in-flight gauge is not in
/// its entry. A process takes a *hold* on the entry for each thing in progress, such as an open request, and
/// the value is the number of holds that live processes have.
fn read_series(
    snapshot: &MetricSnapshot,
    entry: Entry<'_>,
    location: TableLocation,
    holds: &Holds,
) -> SeriesSnapshot {
    let value = match snapshot.metric.kind {
        Kind::InFlight => Value::Gauge(holds.on(entry) as f64),
        kind => Value::read(kind, snapshot.bounds.len(), entry.value()),
    };
    let mut labels: Vec<String> = label_values(entry).collect();
    if location.overflow {
        labels.push("true".to_owned());
    }
    SeriesSnapshot { labels, value }
}
