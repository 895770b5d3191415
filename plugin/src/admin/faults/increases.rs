//! Tracks how much the built-in counters have risen lately.
//!
//! A counter of errors never falls, so its value cannot say whether the trouble is over. Its recent increase can.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::time::{Duration, Instant};

use shmeter::{Kind, Value};

use crate::admin::snapshot::ZoneSnapshot;
use crate::builtin;

/// An increase counts as recent for this long.
pub(super) const RECENT: Duration = Duration::from_secs(30);
/// Increases that are this close together are kept as one, however often clients ask for the status.
const RESOLUTION: Duration = Duration::from_secs(1);

/// The recent increases of the built-in counters, as seen in successive snapshots of the zone.
#[derive(Default)]
pub(in crate::admin) struct RecentIncreases {
    /// The counters, by their names without the prefix.
    counters: HashMap<String, TrackedCounter>,
    /// When the latest snapshot was taken.
    observed_at: Option<Instant>,
}

#[derive(Default)]
struct TrackedCounter {
    label_names: Vec<String>,
    series: HashMap<Vec<String>, TrackedSeries>,
}

#[derive(Default)]
struct TrackedSeries {
    value: u64,
    /// Each recent increase with its time, oldest first.
    increases: VecDeque<(Instant, u64)>,
}

impl RecentIncreases {
    /// Takes in a snapshot. The first one only gives the values from which increases are measured.
    pub(in crate::admin) fn observe(&mut self, snapshot: &ZoneSnapshot) {
        let now = snapshot.taken_at;
        if self.observed_at.is_some_and(|observed_at| observed_at >= now) {
            return;
        }
        let is_first = self.observed_at.replace(now).is_none();

        // Whatever the snapshot lacks stays behind in `earlier_counters`, and is forgotten.
        let mut earlier_counters = std::mem::take(&mut self.counters);
        for (name, label_names, values) in counters_to_track(snapshot) {
            let mut earlier = earlier_counters.remove(name).unwrap_or_default();
            let mut counter = TrackedCounter { label_names: label_names.to_vec(), series: HashMap::new() };
            for (labels, value) in values {
                let mut series = earlier.series.remove(labels).unwrap_or_default();
                if is_first {
                    series.value = value;
                }
                series.update(value, now);
                counter.series.insert(labels.to_vec(), series);
            }
            self.counters.insert(name.to_owned(), counter);
        }
    }

    /// Returns the increases of the counter `name`, added up by the values of `label_names`.
    pub(super) fn of<const N: usize>(&self, name: &str, label_names: [&str; N]) -> Vec<([&str; N], u64)> {
        let Some(counter) = self.counters.get(name) else { return Vec::new() };
        let indexes = label_names.map(|wanted| counter.label_names.iter().position(|name| name == wanted));
        let mut totals: BTreeMap<[&str; N], u64> = BTreeMap::new();
        for (labels, series) in &counter.series {
            let values =
                indexes.map(|index| index.and_then(|index| labels.get(index)).map_or("", String::as_str));
            for &(_, increase) in &series.increases {
                let total = totals.entry(values).or_default();
                *total = total.saturating_add(increase);
            }
        }
        totals.into_iter().collect()
    }
}

impl TrackedSeries {
    fn update(&mut self, value: u64, now: Instant) {
        let increase = value.saturating_sub(self.value);
        self.value = value;
        self.increases.retain(|&(time, _)| now.saturating_duration_since(time) < RECENT);
        if increase == 0 {
            return;
        }
        match self.increases.back_mut() {
            Some((time, latest)) if now.saturating_duration_since(*time) < RESOLUTION => {
                *latest = latest.saturating_add(increase);
            }
            _ => self.increases.push_back((now, increase)),
        }
    }
}

/// A counter's name, its label names, and the label values and the value of each of its series.
type CounterValues<'a> = (&'a str, &'a [String], Vec<(&'a [String], u64)>);

/// Lists the built-in counters. One that has series for each route or server can be large, and is tracked
/// only as a total.
fn counters_to_track(snapshot: &ZoneSnapshot) -> Vec<CounterValues<'_>> {
    let no_labels: &[String] = &[];
    let mut counters = Vec::new();
    for (name, metric) in snapshot.builtin_metrics() {
        if metric.metric.kind != Kind::Counter {
            continue;
        }
        let label_names = metric.metric.labels.as_slice();
        let has_many_series = label_names.iter().any(|label| label == "route");
        if has_many_series || name == builtin::UPSTREAM_REQUESTS.name {
            counters.push((name, no_labels, vec![(no_labels, snapshot.total(name))]));
            continue;
        }
        let mut values = Vec::new();
        for series in &metric.series {
            if let Value::Counter(value) = series.value {
                values.push((series.labels.as_slice(), value as u64));
            }
        }
        counters.push((name, label_names, values));
    }
    counters
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::admin::snapshot::TestZone;

    #[test]
    fn an_increase_counts_for_30_seconds_and_what_came_before_the_first_snapshot_does_not() {
        let zone = TestZone::new();
        let faults = zone.metrics.counter(builtin::WORKER_FAULTS.spec(&zone.metrics)).unwrap();
        let start = Instant::now();
        let mut recent = RecentIncreases::default();
        let mut increases_at = |seconds| {
            let mut snapshot = zone.snapshot();
            snapshot.taken_at = start + Duration::from_secs(seconds);
            recent.observe(&snapshot);
            format!("{:?}", recent.of(builtin::WORKER_FAULTS.name, ["fault"]))
        };

        faults.inc_by(["writer", "panic"], 100);
        assert_eq!(increases_at(0), "[]");
        faults.inc_by(["writer", "panic"], 2);
        assert_eq!(increases_at(1), r#"[(["panic"], 2)]"#);
        faults.inc(["reader", "panic"]);
        assert_eq!(increases_at(20), r#"[(["panic"], 3)]"#);
        assert_eq!(increases_at(31), r#"[(["panic"], 1)]"#);
        assert_eq!(increases_at(50), "[]");
    }
}
