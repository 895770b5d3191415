//! The regular expressions of a conf. As in nginx, an expression has PCRE's syntax, and matches bytes and not
//! Unicode characters.

mod pcre;

use std::ops::Range;

use regex::bytes::RegexBuilder;

/// The limit on the memory that one compiled regular expression may take.
const MAX_COMPILED_BYTES: usize = 1 << 20;

/// Whether a regular expression tells upper case from lower case.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Case {
    /// Case matters, as after the conf's operator `~`.
    Sensitive,
    /// Case is ignored, as after the conf's operator `~*`.
    Insensitive,
}

/// A compiled regular expression.
#[derive(Clone)]
pub struct Regex(regex::bytes::Regex);

/// The error for a match that was given up because it would have taken too long. The error has been logged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TooCostly;

/// The groups of a match. Group 0 is the whole match.
pub struct Captures<'text>(regex::bytes::Captures<'text>);

impl Regex {
    /// Compiles `pattern`, or returns the reason why it is invalid.
    pub(super) fn new(pattern: &str, case: Case) -> Result<Regex, String> {
        // A pattern that the `regex` crate accepts as it is written has that crate's meaning.
        let compiled =
            compile_linear(pattern, case).or_else(|_| compile_linear(&pcre::translate(pattern), case));
        compiled.map(Regex).map_err(|error| reason_of(&error))
    }

    /// Returns whether the expression matches anywhere in `text`.
    #[inline]
    pub fn is_match(&self, text: &[u8]) -> Result<bool, TooCostly> {
        Ok(self.0.is_match(text))
    }

    /// Returns the groups of the first match in `text`. This costs more than [`Regex::is_match`].
    pub fn captures<'text>(&self, text: &'text [u8]) -> Result<Option<Captures<'text>>, TooCostly> {
        Ok(self.0.captures(text).map(Captures))
    }

    /// Returns whether the expression has any group besides the whole match.
    pub fn has_groups(&self) -> bool {
        self.0.captures_len() > 1
    }

    /// Lists the name of each group, starting with group 0, or `None` for a group that has no name.
    pub fn group_names(&self) -> impl Iterator<Item = Option<&str>> {
        self.0.capture_names()
    }
}

impl<'text> Captures<'text> {
    /// Returns the text of a group, which is empty if the group took no part in the match.
    pub fn get(&self, index: usize) -> &'text [u8] {
        self.0.get(index).map(|group| group.as_bytes()).unwrap_or_default()
    }

    /// Returns where a group is in the text, if the group took part in the match.
    pub fn range(&self, index: usize) -> Option<Range<usize>> {
        self.0.get(index).map(|group| group.range())
    }
}

fn compile_linear(pattern: &str, case: Case) -> Result<regex::bytes::Regex, regex::Error> {
    let mut builder = RegexBuilder::new(pattern);
    builder.unicode(false).case_insensitive(case == Case::Insensitive).size_limit(MAX_COMPILED_BYTES);
    builder.build()
}

/// The `regex` crate's message repeats the expression over several lines, and ends with the reason.
fn reason_of(error: &regex::Error) -> String {
    let message = error.to_string();
    message.lines().last().unwrap_or_default().trim_start_matches("error: ").to_owned()
}
