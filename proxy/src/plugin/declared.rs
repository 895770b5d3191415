//! The metrics that a conf declares.

use shmeter::{Counter, Error, Events, Flight, Gauge, Histogram, InFlight, Kind, Metrics, Summary};
use smallvec::SmallVec;

use crate::conf::metrics::{self as conf, same_names};
use crate::vars::{Condition, Scope, Template, Text};

#[derive(Default)]
pub(super) struct Declared {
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
    labels: Vec<Template>,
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
            let feeds = one.feeds.iter().map(|feed| Feed {
                when: feed.when.clone(),
                labels: labels
                    .iter()
                    .map(|name| feed.labels.get(name).cloned().unwrap_or_default())
                    .collect(),
                value: feed.value.clone(),
                exemplar: feed.exemplar.clone(),
            });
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

    pub(super) fn start(&self, scope: &Scope<'_>) -> impl Iterator<Item = Flight> {
        let matching = self.at_start.iter().filter(|(_, feed)| feed.applies(scope));
        matching.map(|(gauge, feed)| feed.with_labels(scope, |labels| gauge.enter(labels)))
    }

    pub(super) fn end(&self, scope: &Scope<'_>) {
        for (metric, feed) in self.at_end.iter().filter(|(_, feed)| feed.applies(scope)) {
            let value =
                feed.value.as_ref().map_or(Some(1.0), |(value, scale)| Some(value.number(scope)? * scale));
            let Some(value) = value else { continue };
            feed.with_labels(scope, |labels| match (metric, &feed.exemplar) {
                (Metric::Counter(counter), Some(exemplar)) => {
                    counter.add_with_exemplar(labels, value, exemplar.render(scope))
                }
                (Metric::Histogram(histogram), Some(exemplar)) => {
                    histogram.observe_with_exemplar(labels, value, exemplar.render(scope))
                }
                (Metric::Counter(counter), _) => counter.add(labels, value),
                (Metric::Gauge(gauge), _) => gauge.set(labels, value),
                (Metric::Histogram(histogram), _) => histogram.observe(labels, value),
                (Metric::Summary(summary), _) => summary.observe(labels, value),
                (Metric::Events(events), _) => events.record(labels),
            });
        }
    }
}

impl Feed {
    fn applies(&self, scope: &Scope<'_>) -> bool {
        self.when.iter().all(|condition| condition.holds(scope))
    }

    fn with_labels<R>(&self, scope: &Scope<'_>, then: impl FnOnce(&[&[u8]]) -> R) -> R {
        let (mut text, mut lengths) = (Text::new(), SmallVec::<[usize; 32]>::new());
        for label in &self.labels {
            let start = text.len();
            label.append(scope, &mut text);
            lengths.push(text.len() - start);
        }
        let mut rest = &text[..];
        let values: SmallVec<[&[u8]; 32]> =
            lengths.iter().filter_map(|&length| rest.split_off(..length)).collect();
        then(&values)
    }
}
