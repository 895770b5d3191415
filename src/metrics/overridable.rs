//! Built-in metrics that give up their name to a user's metric.
//!
//! A user may already have a metric with the name that a later release of shmeter chooses for a new built-in
//! metric. That user's conf or program must keep working, so the user's metric wins and the built-in one is
//! left out, with a warning. The two may be declared in either order.
//!
//! The built-in metrics of the first release are not overridable: their names have always been refused.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::counter::Counter;
use super::declarations::warn_of_override;
use super::family::Family;
use super::gauge::Gauge;
use super::histogram::Histogram;
use super::registry::Metrics;
use super::spec::Spec;
use crate::error::Error;
use crate::format::kind::Kind;

/// A built-in metric that may be written only while no user's metric has its name.
///
/// This type is for shmeter's own crates, and is not part of the public API.
#[derive(Clone, Debug)]
pub struct Overridable<M> {
    /// `None` if a user's metric already had the name.
    metric: Option<M>,
    /// Set when a user's metric is declared later with the name.
    is_overridden: Arc<AtomicBool>,
}

impl<M> Overridable<M> {
    /// Returns the metric, unless a user's metric has taken its name.
    pub fn get(&self) -> Option<&M> {
        if self.is_overridden.load(Relaxed) {
            return None;
        }
        self.metric.as_ref()
    }
}

/// These methods are for shmeter's own crates, and are not part of the public API.
#[doc(hidden)]
impl Metrics {
    /// Declares a built-in counter whose name a user's metric may take.
    pub fn overridable_counter(&self, spec: Spec) -> Result<Overridable<Counter>, Error> {
        self.declare_overridable(Kind::Counter, &spec, Counter::new)
    }

    /// Declares a built-in gauge whose name a user's metric may take.
    pub fn overridable_gauge(&self, spec: Spec) -> Result<Overridable<Gauge>, Error> {
        self.declare_overridable(Kind::Gauge, &spec, Gauge::new)
    }

    /// Declares a built-in histogram whose name a user's metric may take.
    pub fn overridable_histogram(&self, spec: Spec) -> Result<Overridable<Histogram>, Error> {
        self.declare_overridable(Kind::Histogram, &spec, |family| Histogram::new(family, &spec))
    }
}

impl Metrics {
    fn declare_overridable<M>(
        &self,
        kind: Kind,
        spec: &Spec,
        wrap: impl FnOnce(Family) -> M,
    ) -> Result<Overridable<M>, Error> {
        // The user's metric may have been declared by another process, which only the zone can tell.
        let in_zone = self.list()?.into_iter().find(|metric| metric.name == spec.name);
        let is_taken_in_zone =
            in_zone.is_some_and(|metric| metric.kind != kind || metric.labels != spec.labels);

        let mut declarations = self.declarations.lock();
        let is_declared_as_built_in = declarations.overridable.contains_key(&spec.name);
        // A histogram also needs the names of its samples, such as the one that ends in `_count`.
        let is_any_name_used = spec
            .shape(kind)
            .is_ok_and(|shape| shape.names().any(|name| declarations.schema.uses_name(&name)));
        let is_taken_here = is_any_name_used && !is_declared_as_built_in;
        if is_taken_in_zone || is_taken_here {
            warn_of_override(&spec.name);
            return Ok(Overridable { metric: None, is_overridden: Arc::default() });
        }

        let error_table = self.errors.family.series.clone();
        let (family, is_overridden) = declarations.declare_overridable(kind, spec, error_table)?;
        Ok(Overridable { metric: Some(wrap(family)), is_overridden })
    }
}
