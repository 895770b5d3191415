//! The built-in gauges about the zone. They are not stored anywhere: each scrape computes them after it
//! has walked the zone, and so counted every metric's series.

use shmeter_shm::Usage;

use super::model::{Family, Label, Metric, MetricType, Scalar};
use crate::metrics::self_metrics::{SERIES, SelfMetric, ZONE_SIZE, ZONE_STALLED, ZONE_USED};

/// Returns the gauges, whose names start with `prefix`. `series_counts` has the name of each metric in the
/// zone, and its number of series. `usage` describes the zone's space, and is unrelated to
/// tenants' usage.
pub(super) fn zone_gauges<'a>(
    prefix: &str,
    series_counts: impl Iterator<Item = (&'a str, u64)>,
    usage: Usage,
) -> [Family; 4] {
    let family = |gauge: SelfMetric, samples: Vec<Metric>| {
        Family::new(gauge.name(prefix), gauge.help, MetricType::Gauge, samples)
    };
    let series_counts =
        series_counts.map(|(metric, count)| sample(vec![Label::new("metric", metric)], count));
    [
        family(SERIES, series_counts.collect()),
        family(ZONE_SIZE, vec![sample(Vec::new(), usage.size)]),
        // Reclaim cannot free a series while a thread may still be using it. This is the number of threads
        // that have kept reclaim waiting in that way for over a second.
        family(ZONE_STALLED, vec![sample(Vec::new(), usage.stalled)]),
        family(ZONE_USED, vec![sample(Vec::new(), usage.taken())]),
    ]
}

fn sample(labels: Vec<Label>, value: u64) -> Metric {
    Metric { labels, gauge: Some(Scalar::new(value as f64)), ..Metric::default() }
}
