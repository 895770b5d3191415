//! The `value` directive, which says what amount a request writes to a metric, a flow or a stock.
//!
//! A *template* is an argument that may hold variables, such as `$host$uri`. A `Scope` is the view of one
//! request from which variables are read.

use crate::syntax::{Directive, Result, Word, values};
use crate::vars::{Scope, Stage, Template, VariableRegistry};

/// The built-in variables that are lengths of time, in seconds with six decimals.
const TIME_VARIABLES: [&str; 6] = [
    "request_time",
    "proxy_time",
    "upstream_connect_time",
    "upstream_header_time",
    "upstream_response_time",
    "llm_first_token_time",
];
const MICROSECONDS_PER_SECOND: f64 = 1e6;

/// A compiled `value TEMPLATE [scale=N] [round=up|down|nearest]`.
#[derive(Clone)]
pub(crate) struct ValueRule {
    template: Template,
    scale: f64,
    rounding: Option<Rounding>,
}

/// How a scaled value becomes a whole number.
#[derive(Clone, Copy)]
enum Rounding {
    Up,
    Down,
    /// A half is rounded away from zero.
    Nearest,
}

impl Rounding {
    fn parse(word: &Word) -> Result<Rounding> {
        match word.text() {
            "up" => Ok(Rounding::Up),
            "down" => Ok(Rounding::Down),
            "nearest" => Ok(Rounding::Nearest),
            _ => Err(word.expected("\"up\", \"down\" or \"nearest\"")),
        }
    }

    fn apply(self, amount: f64) -> f64 {
        match self {
            Rounding::Up => amount.ceil(),
            Rounding::Down => amount.floor(),
            Rounding::Nearest => amount.round(),
        }
    }
}

/// A `value` that has no variables, so that it can be checked when the conf is loaded.
pub(super) struct ConstantValue<'a> {
    /// The argument, for errors to point at.
    pub(super) word: &'a Word,
    /// The amount, after scaling and rounding.
    pub(super) amount: f64,
}

impl ValueRule {
    /// Reads a `value` directive. If the value is a constant, this also returns the constant.
    pub(super) fn read<'a>(
        directive: &'a Directive,
        variables: &mut VariableRegistry<'_>,
    ) -> Result<(ValueRule, Option<ConstantValue<'a>>)> {
        // The directive takes at most three arguments: the template and two options.
        let (word, options) = directive.first_arg_and_rest(3)?;
        let mut scale = None;
        let mut rounding = None;
        for option in options {
            match (option.parameter("scale"), option.parameter("round")) {
                (Some(number), _) if scale.is_none() => scale = Some(values::number(&number)?),
                (_, Some(direction)) if rounding.is_none() => rounding = Some(Rounding::parse(&direction)?),
                (None, None) => return Err(option.expected("scale=N or round=up|down|nearest")),
                _ => return Err(option.error(format!("{option} repeats an option"))),
            }
        }
        let template = variables.compile(word, Stage::End)?;
        let rule = ValueRule { template, scale: scale.unwrap_or(1.0), rounding };

        // An empty value is allowed, and writes nothing.
        if !rule.template.is_literal() || word.text().is_empty() {
            return Ok((rule, None));
        }
        let amount = rule.scale_to_whole(values::number(word)?);
        Ok((rule, Some(ConstantValue { word, amount })))
    }

    /// Returns whether most of the amounts will have a fraction. `word` is the template as the conf has it.
    pub(super) fn gives_fractions(&self, word: &Word) -> bool {
        if self.rounding.is_some() || self.template.is_literal() {
            return false;
        }
        let variable = word.text().trim_matches(['$', '{', '}']);
        let steps_per_unit = if TIME_VARIABLES.contains(&variable) { MICROSECONDS_PER_SECOND } else { 1.0 };
        (self.scale / steps_per_unit).fract() != 0.0
    }

    /// Returns whether this is a plain `value 1`.
    pub(super) fn is_one(&self) -> bool {
        self.template.literal() == Some("1") && self.scale == 1.0
    }

    /// Returns the scaled value for a request. The result is `None` if the text is empty, and NaN if the text
    /// is not a number.
    pub(crate) fn evaluate(&self, scope: &Scope<'_>) -> Option<f64> {
        let value = self.template.number(scope)?;
        Some(if self.rounding.is_some() { self.scale_to_whole(value) } else { value * self.scale })
    }

    /// Like [`ValueRule::evaluate`], but for flows and stocks, which are counted in whole numbers. It removes
    /// the rounding error that scaling may cause.
    pub(crate) fn evaluate_whole(&self, scope: &Scope<'_>) -> Option<f64> {
        Some(self.scale_to_whole(self.template.number(scope)?))
    }

    /// Scales `value`. A product that misses a whole number only by floating-point error becomes that number,
    /// so that 0.000123 times a million is 123. A real fraction stays a fraction, unless the rule rounds.
    fn scale_to_whole(&self, value: f64) -> f64 {
        let product = value * self.scale;
        // There are three roundings: in parsing the value, in parsing the scale, and in multiplying. Each has
        // a relative error below one epsilon, so four epsilons cover them all.
        let tolerance = 4.0 * f64::EPSILON * product.abs();
        // With a scale of 1 nothing was multiplied, so any fraction was in the value itself.
        let is_rounding_error = self.scale != 1.0 && (product - product.round()).abs() <= tolerance;
        match self.rounding {
            _ if is_rounding_error => product.round(),
            Some(rounding) => rounding.apply(product),
            None => product,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounding_moves_a_real_fraction_but_not_a_floating_point_error() {
        let in_hundredths = |rounding, value| {
            ValueRule { template: Template::default(), scale: 100.0, rounding }.scale_to_whole(value)
        };
        // In floating point, 0.07 times 100 is just over 7, and 0.29 times 100 is just under 29.
        let values = [0.0, 0.001, 0.07, 0.125, 0.29];
        let rounded = |rounding| values.map(|value| in_hundredths(Some(rounding), value));
        assert_eq!(rounded(Rounding::Up), [0.0, 1.0, 7.0, 13.0, 29.0]);
        assert_eq!(rounded(Rounding::Down), [0.0, 0.0, 7.0, 12.0, 29.0]);
        assert_eq!(rounded(Rounding::Nearest), [0.0, 0.0, 7.0, 13.0, 29.0]);
        assert_eq!(in_hundredths(None, 0.125), 12.5);
        assert!(in_hundredths(Some(Rounding::Up), f64::NAN).is_nan());
    }
}
