//! Whether metrics can stand together in one scrape.

use rustc_hash::FxHashMap;

use super::self_metrics;
use crate::format::shape::Shape;
use crate::{Error, Kind, Spec};

/// Essential metrics do not count toward this.
const MAX_METRICS: usize = 4096;

/// Checks declarations as [`Metrics`](crate::Metrics) does, without a zone.
#[derive(Clone, Debug)]
pub struct Schema {
    /// The metric behind each name that a scrape would print.
    names: FxHashMap<String, Claim>,
    count: usize,
}

#[derive(Clone, Debug)]
struct Claim {
    shape: Shape,
    essential: bool,
}

impl Schema {
    /// A schema with only this crate's own metrics, whose names start with `prefix`.
    pub fn new(prefix: &str) -> Result<Schema, Error> {
        let mut schema = Schema { names: FxHashMap::default(), count: 0 };
        for metric in self_metrics::OF_THE_ZONE.iter().chain(&self_metrics::OF_THE_FLUSH) {
            schema.add(metric.kind, &metric.spec(prefix))?;
        }
        Ok(schema)
    }

    /// Adds a metric, unless it is invalid or clashes with another. It may be added again.
    pub fn add(&mut self, kind: Kind, spec: &Spec) -> Result<(), Error> {
        self.admit(kind, spec).map(drop)
    }

    /// Also gives the metric's shape, and whether it is new.
    pub(crate) fn admit(&mut self, kind: Kind, spec: &Spec) -> Result<(Shape, bool), Error> {
        let invalid = |cause: String| Error::Invalid { metric: spec.name.clone(), cause };
        let shape = spec.shape(kind).map_err(invalid)?;
        let taken = shape.names().find_map(|name| self.names.get_key_value(&name));
        if let Some((name, other)) = taken {
            return Err(invalid(if other.essential && !spec.essential {
                format!("the name {name:?} belongs to a built-in metric")
            } else if other.shape.name != shape.name {
                format!("the name {name:?} is also one of the metric {:?}", other.shape.name)
            } else if other.shape != shape {
                "it is already declared with another type, other labels or other buckets".into()
            } else {
                return Ok((shape, false));
            }));
        }
        if !spec.essential {
            if self.count == MAX_METRICS {
                return Err(invalid(format!("there are more than the limit of {MAX_METRICS} metrics")));
            }
            self.count += 1;
        }
        let claim = Claim { shape: shape.clone(), essential: spec.essential };
        self.names.extend(shape.names().map(|name| (name, claim.clone())));
        Ok((shape, true))
    }

    /// Whether it has a metric of this name.
    pub fn has(&self, metric: &str) -> bool {
        self.names.get(metric).is_some_and(|claim| claim.shape.name == metric)
    }
}
