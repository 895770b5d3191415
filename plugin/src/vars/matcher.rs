//! Choosing a value by exact text, wildcard or regular expression, as both `map` and `server_name` do.

use std::collections::HashMap;

use super::variable::Text;
use crate::syntax::values::{self, Case};
use crate::syntax::{Regex, Result, TooCostly, Word};

/// Longer text matches no wildcard. No valid host name is longer, and the cost of trying every wildcard grows
/// with the square of the length.
const MAX_HOST_NAME_BYTES: usize = 255;

type Table<T> = HashMap<Box<[u8]>, T, rapidhash::fast::RandomState>;

/// A table from keys to values, with nginx's order of precedence: an exact key, the longest leading wildcard,
/// the longest trailing wildcard, and then the first regular expression that matches.
///
/// Exact keys and wildcards match in any letter case.
pub struct Matcher<T> {
    exact: Table<T>,
    /// The key `*.example.com` is stored as `.example.com`.
    suffixes: Table<T>,
    /// The key `mail.*` is stored as `mail.`.
    prefixes: Table<T>,
    regexes: Vec<(Regex, T)>,
    /// Whether the keys are host names. If they are not, a `*` in a key is an ordinary character.
    allows_wildcards: bool,
    /// Whether a regular expression that starts with `~` ignores case, as one with `~*` always does.
    regexes_ignore_case: bool,
}

impl<T> Matcher<T> {
    /// Creates a matcher whose keys are plain text or regular expressions.
    pub fn for_text() -> Self {
        Matcher {
            exact: Table::default(),
            suffixes: Table::default(),
            prefixes: Table::default(),
            regexes: Vec::new(),
            allows_wildcards: false,
            regexes_ignore_case: false,
        }
    }

    /// Creates a matcher whose keys may also be wildcards, such as `*.example.com`.
    pub(super) fn with_wildcards() -> Self {
        Matcher { allows_wildcards: true, ..Matcher::for_text() }
    }

    /// Creates a matcher for the names of servers. The keys may be wildcards, and as in nginx, the regular
    /// expressions match in any letter case.
    pub fn for_host_names() -> Self {
        Matcher { regexes_ignore_case: true, ..Matcher::with_wildcards() }
    }

    /// Adds `key`, which is a word of the conf, with the value that `make_value` returns, and returns whether
    /// the key is new.
    ///
    /// A key that starts with `~` or `~*` is a regular expression, and `make_value` is then given the
    /// compiled expression.
    pub fn insert(
        &mut self,
        key: &Word,
        mut make_value: impl FnMut(Option<&Regex>) -> Result<T>,
    ) -> Result<bool> {
        let case = if self.regexes_ignore_case { Case::Insensitive } else { Case::Sensitive };
        if let Some(regex) = Self::compile_regex_key(key, case)? {
            let value = make_value(Some(&regex))?;
            self.regexes.push((regex, value));
            return Ok(true);
        }

        // A leading backslash lets a plain key start with `~`, or be the word `default`, which in a `map`
        // otherwise introduces the fallback value.
        let text = key.text().strip_prefix('\\').unwrap_or(key.text()).to_ascii_lowercase();
        let mut add = |table: &mut Table<T>, text: &str| {
            let previous = table.insert(text.as_bytes().into(), make_value(None)?);
            Ok(previous.is_none())
        };
        if !self.allows_wildcards {
            return add(&mut self.exact, &text);
        }
        match text.matches('*').count() {
            // `.example.com` stands for both `*.example.com` and `example.com`.
            0 if text.starts_with('.') => {
                Ok(add(&mut self.suffixes, &text)? && add(&mut self.exact, &text[1..])?)
            }
            0 => add(&mut self.exact, &text),
            1 if text.starts_with("*.") => add(&mut self.suffixes, text.trim_start_matches('*')),
            1 if text.ends_with(".*") => add(&mut self.prefixes, text.trim_end_matches('*')),
            _ => Err(key.expected("a wildcard such as *.example.com or mail.*")),
        }
    }

    /// Compiles `key` if it is a regular expression, which starts with `~` or `~*`.
    pub fn parse_regex_key(key: &Word) -> Result<Option<Regex>> {
        Self::compile_regex_key(key, Case::Sensitive)
    }

    /// Like `parse_regex_key`. `default_case` applies to an expression that starts with a plain `~`.
    fn compile_regex_key(key: &Word, default_case: Case) -> Result<Option<Regex>> {
        if key.text().starts_with("~*") {
            values::regex(&key.skip_bytes(2), Case::Insensitive).map(Some)
        } else if key.text().starts_with('~') {
            values::regex(&key.skip_bytes(1), default_case).map(Some)
        } else {
            Ok(None)
        }
    }

    /// Returns the value for `text`. If a regular expression selected the value, this also returns the
    /// expression, so that the caller can extract its groups. Nothing is found if a match is given up.
    pub fn find(&self, text: &[u8]) -> Option<(&T, Option<&Regex>)> {
        self.try_find(text).unwrap_or_default()
    }

    /// Like [`Matcher::find`], for a caller that must know if a match has been given up.
    pub fn try_find(&self, text: &[u8]) -> Result<Option<(&T, Option<&Regex>)>, TooCostly> {
        // `Text` is a buffer of bytes, so this makes a copy. Regular expressions see the original case.
        let mut lowercase = Text::from_slice(text);
        lowercase.make_ascii_lowercase();
        if let Some(value) = self.exact.get(&lowercase[..]).or_else(|| self.find_wildcard(&lowercase)) {
            return Ok(Some((value, None)));
        }
        // As in nginx, no regular expression matches empty text.
        if text.is_empty() {
            return Ok(None);
        }
        for (regex, value) in &self.regexes {
            if regex.is_match(text)? {
                return Ok(Some((value, Some(regex))));
            }
        }
        Ok(None)
    }

    /// Returns whether any of the patterns is a regular expression.
    pub fn has_regexes(&self) -> bool {
        !self.regexes.is_empty()
    }

    fn find_wildcard(&self, host: &[u8]) -> Option<&T> {
        if !self.allows_wildcards || host.len() > MAX_HOST_NAME_BYTES {
            return None;
        }
        let dots = || memchr::memchr_iter(b'.', host);
        let by_longest_suffix = dots().find_map(|dot| self.suffixes.get(&host[dot..]));
        by_longest_suffix.or_else(|| dots().rev().find_map(|dot| self.prefixes.get(&host[..=dot])))
    }
}
