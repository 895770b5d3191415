//! A directive of a conf, and checking the number of its arguments.
//!
//! A `Word` is a directive's name or one argument, with its place in the conf.

use super::diagnostic::{Diagnostic, Result};
use super::word::Word;

/// A name with its arguments, which ends in either `;` or a block of more directives.
///
/// The methods that return the arguments also check their number, and that a block is present or absent as
/// the method requires. They report a mistake as a `Diagnostic`: a message with its place in the conf.
#[derive(Debug)]
pub struct Directive {
    /// The directive's first word.
    pub name: Word,
    /// The words after the name.
    pub arguments: Box<[Word]>,
    /// The directives between the braces, or `None` if this directive ends in `;`.
    pub body: Option<Vec<Directive>>,
}

impl Directive {
    /// The `max` that puts no limit on the number of arguments.
    pub const ANY_NUMBER: usize = usize::MAX;

    /// Creates a diagnostic that points at the directive's name.
    pub fn error(&self, message: impl ToString) -> Diagnostic {
        self.name.error(message)
    }

    /// Returns the arguments of a directive that takes exactly `N` and no block.
    pub fn args<const N: usize>(&self) -> Result<&[Word; N]> {
        self.args_between(N, N)?.try_into().map_err(|_| self.wrong_argument_count(N, N))
    }

    /// Returns the first argument and the remaining ones, of a directive that takes no block. `max` is the
    /// most arguments that the directive may have, including the first.
    pub fn first_arg_and_rest(&self, max: usize) -> Result<(&Word, &[Word])> {
        self.args_between(1, max)?.split_first().ok_or_else(|| self.wrong_argument_count(1, max))
    }

    /// Returns the arguments of a directive that takes `min` to `max` and no block.
    pub fn args_between(&self, min: usize, max: usize) -> Result<&[Word]> {
        if !(min..=max).contains(&self.arguments.len()) {
            return Err(self.wrong_argument_count(min, max));
        }
        if self.body.is_some() {
            return Err(self.error(format!("{} takes no block; end it with \";\"", self.name)));
        }
        Ok(&self.arguments)
    }

    /// Returns the arguments of a directive that takes exactly `N` before its block.
    pub fn block_args<const N: usize>(&self) -> Result<&[Word; N]> {
        let arguments = self.arguments[..].try_into().map_err(|_| self.wrong_argument_count(N, N))?;
        self.required_body()?;
        Ok(arguments)
    }

    /// Returns the directives in the block, or an error if there is no block.
    pub fn required_body(&self) -> Result<&[Directive]> {
        self.body.as_deref().ok_or_else(|| self.error(format!("{} needs a block in {{ }}", self.name)))
    }

    /// Creates the diagnostic for a directive that does not have `min` to `max` arguments.
    pub fn wrong_argument_count(&self, min: usize, max: usize) -> Diagnostic {
        let expected = match (min, max) {
            (0, 0) => "no arguments".into(),
            (1, 1) => "1 argument".into(),
            (1, Self::ANY_NUMBER) => "at least 1 argument".into(),
            _ if min == max => format!("{min} arguments"),
            _ => format!("{min} to {max} arguments"),
        };
        let actual = self.arguments.len();
        let runs_into_next_line = actual > max && self.arguments.iter().any(Word::starts_line);
        let hint = if runs_into_next_line { "; is a \";\" missing?" } else { "" };
        self.error(format!("{} takes {expected}, but has {actual}{hint}", self.name))
    }
}
