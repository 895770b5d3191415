//! The regular expression of a `rewrite` or an `if`.

use shmeter_pingora::syntax::values::{self, Case};
use shmeter_pingora::syntax::{Regex, Result, Word};
use shmeter_pingora::vars::VariableRegistry;

use crate::http::Request;

pub(super) struct Pattern {
    regex: Regex,
    /// The expression as the conf has it, for messages.
    word: Word,
}

impl Pattern {
    pub(super) fn read(word: &Word, case: Case) -> Result<Pattern> {
        Ok(Pattern { regex: values::regex(word, case)?, word: word.clone() })
    }

    /// Defines the variables of the expression's groups. As in nginx, a group that it lacks is empty.
    pub(super) fn define_groups(&self, variables: &mut VariableRegistry<'_>) -> Result<()> {
        variables.define_numbered_groups();
        variables.define_captures(&self.regex, &self.word)
    }

    /// Returns whether the expression matches `text`, and sets the variables of its groups. As in nginx, the
    /// numbered groups of the previous expression are forgotten even if this one does not match.
    ///
    /// `is_logged` is the setting of `rewrite_log`.
    pub(super) fn matches(
        &self,
        text: &[u8],
        request: &mut Request,
        is_logged: bool,
    ) -> pingora::Result<bool> {
        request.info.clear_numbered_groups();
        let is_match = request.match_and_capture(&self.regex, text)?;
        if is_logged {
            let verb = if is_match { "matches" } else { "does not match" };
            log::info!("{} {verb} \"{}\"", self.word, text.escape_ascii());
        }
        Ok(is_match)
    }
}
