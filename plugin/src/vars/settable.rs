//! Variables to which a directive such as `set` gives a value while a request is being handled.
//!
//! A `Scope` is the view of one request from which variables are read.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::scope::Scope;
use super::variable::{DerivedVariable, Requirements, Stage, Text, Variable};

/// The setting of a location that has `uninitialized_variable_warn off`.
#[derive(Clone)]
pub struct NoUninitializedWarning;

/// A variable that has the last value which the request has given it.
#[derive(Clone)]
pub(super) struct Settable {
    pub(super) name: Box<str>,
    /// The latest stage at which any directive sets the variable.
    pub(super) known_at: Stage,
    /// What the name means until the request sets it, if the name is also that of a map, a header or a group
    /// of a regular expression.
    pub(super) fallback: Option<Variable>,
    /// Whether the next read before any value has been set is to be logged. All uses of one variable share
    /// this flag, so a busy location logs one warning and not one for each request.
    pub(super) should_warn: Arc<AtomicBool>,
}

impl DerivedVariable for Settable {
    fn requirements(&self) -> Requirements {
        let of_fallback = match &self.fallback {
            Some(Variable::Derived(derived)) => derived.requirements(),
            _ => Requirements::default(),
        };
        Requirements { stage: of_fallback.stage.max(self.known_at), ..of_fallback }
    }

    fn append(&self, scope: &Scope<'_>, output: &mut Text) {
        if let Some(value) = scope.info.variable_in_any_case(&self.name) {
            output.extend_from_slice(value);
        } else if let Some(fallback) = &self.fallback {
            fallback.append(scope, None, output);
        } else if self.should_warn.load(Ordering::Relaxed)
            && scope.info.location_setting::<NoUninitializedWarning>().is_none()
        {
            self.should_warn.store(false, Ordering::Relaxed);
            log::warn!("a request uses the uninitialized variable \"${}\", which reads as empty", self.name);
        }
    }
}
