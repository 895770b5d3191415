//! The built-in gauges about the zone. They are not stored anywhere: each scrape computes them after it
//! has walked the zone, and so counted every metric's series.

use shmeter_shm::Usage;

use super::buffer::FamilyBuffer;
use super::model::{Family, Label, Metric, MetricType, Scalar};
use crate::metrics::self_metrics::{SERIES, SelfMetric, ZONE_SIZE, ZONE_STALLED, ZONE_USED};

/// Returns the gauges, whose names start with `prefix`. `buffers` has one buffer for each metric in the zone,
/// which knows the metric's number of series. `usage` describes the zone's space, and is unrelated to
/// tenants' usage.
pub(super) fn zone_gauges(prefix: &str, buffers: &[FamilyBuffer], usage: Usage) -> [Family; 4] {
    let family = |gauge: SelfMetric, samples: Vec<Metric>| {
        Family::new(gauge.name(prefix), gauge.help, MetricType::Gauge, samples)
    };
    let series_counts =
        buffers.iter().map(|buffer| sample(vec![Label::new("metric", buffer.name())], buffer.series_count()));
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
