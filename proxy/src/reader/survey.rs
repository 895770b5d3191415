//! One walk of the zone, from which both the status and the overview are told.

use std::sync::Arc;
use std::time::Duration;

use shmeter::shm::Usage;
use shmeter::{Error, MetricSnapshot, Metrics, Schema, SeriesSnapshot, Value};

use super::api::unavailable;
use super::recent::unix_millis;
use super::{Reader, Reply};
use crate::builtin;

/// Under a second, so that a client that polls once a second gets new numbers each time.
pub(super) const LONGEST_AGE: Duration = Duration::from_millis(900);

/// The one that is read of the `shmeter` crate's own metrics, after its prefix.
pub(super) const ERRORS: &str = "metric_errors_total";

pub(super) struct Survey {
    pub(super) time_ms: u64,
    pub(super) metrics: Vec<MetricSnapshot>,
    pub(super) path: String,
    pub(super) usage: Usage,
    /// The built-in metrics that `builtin off` leaves.
    pub(super) bookkeeping: Schema,
    prefix: String,
}

impl Survey {
    fn take(metrics: &Metrics, has_traffic: bool) -> Result<Survey, Error> {
        let (prefix, time_ms) = (metrics.prefix(), unix_millis());
        // With `builtin off`, a conf may give the names of those of traffic to metrics of any size.
        let names = builtin::all(has_traffic).map(|builtin| builtin.name).chain([ERRORS]);
        let names: Vec<String> = names.map(|name| format!("{prefix}{name}")).collect();
        let (path, usage) = (metrics.zone().path().to_string_lossy().into(), metrics.zone().usage());
        let metrics = metrics.survey(&names.iter().map(String::as_str).collect::<Vec<&str>>())?;
        let bookkeeping = builtin::schema(prefix, false)?;
        Ok(Survey { time_ms, metrics, path, usage, bookkeeping, prefix: prefix.into() })
    }

    pub(super) fn builtin(&self, name: &str) -> Option<&MetricSnapshot> {
        self.metrics.iter().find(|found| found.metric.name.strip_prefix(&self.prefix) == Some(name))
    }

    /// The series of a built-in metric, each with the values of `labels`.
    pub(super) fn series<const N: usize>(
        &self,
        name: &str,
        labels: [&str; N],
    ) -> impl Iterator<Item = ([&str; N], &Value)> {
        self.builtin(name).into_iter().flat_map(move |found| {
            let places = labels.map(|label| found.metric.labels.iter().position(|own| own == label));
            found.series.iter().map(move |SeriesSnapshot { labels: values, value, .. }| {
                (places.map(|place| place.and_then(|place| values.get(place)).map_or("", |own| own)), value)
            })
        })
    }

    /// The same for a counter or a gauge, all of which are whole.
    pub(super) fn numbers<const N: usize>(
        &self,
        name: &str,
        labels: [&str; N],
    ) -> impl Iterator<Item = ([&str; N], u64)> {
        self.series(name, labels).filter_map(|(labels, value)| match *value {
            Value::Counter(number) | Value::Gauge(number) => Some((labels, number as u64)),
            _ => None,
        })
    }

    pub(super) fn total(&self, name: &str) -> u64 {
        self.numbers(name, []).fold(0, |total, (_, number)| total.saturating_add(number))
    }
}

impl Reader {
    /// Unless it `may_be_recent`, the survey shows every write that finished before this call.
    pub(super) async fn survey(&self, may_be_recent: bool) -> Result<Arc<Survey>, Reply> {
        let (surveys, has_traffic) = (self.surveys.clone(), self.conf.metrics.builtin);
        let survey = self.desk.run(move |metrics| {
            if !may_be_recent {
                surveys.forget();
            }
            surveys.get(|| Survey::take(metrics, has_traffic)).ok()
        });
        survey.await.flatten().ok_or_else(unavailable)
    }
}
