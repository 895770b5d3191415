//! A snapshot of the zone (the shared-memory file that holds the metrics), taken in one walk.
//!
//! Both `/api/v1/status` and `/api/v1/overview` are built from a snapshot, so a client that polls the two
//! can share one walk between them. A snapshot has the number of series of every metric. It has the series
//! themselves only for the built-in metrics, because a conf's own metrics can be of any size.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use shmeter::shm::{ChainIndex, Usage};
use shmeter::{MetricSnapshot, Metrics, Schema, SeriesSnapshot, Value};

use super::time::now_unix_millis;
use crate::builtin::{self, BuiltinMetric};
use crate::config::MetricsConf;

/// The longest time for which a snapshot is cached. It is under a second, so that a client that polls once
/// a second gets new numbers each time.
pub(super) const MAX_TTL: Duration = Duration::from_millis(900);

/// The name, without the prefix, of the counter of writes that were dropped or went to an overflow series.
/// The `shmeter` library declares this counter itself, so [`builtin`] does not list it.
///
/// An overflow series collects the writes for which a metric could not create a new series.
pub(super) const METRIC_ERRORS: &str = "metric_errors_total";
/// The library's counter of the corrections that the usage ledger's self-check has made.
pub(super) const USAGE_DRIFT: &str = "usage_drift_corrections_total";
/// The library's counter of the times that the self-check could not run.
pub(super) const RECONCILE_MISSED: &str = "usage_reconcile_missed_total";

/// The state of the zone at one time.
///
/// The methods take the name of a built-in metric without its prefix (`shmeter_` by default), and treat a
/// metric that does not exist as having no series.
pub(super) struct ZoneSnapshot {
    /// When the walk started, in Unix milliseconds.
    pub(super) time_ms: u64,
    /// When the walk started, on a clock that is never set.
    pub(super) taken_at: Instant,
    /// How long the walk took.
    pub(super) walk_time: Duration,
    /// Every metric in the zone.
    pub(super) metrics: Vec<MetricSnapshot>,
    /// The path of the zone's file.
    pub(super) path: String,
    /// The zone's size, and how much of it is in use.
    pub(super) space: Usage,
    /// The declarations of the built-in metrics that are about shmeter itself, and so exist even with
    /// `builtin off`.
    pub(super) bookkeeping_metrics: Schema,
    /// What the names of the built-in metrics start with.
    prefix: String,
}

impl ZoneSnapshot {
    /// Walks the zone.
    pub(super) fn take(metrics: &Metrics, conf: &MetricsConf) -> Result<ZoneSnapshot, shmeter::Error> {
        ZoneSnapshot::from_survey(metrics, conf, |names| metrics.survey(names))
    }

    /// Takes one of a sequence of snapshots that share `index`. This walks the whole zone only if the built-in
    /// metrics have new series. The other metrics' numbers of series include those that await reclaim.
    pub(super) fn take_with_index(
        metrics: &Metrics,
        conf: &MetricsConf,
        index: &mut ChainIndex,
    ) -> Result<ZoneSnapshot, shmeter::Error> {
        ZoneSnapshot::from_survey(metrics, conf, |names| metrics.survey_with_index(names, index))
    }

    /// `survey` counts the series of every metric, and copies the series of the metrics whose names it is given.
    fn from_survey(
        metrics: &Metrics,
        conf: &MetricsConf,
        survey: impl FnOnce(&[&str]) -> Result<Vec<MetricSnapshot>, shmeter::Error>,
    ) -> Result<ZoneSnapshot, shmeter::Error> {
        let time_ms = now_unix_millis();
        let taken_at = Instant::now();
        let prefix = metrics.prefix();
        let path = metrics.zone().path().to_string_lossy().into_owned();
        let space = metrics.zone().usage();

        // A conf's own metric can have too many series to copy. It may have the name of an overridable
        // built-in metric, or with `builtin off` that of a traffic metric, so those names are left out.
        let is_still_built_in = |metric: &&BuiltinMetric| !conf.declares(&format!("{prefix}{}", metric.name));
        let builtin_names: Vec<String> = builtin::reserved(conf.builtin)
            .chain(builtin::overridable(conf.builtin).filter(is_still_built_in))
            .map(|metric| metric.name)
            .chain([METRIC_ERRORS, USAGE_DRIFT, RECONCILE_MISSED])
            .map(|name| format!("{prefix}{name}"))
            .collect();
        let builtin_names: Vec<&str> = builtin_names.iter().map(String::as_str).collect();
        let metric_snapshots = survey(&builtin_names)?;

        let include_traffic_metrics = false;
        let mut bookkeeping_metrics = builtin::schema(prefix, include_traffic_metrics)?;
        for metric in builtin::overridable(include_traffic_metrics).filter(is_still_built_in) {
            metric.add_to_schema(&mut bookkeeping_metrics, prefix)?;
        }
        Ok(ZoneSnapshot {
            time_ms,
            taken_at,
            walk_time: taken_at.elapsed(),
            metrics: metric_snapshots,
            path,
            space,
            bookkeeping_metrics,
            prefix: prefix.to_owned(),
        })
    }

    /// Lists the built-in metrics that have series, each with its name.
    pub(super) fn builtin_metrics(&self) -> impl Iterator<Item = (&str, &MetricSnapshot)> {
        // Only the built-in metrics' series have been copied.
        let with_series = self.metrics.iter().filter(|snapshot| !snapshot.series.is_empty());
        with_series.filter_map(|snapshot| Some((snapshot.metric.name.strip_prefix(&self.prefix)?, snapshot)))
    }

    /// Finds the built-in metric called `name`.
    pub(super) fn builtin_metric(&self, name: &str) -> Option<&MetricSnapshot> {
        self.metrics.iter().find(|snapshot| snapshot.metric.name.strip_prefix(&self.prefix) == Some(name))
    }

    /// Lists the series of a built-in metric. Each item has the series' values for `label_names`, in that
    /// order, and the series' value.
    pub(super) fn series<const N: usize>(
        &self,
        name: &str,
        label_names: [&str; N],
    ) -> Vec<([&str; N], &Value)> {
        let Some(snapshot) = self.builtin_metric(name) else {
            return Vec::new();
        };
        let declared_labels = &snapshot.metric.labels;
        let label_indexes =
            label_names.map(|wanted| declared_labels.iter().position(|label| label == wanted));

        let mut listed = Vec::with_capacity(snapshot.series.len());
        for series in &snapshot.series {
            let label_values = label_indexes.map(|index| label_value(series, index));
            listed.push((label_values, &series.value));
        }
        listed
    }

    /// Like [`ZoneSnapshot::series`], for a built-in counter or gauge. Those only hold whole numbers, so
    /// the values are given as integers.
    pub(super) fn counts<const N: usize>(&self, name: &str, label_names: [&str; N]) -> Vec<([&str; N], u64)> {
        let mut counts = Vec::new();
        for (label_values, value) in self.series(name, label_names) {
            if let Value::Counter(number) | Value::Gauge(number) = *value {
                counts.push((label_values, number as u64));
            }
        }
        counts
    }

    /// Adds up all the series of a built-in counter or gauge.
    pub(super) fn total(&self, name: &str) -> u64 {
        self.counts(name, []).into_iter().map(|(_, count)| count).fold(0, u64::saturating_add)
    }

    /// Reads the gauge that the master process sets after a reload of the conf: 0 for failure, 1 for success.
    /// A user's own Pingora server that embeds shmeter has no master, and so no such gauge. A missing gauge
    /// counts as success.
    pub(super) fn last_reload_successful(&self) -> bool {
        // The gauge has no labels, so this list has one series at most.
        let series = self.counts(builtin::RELOAD_SUCCESSFUL.name, []);
        series.iter().all(|&(_, value)| value != 0)
    }

    /// Returns the upstream and the address of each server that the conf marks `down`.
    pub(super) fn disabled_servers(&self) -> HashSet<[&str; 2]> {
        let series = self.counts(builtin::UPSTREAM_DISABLED.name, ["upstream", "server"]);
        series.into_iter().map(|(labels, _)| labels).collect()
    }
}

/// Returns the value of the label at `index`. As in Prometheus, a missing label reads as empty.
fn label_value(series: &SeriesSnapshot, index: Option<usize>) -> &str {
    let value = index.and_then(|index| series.labels.get(index));
    value.map_or("", String::as_str)
}

/// An empty zone with a default conf, for the tests of code that reads snapshots.
#[cfg(test)]
pub(super) struct TestZone {
    pub(super) metrics: Metrics,
    conf: crate::config::Conf,
    _folder: tempfile::TempDir,
}

#[cfg(test)]
impl TestZone {
    pub(super) fn new() -> TestZone {
        let folder = tempfile::tempdir().unwrap();
        let conf_path = folder.path().join("test.conf");
        std::fs::write(&conf_path, "metrics { }").unwrap();
        TestZone {
            metrics: Metrics::open(folder.path().join("zone"), 1 << 20).unwrap(),
            conf: crate::config::Conf::load(conf_path).unwrap(),
            _folder: folder,
        }
    }

    pub(super) fn snapshot(&self) -> ZoneSnapshot {
        ZoneSnapshot::take(&self.metrics, &self.conf.metrics).unwrap()
    }
}
