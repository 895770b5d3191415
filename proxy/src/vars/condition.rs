//! `when`.

use std::cmp::Ordering;

use regex::bytes::Regex;

use super::{Names, Phase, Scope, Template};
use crate::conf::error::Result;
use crate::conf::tree::Directive;
use crate::conf::values;

#[derive(Clone)]
pub(crate) struct Condition {
    subject: Template,
    test: Test,
}

#[derive(Clone)]
enum Test {
    /// Neither empty nor `0`.
    IsSet,
    Equals(Template, bool),
    Matches(Regex, bool),
    Compares(Template, fn(Ordering) -> bool),
}

impl Condition {
    pub(crate) fn read(directive: &Directive, names: &mut Names<'_>, phase: Phase) -> Result<Condition> {
        let (word, rest) = directive.first_and_rest(3)?;
        let subject = names.template(word, phase)?;
        if subject.is_literal() && word.verbatim.is_empty() {
            return Err(word.is_not("a variable, such as $status"));
        }
        let [operator, operand] = rest else {
            return match rest.first() {
                Some(operator) => {
                    Err(operator.fault("write \"when VAR OP OPERAND\", with spaces between them"))
                }
                None => Ok(Condition { subject, test: Test::IsSet }),
            };
        };
        let mut compares = |holds: fn(Ordering) -> bool| {
            let template = names.template(operand, phase)?;
            if template.is_literal() {
                values::number(operand)?;
            }
            Ok(Test::Compares(template, holds))
        };
        let test = match &*operator.text {
            "<" => compares(Ordering::is_lt)?,
            "<=" => compares(Ordering::is_le)?,
            ">" => compares(Ordering::is_gt)?,
            ">=" => compares(Ordering::is_ge)?,
            sign @ ("=" | "!=") => Test::Equals(names.template(operand, phase)?, sign == "="),
            sign @ ("~" | "!~" | "~*" | "!~*") => {
                Test::Matches(values::regex(operand, sign.ends_with('*'))?, sign.starts_with('~'))
            }
            _ => return Err(operator.is_not("one of = != ~ !~ ~* !~* < <= > >=")),
        };
        Ok(Condition { subject, test })
    }

    pub(crate) fn holds(&self, scope: &Scope<'_>) -> bool {
        let number = |template: &Template| template.number(scope).filter(|number| number.is_finite());
        match &self.test {
            Test::IsSet => !matches!(&self.subject.render(scope)[..], b"" | b"0"),
            Test::Equals(operand, wanted) => (self.subject.render(scope) == operand.render(scope)) == *wanted,
            Test::Matches(pattern, wanted) => pattern.is_match(&self.subject.render(scope)) == *wanted,
            Test::Compares(operand, holds) => number(&self.subject)
                .zip(number(operand))
                .and_then(|(a, b)| a.partial_cmp(&b))
                .is_some_and(holds),
        }
    }
}
