//! Writing each request to the metrics that the conf's `metrics` block declares.
//!
//! A *rule* is what one block of the conf writes to its metric: under which conditions, with which labels,
//! and how much. Several blocks can name the same metric, which then has several rules. A *template* is an
//! argument that may hold variables, such as `$host$uri`. A `Scope` is the view of one request from which
//! variables are read.

use shmeter::{
    Counter, Error, Events, Gauge, Histogram, InFlight, InFlightGuard, Kind, MetricInfo, Metrics, Summary,
};
use smallvec::SmallVec;

use crate::config::{MetricConf, MetricRule, ValueRule, same_label_names};
use crate::vars::{Condition, RenderCache, Scope, Template, TemplateId, TemplateSet};

/// The list of a request's pending writes stays on the stack up to this length.
const INLINE_WRITES: usize = 32;

/// The conf's own metrics, each with the rules for writing it.
#[derive(Default)]
pub(super) struct DeclaredMetrics {
    /// The templates of all of the labels. Metrics often share a template such as `$host`. The set holds each
    /// template once, so that it need not be rendered again for each metric.
    label_templates: TemplateSet,
    /// The in-flight gauges, which go up when a request starts.
    at_start: Vec<(InFlight, Rule)>,
    /// The other metrics, which are written when a request ends.
    at_end: Vec<(Metric, Rule)>,
}

/// A metric of any kind that is written when a request ends.
#[derive(Clone)]
enum Metric {
    Counter(Counter),
    Gauge(Gauge),
    Histogram(Histogram),
    Summary(Summary),
    Events(Events),
}

/// A [`MetricRule`] whose labels have been put in the order that the metric has in the zone.
struct Rule {
    conditions: Vec<Condition>,
    labels: Vec<TemplateId>,
    /// The amount to write. `None` stands for 1.
    value: Option<ValueRule>,
    exemplar: Option<Template>,
}

/// A write that a request is about to make.
struct PendingWrite<'a> {
    metric: &'a Metric,
    rule: &'a Rule,
    value: f64,
}

impl DeclaredMetrics {
    /// Declares each of `confs` in the zone.
    pub(super) fn declare(metrics: &Metrics, confs: &[MetricConf]) -> Result<DeclaredMetrics, Error> {
        let in_zone = metrics.list()?;
        let mut declared = DeclaredMetrics::default();
        for conf in confs {
            let labels = label_order(conf, &in_zone);
            let spec = conf.spec().labels(labels);
            let rules = conf.rules.iter().map(|rule| Rule::new(rule, labels, &mut declared.label_templates));
            if conf.kind == Kind::InFlight {
                let gauge = metrics.in_flight(spec)?;
                declared.at_start.extend(rules.map(|rule| (gauge.clone(), rule)));
                continue;
            }
            let metric = match conf.kind {
                Kind::Counter => Metric::Counter(metrics.counter(spec)?),
                Kind::Histogram => Metric::Histogram(metrics.histogram(spec)?),
                Kind::Summary => Metric::Summary(metrics.summary(spec)?),
                Kind::Event => Metric::Events(metrics.events(spec)?),
                // In-flight gauges were handled above, which leaves `Kind::Gauge`.
                _ => Metric::Gauge(metrics.gauge(spec)?),
            };
            declared.at_end.extend(rules.map(|rule| (metric.clone(), rule)));
        }
        Ok(declared)
    }

    pub(super) fn has_in_flight_gauges(&self) -> bool {
        !self.at_start.is_empty()
    }

    /// Raises the in-flight gauges that apply to a request, and passes each gauge's guard to `keep_guard`.
    /// Dropping a guard lowers its gauge again.
    pub(super) fn start_request(&self, scope: &Scope<'_>, mut keep_guard: impl FnMut(InFlightGuard)) {
        let mut cache = RenderCache::new(&self.label_templates);
        for (gauge, rule) in &self.at_start {
            if Condition::all_hold(&rule.conditions, scope) {
                cache.render(&rule.labels, scope);
                keep_guard(cache.with_texts(&rule.labels, |labels| gauge.enter(labels)));
            }
        }
    }

    /// Writes the metrics that apply to a request that has ended.
    pub(super) fn end_request(&self, scope: &Scope<'_>) {
        let mut cache = RenderCache::new(&self.label_templates);
        let mut writes = SmallVec::<[PendingWrite<'_>; INLINE_WRITES]>::new();
        for (metric, rule) in &self.at_end {
            if let Some(value) = rule.value_to_write(scope) {
                cache.render(&rule.labels, scope);
                writes.push(PendingWrite { metric, rule, value });
            }
        }
        // The work of proxying pushes the series out of the CPU's caches between requests. Prefetching every
        // series before writing the first makes the cache misses overlap.
        for write in &writes {
            cache.with_texts(&write.rule.labels, |labels| write.metric.prefetch(labels));
        }
        for &PendingWrite { metric, rule, value } in &writes {
            cache.with_texts(&rule.labels, |labels| match &rule.exemplar {
                Some(exemplar) => metric.write_with_exemplar(labels, value, &exemplar.render(scope)),
                None => metric.write(labels, value),
            });
        }
    }
}

/// Returns the order in which to declare a metric's labels. `in_zone` is the zone's metrics, sorted by name.
///
/// The zone treats the same labels in a new order as a new metric, with no values. So if the zone has the
/// same labels, the zone's order is used, and reordering the lines of a conf loses no values.
fn label_order<'a>(conf: &'a MetricConf, in_zone: &'a [MetricInfo]) -> &'a [String] {
    match in_zone.binary_search_by(|metric| metric.name.cmp(&conf.name)) {
        Ok(index) if same_label_names(&in_zone[index].labels, &conf.labels) => &in_zone[index].labels,
        _ => &conf.labels,
    }
}

impl Rule {
    fn new(conf: &MetricRule, label_order: &[String], templates: &mut TemplateSet) -> Rule {
        let mut labels = Vec::new();
        for name in label_order {
            let template = conf.labels.get(name).cloned().unwrap_or_default();
            labels.push(templates.insert(template));
        }
        Rule {
            conditions: conf.conditions.clone(),
            labels,
            value: conf.value.clone(),
            exemplar: conf.exemplar.clone(),
        }
    }

    /// Returns the amount to write for a request, or `None` if a condition fails or the value is empty.
    fn value_to_write(&self, scope: &Scope<'_>) -> Option<f64> {
        if !Condition::all_hold(&self.conditions, scope) {
            return None;
        }
        match &self.value {
            Some(value) => value.evaluate(scope),
            None => Some(1.0),
        }
    }
}

impl Metric {
    fn prefetch(&self, labels: &[&[u8]]) {
        match self {
            Metric::Counter(counter) => counter.prefetch(labels),
            Metric::Gauge(gauge) => gauge.prefetch(labels),
            Metric::Histogram(histogram) => histogram.prefetch(labels),
            Metric::Summary(summary) => summary.prefetch(labels),
            // Each event is stored anew and has no series to look up, so there is nothing to prefetch.
            Metric::Events(_) => {}
        }
    }

    fn write(&self, labels: &[&[u8]], value: f64) {
        match self {
            Metric::Counter(counter) => counter.add(labels, value),
            Metric::Gauge(gauge) => gauge.set(labels, value),
            Metric::Histogram(histogram) => histogram.observe(labels, value),
            Metric::Summary(summary) => summary.observe(labels, value),
            Metric::Events(events) => events.record(labels),
        }
    }

    fn write_with_exemplar(&self, labels: &[&[u8]], value: f64, exemplar: &[u8]) {
        match self {
            Metric::Counter(counter) => counter.add_with_exemplar(labels, value, exemplar),
            Metric::Histogram(histogram) => histogram.observe_with_exemplar(labels, value, exemplar),
            // The conf allows `exemplar` only on counters and histograms.
            _ => self.write(labels, value),
        }
    }
}
