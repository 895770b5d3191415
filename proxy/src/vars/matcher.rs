//! Choosing by exact text, wildcard or regular expression, as `map` and `server_name` both do.

use std::collections::HashMap;

use regex::bytes::Regex;

use super::Text;
use crate::conf::error::Result;
use crate::conf::lexer::Word;
use crate::conf::values;

type Table<T> = HashMap<Box<[u8]>, T, rapidhash::fast::RandomState>;

/// In order of precedence. Text is matched without regard to case.
pub(crate) struct Matcher<T> {
    exact: Table<T>,
    /// `*.example.com`, as `.example.com`. The longest wins.
    endings: Table<T>,
    /// `mail.*`, as `mail.`. The longest wins.
    beginnings: Table<T>,
    patterns: Vec<(Regex, T)>,
    wildcards: bool,
}

impl<T> Matcher<T> {
    /// With `wildcards`, keys are host names.
    pub(crate) fn new(wildcards: bool) -> Self {
        let (exact, endings, beginnings, patterns) = Default::default();
        Matcher { exact, endings, beginnings, patterns, wildcards }
    }

    /// Adds `key`, and says whether it was new. `value` is given its pattern, if it is one.
    pub(crate) fn insert(
        &mut self,
        key: &Word,
        mut value: impl FnMut(Option<&Regex>) -> Result<T>,
    ) -> Result<bool> {
        if let Some(rest) = key.text.strip_prefix('~') {
            let ignore_case = rest.starts_with('*');
            let pattern = values::regex(&key.after(1 + usize::from(ignore_case)), ignore_case)?;
            let value = value(Some(&pattern))?;
            self.patterns.push((pattern, value));
            return Ok(true);
        }
        let text = key.text.strip_prefix('\\').unwrap_or(&key.text).to_ascii_lowercase();
        let mut add =
            |table: &mut Table<T>, text: &[u8]| Ok(table.insert(text.into(), value(None)?).is_none());
        match (text.as_bytes(), text.matches('*').count()) {
            (text, _) if !self.wildcards => add(&mut self.exact, text),
            ([b'*', ending @ ..], 1) if ending.starts_with(b".") => add(&mut self.endings, ending),
            ([beginning @ .., b'*'], 1) if beginning.ends_with(b".") => add(&mut self.beginnings, beginning),
            (_, 1..) => Err(key.is_not("a wildcard such as *.example.com or mail.*")),
            (ending @ [b'.', bare @ ..], 0) => {
                Ok(add(&mut self.endings, ending)? && add(&mut self.exact, bare)?)
            }
            (text, 0) => add(&mut self.exact, text),
        }
    }

    /// The value for `text`, and the pattern that matched if it took one.
    pub(crate) fn find(&self, text: &[u8]) -> Option<(&T, Option<&Regex>)> {
        let mut lower = Text::from_slice(text);
        lower.make_ascii_lowercase();
        // No host name is longer, and the search costs the square of the length.
        let dots =
            || memchr::memchr_iter(b'.', if self.wildcards && lower.len() <= 255 { &lower } else { &[] });
        let plain = (self.exact.get(&lower[..]))
            .or_else(|| dots().find_map(|dot| self.endings.get(&lower[dot..])))
            .or_else(|| dots().rev().find_map(|dot| self.beginnings.get(&lower[..=dot])));
        plain.map(|value| (value, None)).or_else(|| {
            // As in nginx, no pattern matches empty text.
            let found = self.patterns.iter().find(|(pattern, _)| !text.is_empty() && pattern.is_match(text));
            found.map(|(pattern, value)| (value, Some(pattern)))
        })
    }
}
