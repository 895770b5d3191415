//! The regular expressions of a conf. As in nginx, an expression has PCRE's syntax, and matches bytes and not
//! Unicode characters.
//!
//! An expression is matched by the `regex` crate, in time that is linear in the text, if that crate can
//! express it. Only one with lookaround, a backreference or the like is matched by backtracking.

mod backtracking;
mod common;
mod pcre;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::sync::Arc;

use regex::bytes::RegexBuilder;

use self::backtracking::Backtracking;
use self::common::MAX_COMPILED_BYTES;
pub use self::common::{Case, TooCostly};
use super::word::Word;

/// A compiled regular expression.
#[derive(Clone)]
pub struct Regex {
    engine: Engine,
    /// The name of each group, starting with group 0.
    group_names: Arc<[Option<Box<str>>]>,
}

#[derive(Clone)]
enum Engine {
    Linear(regex::bytes::Regex),
    Backtracking(Arc<Backtracking>),
}

/// The groups of a match. Group 0 is the whole match.
pub struct Captures<'text> {
    text: &'text [u8],
    groups: Groups<'text>,
}

enum Groups<'text> {
    Linear(regex::bytes::Captures<'text>),
    Backtracking(fancy_regex::Captures<'text, [u8]>),
}

impl Regex {
    /// Compiles `pattern`, or returns the reason why it is invalid.
    pub(super) fn new(pattern: &Word, case: Case) -> Result<Regex, String> {
        let engine = Engine::choose(pattern, case)?;
        let group_names = match &engine {
            Engine::Linear(regex) => regex.capture_names().map(|name| name.map(Box::from)).collect(),
            Engine::Backtracking(regex) => regex.group_names().map(|name| name.map(Box::from)).collect(),
        };
        Ok(Regex { engine, group_names })
    }

    /// Returns whether the expression matches anywhere in `text`.
    #[inline]
    pub fn is_match(&self, text: &[u8]) -> Result<bool, TooCostly> {
        match &self.engine {
            Engine::Linear(regex) => Ok(regex.is_match(text)),
            Engine::Backtracking(regex) => regex.is_match(text),
        }
    }

    /// Returns the groups of the first match in `text`. This costs more than [`Regex::is_match`].
    pub fn captures<'text>(&self, text: &'text [u8]) -> Result<Option<Captures<'text>>, TooCostly> {
        let groups = match &self.engine {
            Engine::Linear(regex) => regex.captures(text).map(Groups::Linear),
            Engine::Backtracking(regex) => regex.captures(text)?.map(Groups::Backtracking),
        };
        Ok(groups.map(|groups| Captures { text, groups }))
    }

    /// Returns whether the expression has any group besides the whole match.
    pub fn has_groups(&self) -> bool {
        self.group_names.len() > 1
    }

    /// Lists the name of each group, starting with group 0, or `None` for a group that has no name.
    pub fn group_names(&self) -> impl Iterator<Item = Option<&str>> {
        self.group_names.iter().map(Option::as_deref)
    }
}

impl Engine {
    /// Compiles `pattern` for the fastest engine that accepts it.
    fn choose(pattern: &Word, case: Case) -> Result<Engine, String> {
        // A pattern that the `regex` crate accepts as it is written has that crate's meaning.
        if let Ok(regex) = compile_linear(pattern.text(), case) {
            return Ok(Engine::Linear(regex));
        }
        let translated = pcre::translate(pattern.text());
        let linear_reason = match compile_linear(&translated, case) {
            Ok(regex) => return Ok(Engine::Linear(regex)),
            Err(error @ regex::Error::CompiledTooBig(_)) => return Err(reason_of(&error)),
            Err(error) => reason_of(&error),
        };
        match Backtracking::new(&translated, case, pattern.to_string()) {
            Ok(regex) => Ok(Engine::Backtracking(Arc::new(regex))),
            // The `regex` crate's reasons are the clearer, unless it only objects to what needs backtracking.
            Err(error) if linear_reason.ends_with("not supported") => Err(error.to_string()),
            Err(_) => Err(linear_reason),
        }
    }
}

impl<'text> Captures<'text> {
    /// Returns the text of a group, which is empty if the group took no part in the match.
    pub fn get(&self, index: usize) -> &'text [u8] {
        self.range(index).and_then(|range| self.text.get(range)).unwrap_or_default()
    }

    /// Returns where a group is in the text, if the group took part in the match.
    pub fn range(&self, index: usize) -> Option<Range<usize>> {
        match &self.groups {
            Groups::Linear(groups) => groups.get(index).map(|group| group.range()),
            Groups::Backtracking(groups) => groups.get(index).map(|group| group.range()),
        }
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
