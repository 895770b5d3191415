//! Reading series as values, whoever declared them.

use super::labels::label_values;
use crate::format::catalogue::Catalogue;
use crate::{Error, Kind, MetricInfo, Metrics, Value};

/// A metric, as [`Metrics::survey`] found it.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct MetricSnapshot {
    /// Which it is.
    pub metric: MetricInfo,
    /// A histogram's upper bounds, without the infinite one.
    pub bounds: Vec<f64>,
    /// How many live series it has.
    pub count: u64,
    /// Those series, in no order, if it was asked for.
    pub series: Vec<SeriesSnapshot>,
}

/// One series of a [`MetricSnapshot`] metric.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct SeriesSnapshot {
    /// Its label values, in the order of [`MetricInfo::labels`]. An overflow series has empty values
    /// for the labels that are not kept, and then one more: `true`, for `overflow`.
    pub labels: Vec<String>,
    /// Its value.
    pub value: Value,
}

impl Metrics {
    /// Counts the series of every metric, and reads those of the metrics in `names`, in one walk of
    /// the whole zone. The metrics are those of [`Metrics::list`].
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
        let view = self.zone.view();
        let catalogue = Catalogue::read(&view)?;
        let shapes = || catalogue.metrics.iter().map(|listed| &listed.shape);
        let is_read: Vec<bool> =
            shapes().map(|shape| shape.kind != Kind::Event && names.contains(&&*shape.name)).collect();
        let mut survey: Vec<MetricSnapshot> = shapes()
            .map(|shape| MetricSnapshot {
                metric: MetricInfo::of(shape),
                bounds: shape.finite_bounds().collect(),
                count: 0,
                series: Vec::new(),
            })
            .collect();
        let holds = view.holds()?;
        view.for_each(|entry| {
            let Some(place) = catalogue.locate(entry.table()) else { return };
            let found = &mut survey[place.metric];
            found.count += 1;
            if is_read[place.metric] {
                let value = match found.metric.kind {
                    Kind::InFlight => Value::Gauge(holds.on(entry) as f64),
                    kind => Value::read(kind, found.bounds.len(), entry.value()),
                };
                let labels = label_values(entry).chain(place.overflow.then(|| "true".into()));
                found.series.push(SeriesSnapshot { labels: labels.collect(), value });
            }
        })?;
        Ok(survey)
    }
}
