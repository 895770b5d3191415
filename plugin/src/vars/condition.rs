//! The `when` directive, which makes a metric, a flow or a stock count only some requests.
//!
//! A *template* is an argument that may hold variables, such as `$host$uri`. A `Scope` is the view of one
//! request from which variables are read. A `Stage` is how far a request has come, which decides what
//! variables have a value.

use std::cmp::Ordering;

use super::registry::VariableRegistry;
use super::scope::Scope;
use super::template::Template;
use super::variable::Stage;
use crate::syntax::values::{self, Case};
use crate::syntax::{Block, Directive, Regex, Result, Word};

/// A compiled `when SUBJECT [OPERATOR OPERAND]`.
#[derive(Clone)]
pub(crate) struct Condition {
    subject: Template,
    test: Test,
}

#[derive(Clone)]
enum Test {
    /// The subject is neither empty nor `0`.
    IsTrue,
    Equals(Template),
    Differs(Template),
    Matches(Regex),
    DoesNotMatch(Regex),
    /// Both sides are finite numbers, and `accepts` returns true for how the subject compares to the operand.
    Compares {
        operand: Template,
        accepts: fn(Ordering) -> bool,
    },
}

impl Condition {
    /// Reads every `when` of `block`. The conditions will be tested at `stage`.
    pub(crate) fn read_all(
        block: Block<'_>,
        variables: &mut VariableRegistry<'_>,
        stage: Stage,
    ) -> Result<Vec<Condition>> {
        block.all("when").map(|directive| Condition::read(directive, variables, stage)).collect()
    }

    fn read(directive: &Directive, variables: &mut VariableRegistry<'_>, stage: Stage) -> Result<Condition> {
        // There are at most three arguments: the subject, an operator and an operand.
        let (subject_word, rest) = directive.first_arg_and_rest(3)?;
        let subject = variables.compile(subject_word, stage)?;
        // A constant subject is most likely a variable without its `$`. A constant that came from an
        // environment variable is allowed, because it is a deliberate way to turn the counting on or off.
        if subject.is_literal() && subject_word.environment_parts().is_empty() {
            return Err(subject_word.expected("a variable, such as $status"));
        }
        let test = match rest {
            [] => Test::IsTrue,
            [operator, operand] => Test::read(operator, operand, variables, stage)?,
            [word, ..] => return Err(word.error("write \"when VAR OP OPERAND\", with spaces between them")),
        };
        Ok(Condition { subject, test })
    }

    /// Returns whether every one of `conditions` holds for a request.
    pub(crate) fn all_hold(conditions: &[Condition], scope: &Scope<'_>) -> bool {
        conditions.iter().all(|condition| condition.holds(scope))
    }

    fn holds(&self, scope: &Scope<'_>) -> bool {
        let subject = &self.subject;
        match &self.test {
            Test::IsTrue => subject.is_true(scope),
            Test::Equals(operand) => subject.render(scope) == operand.render(scope),
            Test::Differs(operand) => subject.render(scope) != operand.render(scope),
            // A match that is given up counts as no match.
            Test::Matches(regex) => regex.is_match(&subject.render(scope)) == Ok(true),
            Test::DoesNotMatch(regex) => regex.is_match(&subject.render(scope)) != Ok(true),
            Test::Compares { operand, accepts } => compare(subject, operand, scope).is_some_and(accepts),
        }
    }
}

impl Test {
    fn read(
        operator: &Word,
        operand: &Word,
        variables: &mut VariableRegistry<'_>,
        stage: Stage,
    ) -> Result<Test> {
        let accepts = match operator.text() {
            "=" => return variables.compile(operand, stage).map(Test::Equals),
            "!=" => return variables.compile(operand, stage).map(Test::Differs),
            "~" => return values::regex(operand, Case::Sensitive).map(Test::Matches),
            "~*" => return values::regex(operand, Case::Insensitive).map(Test::Matches),
            "!~" => return values::regex(operand, Case::Sensitive).map(Test::DoesNotMatch),
            "!~*" => return values::regex(operand, Case::Insensitive).map(Test::DoesNotMatch),
            "<" => Ordering::is_lt,
            "<=" => Ordering::is_le,
            ">" => Ordering::is_gt,
            ">=" => Ordering::is_ge,
            _ => return Err(operator.expected("one of = != ~ !~ ~* !~* < <= > >=")),
        };
        let template = variables.compile(operand, stage)?;
        // A constant that is not a number would make the condition false for every request.
        if template.is_literal() {
            values::number(operand)?;
        }
        Ok(Test::Compares { operand: template, accepts })
    }
}

/// Compares two templates as numbers. Returns `None` unless both are finite numbers.
fn compare(left: &Template, right: &Template, scope: &Scope<'_>) -> Option<Ordering> {
    let left = left.number(scope).filter(|number| number.is_finite())?;
    let right = right.number(scope).filter(|number| number.is_finite())?;
    left.partial_cmp(&right)
}
