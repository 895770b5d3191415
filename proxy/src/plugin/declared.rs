//! The metrics that a conf declares.

use shmeter::{Counter, Error, Events, Gauge, Histogram, InFlight, InFlightGuard, Kind, Metrics, Summary};
use smallvec::SmallVec;

use crate::conf::metrics::{self as conf, same_names};
use crate::vars::{Condition, Rendered, Scope, Template, TemplateId, Templates};

#[derive(Default)]
pub(super) struct Declared {
    /// Those of the labels.
    templates: Templates,
    at_start: Vec<(InFlight, Feed)>,
    at_end: Vec<(Metric, Feed)>,
}

#[derive(Clone)]
enum Metric {
    Counter(Counter),
    Gauge(Gauge),
    Histogram(Histogram),
    Summary(Summary),
    Events(Events),
}

struct Feed {
    when: Vec<Condition>,
    /// In the metric's order.
    labels: Vec<TemplateId>,
    value: Option<(Template, f64)>,
    exemplar: Option<Template>,
}

impl Declared {
    pub(super) fn new(metrics: &Metrics, all: &[conf::Declared]) -> Result<Declared, Error> {
        let (stored, mut declared) = (metrics.list()?, Declared::default());
        for one in all {
            // The zone's order of the same labels wins, so that reordering lines keeps the values.
            let stored =
                stored.binary_search_by(|info| info.name.cmp(&one.name)).map(|index| &stored[index].labels);
            let labels = stored.ok().filter(|stored| same_names(stored, &one.labels)).unwrap_or(&one.labels);
            let feed = |feed: &conf::Feed| Feed {
                when: feed.when.clone(),
                labels: (labels.iter())
                    .map(|name| declared.templates.intern(feed.labels.get(name).cloned().unwrap_or_default()))
                    .collect(),
                value: feed.value.clone(),
                exemplar: feed.exemplar.clone(),
            };
            let feeds: Vec<Feed> = one.feeds.iter().map(feed).collect();
            let spec = one.spec().labels(labels);
            let metric = match one.kind {
                Kind::Counter => Metric::Counter(metrics.counter(spec)?),
                Kind::Gauge => Metric::Gauge(metrics.gauge(spec)?),
                Kind::Histogram => Metric::Histogram(metrics.histogram(spec)?),
                Kind::Summary => Metric::Summary(metrics.summary(spec)?),
                Kind::Event => Metric::Events(metrics.events(spec)?),
                _ => {
                    declared.at_start.extend(std::iter::repeat(metrics.in_flight(spec)?).zip(feeds));
                    continue;
                }
            };
            declared.at_end.extend(std::iter::repeat(metric).zip(feeds));
        }
        Ok(declared)
    }

    pub(super) fn has_in_flight(&self) -> bool {
        !self.at_start.is_empty()
    }

    pub(super) fn start(&self, scope: &Scope<'_>, flights: &mut impl Extend<InFlightGuard>) {
        let mut rendered = Rendered::new(&self.templates);
        for (gauge, feed) in self.at_start.iter().filter(|(_, feed)| feed.applies(scope)) {
            rendered.add(&feed.labels, scope);
            flights.extend([rendered.lend(&feed.labels, |labels| gauge.enter(labels))]);
        }
    }

    /// Between requests the series leave the caches, so all are asked for before the first is written.
    pub(super) fn end(&self, scope: &Scope<'_>) {
        let mut rendered = Rendered::new(&self.templates);
        let mut writes = SmallVec::<[(&Metric, &Feed, f64); 32]>::new();
        for (metric, feed) in self.at_end.iter().filter(|(_, feed)| feed.applies(scope)) {
            let value =
                feed.value.as_ref().map_or(Some(1.0), |(value, scale)| Some(value.number(scope)? * scale));
            if let Some(value) = value {
                rendered.add(&feed.labels, scope);
                writes.push((metric, feed, value));
            }
        }
        for &(metric, feed, _) in &writes {
            rendered.lend(&feed.labels, |labels| metric.prefetch(labels));
        }
        for &(metric, feed, value) in &writes {
            rendered.lend(&feed.labels, |labels| match &feed.exemplar {
                None => metric.write(labels, value),
                Some(exemplar) => metric.write_with_exemplar(labels, value, &exemplar.render(scope)),
            });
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
            _ => self.write(labels, value),
        }
    }
}

impl Feed {
    fn applies(&self, scope: &Scope<'_>) -> bool {
        self.when.iter().all(|condition| condition.holds(scope))
    }
}
