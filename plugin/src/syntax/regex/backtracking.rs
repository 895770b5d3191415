//! Matching a pattern that needs backtracking, such as one with lookaround or a backreference.
//!
//! Backtracking can take exponential time, and a client chooses the text. So a match is given up after a fixed
//! number of steps. One step may scan the whole text, so a longer text gets fewer steps, and a text over a
//! limit is not tried at all.

use fancy_regex::{BytesMode, Captures, Regex, RegexBuilder};

use super::common::{Case, MAX_COMPILED_BYTES, TooCostly};

const MAX_SHORT_TEXT_BYTES: usize = 1 << 10;
const MAX_BACKTRACKS_IN_SHORT_TEXT: usize = 250_000;
/// This is also the longest request line or header that nginx accepts by default.
const MAX_TEXT_BYTES: usize = 8 << 10;
const MAX_BACKTRACKS_IN_LONG_TEXT: usize = 50_000;

/// One pattern, compiled once for each limit on backtracking.
pub(super) struct Backtracking {
    for_short_text: Regex,
    for_long_text: Regex,
    /// The pattern as messages show it.
    description: String,
}

impl Backtracking {
    /// Compiles `pattern`. `description` stands for the pattern in the error log.
    pub(super) fn new(pattern: &str, case: Case, description: String) -> fancy_regex::Result<Backtracking> {
        let mut builder = RegexBuilder::new(pattern);
        builder.bytes_mode(BytesMode::Ascii);
        builder.case_insensitive(case == Case::Insensitive);
        builder.delegate_size_limit(MAX_COMPILED_BYTES);
        Ok(Backtracking {
            for_short_text: builder.backtrack_limit(MAX_BACKTRACKS_IN_SHORT_TEXT).build()?,
            for_long_text: builder.backtrack_limit(MAX_BACKTRACKS_IN_LONG_TEXT).build()?,
            description,
        })
    }

    pub(super) fn is_match(&self, text: &[u8]) -> Result<bool, TooCostly> {
        self.regex_for(text)?.is_match(text).map_err(|_| self.give_up(text))
    }

    pub(super) fn captures<'text>(
        &self,
        text: &'text [u8],
    ) -> Result<Option<Captures<'text, [u8]>>, TooCostly> {
        self.regex_for(text)?.captures(text).map_err(|_| self.give_up(text))
    }

    /// Lists the name of each group, starting with group 0.
    pub(super) fn group_names(&self) -> impl Iterator<Item = Option<&str>> {
        self.for_short_text.capture_names()
    }

    fn regex_for(&self, text: &[u8]) -> Result<&Regex, TooCostly> {
        if text.len() > MAX_TEXT_BYTES {
            return Err(self.give_up(text));
        }
        Ok(if text.len() <= MAX_SHORT_TEXT_BYTES { &self.for_short_text } else { &self.for_long_text })
    }

    /// The text is not logged, because it may be a secret such as a cookie.
    fn give_up(&self, text: &[u8]) -> TooCostly {
        log::error!(
            "the regular expression {} is too costly to match against a text of {} bytes; \
            one with no lookaround or backreference has no such limit",
            self.description,
            text.len()
        );
        TooCostly
    }
}
