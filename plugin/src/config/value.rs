//! The `value` directive, which says what amount a request writes to a metric, a flow or a stock.
//!
//! A *template* is an argument that may hold variables, such as `$host$uri`. A `Scope` is the view of one
//! request from which variables are read.

use crate::syntax::{Directive, Result, Word, values};
use crate::vars::{Scope, Stage, Template, VariableRegistry};

/// A compiled `value TEMPLATE [scale=N]`.
#[derive(Clone)]
pub(crate) struct ValueRule {
    template: Template,
    scale: f64,
}

/// A `value` that has no variables, so that it can be checked when the conf is loaded.
pub(super) struct ConstantValue<'a> {
    /// The argument, for errors to point at.
    pub(super) word: &'a Word,
    /// The amount, after scaling.
    pub(super) amount: f64,
}

impl ValueRule {
    /// Reads a `value` directive. If the value is a constant, this also returns the constant.
    pub(super) fn read<'a>(
        directive: &'a Directive,
        variables: &mut VariableRegistry<'_>,
    ) -> Result<(ValueRule, Option<ConstantValue<'a>>)> {
        // The directive takes at most two arguments: the template and `scale=N`.
        let (word, options) = directive.first_arg_and_rest(2)?;
        let mut scale = 1.0;
        if let Some(option) = options.first() {
            let number = option.parameter("scale").ok_or_else(|| option.expected("scale=N"))?;
            scale = values::number(&number)?;
        }
        let rule = ValueRule { template: variables.compile(word, Stage::End)?, scale };

        // An empty value is allowed, and writes nothing.
        if !rule.template.is_literal() || word.text().is_empty() {
            return Ok((rule, None));
        }
        let amount = rule.scale_to_whole(values::number(word)?);
        Ok((rule, Some(ConstantValue { word, amount })))
    }

    /// Returns the scaled value for a request. The result is `None` if the text is empty, and NaN if the text
    /// is not a number.
    pub(crate) fn evaluate(&self, scope: &Scope<'_>) -> Option<f64> {
        Some(self.template.number(scope)? * self.scale)
    }

    /// Like [`ValueRule::evaluate`], but for flows and stocks, which are counted in whole numbers. It removes
    /// the rounding error that scaling may cause.
    pub(crate) fn evaluate_whole(&self, scope: &Scope<'_>) -> Option<f64> {
        Some(self.scale_to_whole(self.template.number(scope)?))
    }

    /// Scales `value`. A product that misses a whole number only by floating-point error becomes that number,
    /// so that 0.000123 times a million is 123. A real fraction stays a fraction.
    fn scale_to_whole(&self, value: f64) -> f64 {
        let product = value * self.scale;
        // There are three roundings: in parsing the value, in parsing the scale, and in multiplying. Each has
        // a relative error below one epsilon, so four epsilons cover them all.
        let tolerance = 4.0 * f64::EPSILON * product.abs();
        // With a scale of 1 nothing was multiplied, so any fraction was in the value itself.
        let is_rounding_error = self.scale != 1.0 && (product - product.round()).abs() <= tolerance;
        if is_rounding_error { product.round() } else { product }
    }
}
