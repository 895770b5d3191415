//! Working out *points*, each of which is the traffic of one stretch of time, and adding them up.
//!
//! A point comes from two snapshots of the built-in metrics. Each series is compared with itself, so that
//! removing one series does not hide what the others have gained.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use shmeter::{MetricSnapshot, SeriesSnapshot, Value};

use super::ring::Shrink;
use crate::admin::api_types::history::{FailingRoute, Point};
use crate::admin::snapshot::ZoneSnapshot;
use crate::builtin;

/// A point keeps at most this many of the latency histogram's bounds, and so has room left for routes.
const MAX_BOUNDS: usize = 32;
/// A point names at most this many routes, and fewer if their names are long.
const MAX_FAILING_ROUTES: usize = 20;

/// Returns the traffic between two snapshots, or `None` if either lacks the built-in metrics about traffic.
pub(in crate::admin) fn between(earlier: &ZoneSnapshot, later: &ZoneSnapshot) -> Option<Point> {
    earlier.builtin_metric(builtin::REQUESTS.name)?;
    later.builtin_metric(builtin::REQUESTS.name)?;
    let total_increase = |name: &str| {
        let increases = counter_increases(earlier, later, name, []);
        increases.into_iter().map(|(_, increase)| increase).fold(0, u64::saturating_add)
    };
    let mut point = Point {
        time_ms: later.time_ms,
        covered_ms: later.taken_at.saturating_duration_since(earlier.taken_at).as_millis() as u64,
        received_bytes: total_increase(builtin::REQUEST_BYTES.name),
        sent_bytes: total_increase(builtin::RESPONSE_BYTES.name),
        ..Point::default()
    };

    let requests = counter_increases(earlier, later, builtin::REQUESTS.name, ["host", "route", "status"]);
    let mut failing_routes = Vec::new();
    for ([host, route, status], count) in requests {
        add_saturating(&mut point.requests, count);
        if status.starts_with('4') {
            add_saturating(&mut point.client_errors, count);
        } else if status.starts_with('5') {
            add_saturating(&mut point.server_errors, count);
            failing_routes.push(FailingRoute {
                host: host.into(),
                route: route.into(),
                server_errors: count,
            });
        }
    }
    point.failing_routes = rank_routes(failing_routes);

    let durations = builtin::REQUEST_DURATION.name;
    if let (Some(earlier), Some(later)) = (earlier.builtin_metric(durations), later.builtin_metric(durations))
        && earlier.bounds == later.bounds
    {
        set_latency(&mut point, earlier, later);
    }
    Some(point)
}

/// Lists the series of a built-in counter that have risen, each with its values for `label_names`.
fn counter_increases<'a, const N: usize>(
    earlier: &ZoneSnapshot,
    later: &'a ZoneSnapshot,
    name: &str,
    label_names: [&str; N],
) -> Vec<([&'a str; N], u64)> {
    let (Some(earlier_metric), Some(later_metric)) =
        (earlier.builtin_metric(name), later.builtin_metric(name))
    else {
        return Vec::new();
    };
    let earlier_values = values_by_labels(earlier_metric);
    let mut increases = Vec::new();
    // `ZoneSnapshot::series` lists the series in the order in which the metric has them.
    for (series, (labels, _)) in later_metric.series.iter().zip(later.series(name, label_names)) {
        let increase = match (earlier_values.get(series.labels.as_slice()).copied(), &series.value) {
            (Some(&Value::Counter(before)), &Value::Counter(now)) if now >= before => now - before,
            // The series is new, or has been removed and has started again.
            (_, &Value::Counter(now)) => now,
            _ => 0.0,
        };
        if increase > 0.0 {
            increases.push((labels, increase as u64));
        }
    }
    increases
}

fn values_by_labels(metric: &MetricSnapshot) -> HashMap<&[String], &Value> {
    metric.series.iter().map(|series| (series.labels.as_slice(), &series.value)).collect()
}

/// Gives `point` the durations that the histogram has gained. The two snapshots have the same bounds.
fn set_latency(point: &mut Point, earlier: &MetricSnapshot, later: &MetricSnapshot) {
    let earlier_values = values_by_labels(earlier);
    let mut gains = vec![0; later.bounds.len() + 1];
    for SeriesSnapshot { labels, value, .. } in &later.series {
        let Value::Histogram { sum, counts, .. } = value else { continue };
        let (earlier_sum, earlier_counts) = match earlier_values.get(labels.as_slice()).copied() {
            Some(Value::Histogram { sum, counts: before, .. })
                if before.iter().zip(counts).all(|(before, now)| before <= now) =>
            {
                (*sum, before.as_slice())
            }
            // The series is new, or has been removed and has started again.
            _ => (0.0, [].as_slice()),
        };
        point.seconds += (sum - earlier_sum).max(0.0);
        for (index, (gain, count)) in gains.iter_mut().zip(counts).enumerate() {
            add_saturating(gain, count - earlier_counts.get(index).unwrap_or(&0));
        }
    }
    if gains.iter().all(|&gain| gain == 0) {
        return;
    }

    // Counting the stride from the end keeps the highest bound.
    let stride = later.bounds.len().div_ceil(MAX_BOUNDS).max(1);
    let mut running_total = 0;
    for (index, gain) in gains.into_iter().enumerate() {
        add_saturating(&mut running_total, gain);
        if let Some(&bound) = later.bounds.get(index)
            && (later.bounds.len() - 1 - index).is_multiple_of(stride)
        {
            point.bounds.push(bound as f32);
            point.buckets.push(running_total);
        }
    }
    point.buckets.push(running_total);
}

/// Adds `part` to `total`, whose time stays as it is.
pub(super) fn add(total: &mut Point, part: &Point) {
    add_saturating(&mut total.covered_ms, part.covered_ms);
    add_saturating(&mut total.requests, part.requests);
    add_saturating(&mut total.client_errors, part.client_errors);
    add_saturating(&mut total.server_errors, part.server_errors);
    add_saturating(&mut total.received_bytes, part.received_bytes);
    add_saturating(&mut total.sent_bytes, part.sent_bytes);
    total.seconds += part.seconds;
    add_buckets(total, part);
    total.failing_routes =
        rank_routes([total.failing_routes.as_slice(), part.failing_routes.as_slice()].concat());
}

/// Adds the latency buckets of `part` to those of `total`. If a reload has changed the bounds, only those that
/// both points have are kept, because the count below any other bound is unknown.
fn add_buckets(total: &mut Point, part: &Point) {
    let Some(&part_count) = part.buckets.last() else { return };
    let Some(&total_count) = total.buckets.last() else {
        total.bounds.clone_from(&part.bounds);
        total.buckets.clone_from(&part.buckets);
        return;
    };
    let mut bounds = Vec::new();
    let mut buckets = Vec::new();
    for (bound, count) in total.bounds.iter().zip(&total.buckets) {
        let in_part = part.bounds.iter().zip(&part.buckets).find(|(other, _)| *other == bound);
        if let Some((_, &count_in_part)) = in_part {
            bounds.push(*bound);
            buckets.push(count.saturating_add(count_in_part));
        }
    }
    buckets.push(total_count.saturating_add(part_count));
    total.bounds = bounds;
    total.buckets = buckets;
}

/// Adds up the entries that are about the same route, and returns the worst routes, the very worst first.
fn rank_routes(entries: Vec<FailingRoute>) -> Vec<FailingRoute> {
    let mut by_route: BTreeMap<(String, String), u64> = BTreeMap::new();
    for entry in entries {
        add_saturating(by_route.entry((entry.host, entry.route)).or_default(), entry.server_errors);
    }
    let mut routes = Vec::new();
    for ((host, route), server_errors) in by_route {
        routes.push(FailingRoute { host, route, server_errors });
    }
    routes.sort_by_key(|route| Reverse(route.server_errors));
    routes.truncate(MAX_FAILING_ROUTES);
    routes
}

fn add_saturating(total: &mut u64, amount: u64) {
    *total = total.saturating_add(amount);
}

impl Shrink for Point {
    fn shrink(&mut self) -> bool {
        // The worst route is worth keeping even with only the start of its name.
        if let [worst] = self.failing_routes.as_mut_slice() {
            return worst.route.pop().or_else(|| worst.host.pop()).is_some();
        }
        self.failing_routes.pop().is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::admin::snapshot::TestZone;

    #[test]
    fn removing_a_series_does_not_hide_what_the_others_gained() {
        let zone = TestZone::new();
        let requests = zone.metrics.counter(builtin::REQUESTS.spec(&zone.metrics)).unwrap();
        requests.inc_by(["h", "/a", "GET", "200"], 1000);
        requests.inc_by(["h", "/a", "GET", "503"], 10);
        requests.inc_by(["h", "/b", "GET", "404"], 50);
        let earlier = zone.snapshot();

        requests.retain(|labels| labels[3] == "503");
        requests.inc_by(["h", "/a", "GET", "503"], 3);
        requests.inc_by(["h", "/a", "POST", "500"], 1);
        requests.inc_by(["h", "/b", "GET", "404"], 2);
        let point = between(&earlier, &zone.snapshot()).unwrap();

        assert_eq!((point.requests, point.client_errors, point.server_errors), (6, 2, 4));
        let expected = FailingRoute { host: "h".into(), route: "/a".into(), server_errors: 4 };
        assert_eq!(point.failing_routes, [expected]);
    }

    #[test]
    fn a_histogram_with_many_bounds_keeps_some_and_its_counts_stay_exact() {
        let zone = TestZone::new();
        zone.metrics.counter(builtin::REQUESTS.spec(&zone.metrics)).unwrap();
        let spec = builtin::REQUEST_DURATION.spec(&zone.metrics).buckets((1..=100).map(f64::from));
        let durations = zone.metrics.histogram(spec).unwrap();
        durations.observe(["h", "/a"], 1.0);
        let earlier = zone.snapshot();

        for seconds in [3.0, 5.0, 500.0] {
            durations.observe(["h", "/a"], seconds);
        }
        let point = between(&earlier, &zone.snapshot()).unwrap();

        assert_eq!(point.seconds, 508.0);
        assert_eq!((point.bounds.len(), point.bounds[0], point.bounds[24]), (25, 4.0, 100.0));
        assert_eq!([0, 1, 24, 25].map(|index| point.buckets[index]), [1, 2, 2, 3]);
    }

    #[test]
    fn points_with_different_bounds_add_up_at_the_bounds_that_they_share() {
        let mut total = Point::default();
        add(&mut total, &Point { bounds: vec![1.0, 2.0], buckets: vec![1, 2, 3], ..Point::default() });
        add(&mut total, &Point::default());
        add(&mut total, &Point { bounds: vec![2.0, 5.0], buckets: vec![10, 20, 30], ..Point::default() });
        assert_eq!((total.bounds, total.buckets), (vec![2.0], vec![12, 33]));
    }
}
