//! Checks that a set of metrics can appear together in one scrape.
//!
//! Two metrics clash if a scrape would use the same name for both. That includes the names of their
//! samples, so a histogram called `latency` clashes with a gauge called `latency_count`.
//!
//! A metric's *shape* is its name, kind, labels and buckets. A metric can be declared twice only with the
//! same shape. An *essential* metric, such as a built-in one, can still create series when the rest of the
//! zone is full, from space that is reserved for that.

use rustc_hash::FxHashMap;

use super::self_metrics;
use super::spec::Spec;
use crate::error::Error;
use crate::format::kind::Kind;
use crate::format::shape::Shape;

/// The most metrics that a schema may have, not counting the [essential](Spec::essential) ones.
const MAX_METRICS: usize = 4096;

/// Checks declarations as [`Metrics`](crate::Metrics) does, but without a zone. Use it to validate a
/// configuration before applying it.
#[derive(Clone, Debug)]
pub struct Schema {
    /// For each name that a scrape would use, the metric that the name belongs to.
    owners: FxHashMap<String, NameOwner>,
    /// How many metrics count towards [`MAX_METRICS`].
    metric_count: usize,
}

/// The metric that has taken a name.
#[derive(Clone, Debug)]
struct NameOwner {
    shape: Shape,
    /// Whether the metric is [essential](Spec::essential), as all the built-in metrics are.
    is_essential: bool,
}

/// A metric that a [`Schema`] has accepted.
pub(super) struct Registration {
    pub(super) shape: Shape,
    /// `false` if the schema already had the same metric.
    pub(super) is_new: bool,
}

/// Why a metric that is valid by itself cannot join a schema. Users see the message as the `cause` of
/// an [`Error::Invalid`].
#[derive(Debug, thiserror::Error)]
enum Conflict {
    #[error("the name {name:?} belongs to a built-in metric")]
    BuiltInName { name: String },
    #[error("the name {name:?} is also one of the metric {owner:?}")]
    NameTaken { name: String, owner: String },
    #[error("it is already declared with another type, other labels or other buckets")]
    OtherShape,
    #[error("there are more than the limit of {MAX_METRICS} metrics")]
    TooManyMetrics,
}

impl Schema {
    /// Creates a schema that has only this crate's built-in metrics, whose names start with `prefix`.
    pub fn new(prefix: &str) -> Result<Schema, Error> {
        let mut schema = Schema { owners: FxHashMap::default(), metric_count: 0 };
        for metric in self_metrics::ZONE_METRICS.iter().chain(&self_metrics::FLUSH_METRICS) {
            schema.add(metric.kind, &metric.spec(prefix))?;
        }
        Ok(schema)
    }

    /// Adds a metric, or returns an error if it is invalid or clashes with another. Adding the same metric
    /// again is allowed, and changes nothing.
    pub fn add(&mut self, kind: Kind, spec: &Spec) -> Result<(), Error> {
        self.register(kind, spec)?;
        Ok(())
    }

    /// Returns whether the schema has a metric called `metric`.
    pub fn has(&self, metric: &str) -> bool {
        // The name might belong only to a sample of another metric, such as its `_sum`.
        self.owners.get(metric).is_some_and(|owner| owner.shape.name == metric)
    }

    /// Returns whether a scrape would use `name`, for a metric or for one of a metric's samples.
    pub(super) fn uses_name(&self, name: &str) -> bool {
        self.owners.contains_key(name)
    }

    /// Returns the metric for which a scrape would use `name`.
    pub(super) fn owner_of(&self, name: &str) -> Option<&str> {
        self.owners.get(name).map(|owner| owner.shape.name.as_str())
    }

    /// Removes the metric called `metric`, and so frees its names.
    pub(super) fn remove(&mut self, metric: &str) {
        let owner = self.owners.get(metric).filter(|owner| owner.shape.name == metric);
        if owner.is_some_and(|owner| !owner.is_essential) {
            self.metric_count -= 1;
        }
        self.owners.retain(|_, owner| owner.shape.name != metric);
    }

    /// Does what [`Schema::add`] does, and also returns the metric's shape and whether it is new. The caller
    /// needs those to declare the metric in a zone.
    pub(super) fn register(&mut self, kind: Kind, spec: &Spec) -> Result<Registration, Error> {
        let invalid = |cause: String| Error::Invalid { metric: spec.name.clone(), cause };
        let shape = spec.shape(kind).map_err(|error| invalid(error.to_string()))?;
        let metric = NameOwner { shape, is_essential: spec.essential };
        self.take_names(metric).map_err(|conflict| invalid(conflict.to_string()))
    }

    /// Makes `metric` the owner of all of its names, unless it already is.
    fn take_names(&mut self, metric: NameOwner) -> Result<Registration, Conflict> {
        let first_taken = metric.shape.names().find_map(|name| self.owners.get_key_value(&name));
        if let Some((name, owner)) = first_taken {
            if owner.is_essential && !metric.is_essential {
                return Err(Conflict::BuiltInName { name: name.clone() });
            }
            if owner.shape.name != metric.shape.name {
                return Err(Conflict::NameTaken { name: name.clone(), owner: owner.shape.name.clone() });
            }
            if owner.shape != metric.shape {
                return Err(Conflict::OtherShape);
            }
            return Ok(Registration { shape: metric.shape, is_new: false });
        }

        if !metric.is_essential {
            if self.metric_count == MAX_METRICS {
                return Err(Conflict::TooManyMetrics);
            }
            self.metric_count += 1;
        }
        for name in metric.shape.names() {
            self.owners.insert(name, metric.clone());
        }
        Ok(Registration { shape: metric.shape, is_new: true })
    }
}
