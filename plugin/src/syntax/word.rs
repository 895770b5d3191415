//! A word of a conf: a directive's name, or one of the directive's arguments.

use std::fmt;
use std::ops::Range;

use super::diagnostic::{Diagnostic, Span};

/// A message quotes at most this many characters of a word.
const MAX_QUOTED_CHARS: usize = 80;

/// A word of a conf, with its quotes, escapes and `${env:NAME}` already resolved.
///
/// `Display` writes a word in the form for error messages: in quotes, and cut short if it is long. Text that
/// came from the environment may be a secret, so such a word displays as "the value from the environment".
#[derive(Clone, Debug)]
pub struct Word {
    pub(super) text: Box<str>,
    pub(super) span: Span,
    /// Whether a line break comes before the word. Errors use this to suggest that a `;` is missing.
    pub(super) starts_line: bool,
    /// The parts of `text` that came from environment variables. A `$` in such a part is literal, and does
    /// not start a variable.
    pub(super) environment_parts: Box<[Range<usize>]>,
}

impl Word {
    /// Creates a word that is in no file, for a default that is written in the conf's own syntax.
    pub fn builtin(text: &str) -> Word {
        Word {
            text: text.into(),
            span: Span::default(),
            starts_line: false,
            environment_parts: Box::default(),
        }
    }

    /// Returns the word's text.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// Returns where the word is in the conf.
    pub fn span(&self) -> Span {
        self.span
    }

    /// Returns whether the word is the first on its line. An argument that starts a line suggests that the
    /// line before lacks its `;`.
    pub fn starts_line(&self) -> bool {
        self.starts_line
    }

    /// Returns the ranges of the text that came from environment variables, in order.
    pub fn environment_parts(&self) -> &[Range<usize>] {
        &self.environment_parts
    }

    /// Returns whether this word has a `$`, so that a directive that takes no variables can refuse it. A `$`
    /// that came from the environment is literal, and does not count.
    pub fn has_variable(&self) -> bool {
        let is_from_environment = |offset| self.environment_parts.iter().any(|part| part.contains(&offset));
        self.text.match_indices('$').any(|(offset, _)| !is_from_environment(offset))
    }

    /// If the word is `NAME=VALUE` with this `name`, returns the value as a word of its own.
    pub fn parameter(&self, name: &str) -> Option<Word> {
        let value = self.text.strip_prefix(name)?.strip_prefix('=')?;
        Some(self.skip_bytes(self.text.len() - value.len()))
    }

    /// Returns the word without its first `count` bytes.
    pub fn skip_bytes(&self, count: usize) -> Word {
        let shift = |part: &Range<usize>| part.start.saturating_sub(count)..part.end.saturating_sub(count);
        Word {
            text: self.text.get(count..).unwrap_or_default().into(),
            span: self.span,
            starts_line: self.starts_line,
            environment_parts: self.environment_parts.iter().map(shift).collect(),
        }
    }

    /// Returns the word's first `count` bytes.
    pub fn first_bytes(&self, count: usize) -> Word {
        let clip = |part: &Range<usize>| part.start.min(count)..part.end.min(count);
        Word {
            text: self.text.get(..count).unwrap_or_default().into(),
            span: self.span,
            starts_line: self.starts_line,
            environment_parts: self.environment_parts.iter().map(clip).collect(),
        }
    }

    /// Creates a diagnostic that points at this word.
    pub fn error(&self, message: impl ToString) -> Diagnostic {
        self.span.error(message)
    }

    /// Creates the diagnostic `"WORD" is not EXPECTED`.
    pub fn expected(&self, expected: &str) -> Diagnostic {
        self.error(format!("{self} is not {expected}"))
    }

    /// Creates the diagnostic for a parameter that its directive does not take.
    pub fn unsupported_parameter(&self) -> Diagnostic {
        let hint = if self.starts_line { "; is a \";\" missing?" } else { "" };
        self.error(format!("the parameter {self} is not supported{hint}"))
    }
}

impl fmt::Display for Word {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.environment_parts.is_empty() {
            return formatter.write_str("the value from the environment");
        }
        match self.text.char_indices().nth(MAX_QUOTED_CHARS) {
            Some((end, _)) => write!(formatter, "\"{}...\"", &self.text[..end]),
            None => write!(formatter, "\"{}\"", self.text),
        }
    }
}
