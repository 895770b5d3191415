//! The `PATTERN REPLACEMENT` of `proxy_redirect`, `proxy_cookie_path` and `proxy_cookie_domain`.

use shmeter_pingora::syntax::values::{self, Case};
use shmeter_pingora::syntax::{self, Directive, Regex, Word};
use shmeter_pingora::vars::{Stage, Template, VariableRegistry};

use crate::http::Request;

/// The directives whose first argument is a [`Pattern`].
const DIRECTIVES: [&str; 4] =
    ["proxy_redirect", "proxy_cookie_domain", "proxy_cookie_path", "proxy_cookie_flags"];

/// Text that may have variables, or a regular expression.
pub(super) enum Pattern {
    Text(Template),
    Regex(Regex),
}

pub(super) struct Substitution {
    pattern: Pattern,
    replacement: Template,
}

/// Defines `$1` and the other groups of the directive's regular expression, if the directive has a pattern.
pub(super) fn define_groups(
    directive: &Directive,
    variables: &mut VariableRegistry<'_>,
) -> syntax::Result<()> {
    if DIRECTIVES.contains(&directive.name.text())
        && let Some(word) = directive.arguments.first()
        && let Some(regex) = parse_regex(word, Case::Sensitive)?
    {
        variables.define_numbered_groups();
        variables.define_captures(&regex, word)?;
    }
    Ok(())
}

/// Compiles `word` if it starts with `~` or `~*`. `case` applies after a plain `~`.
fn parse_regex(word: &Word, case: Case) -> syntax::Result<Option<Regex>> {
    if word.text().starts_with("~*") {
        values::regex(&word.skip_bytes(2), Case::Insensitive).map(Some)
    } else if word.text().starts_with('~') {
        values::regex(&word.skip_bytes(1), case).map(Some)
    } else {
        Ok(None)
    }
}

impl Pattern {
    pub(super) fn read(
        word: &Word,
        case: Case,
        variables: &mut VariableRegistry<'_>,
    ) -> syntax::Result<Pattern> {
        match parse_regex(word, case)? {
            Some(regex) => Ok(Pattern::Regex(regex)),
            None => variables.compile(word, Stage::Response).map(Pattern::Text),
        }
    }

    /// Returns whether `name` equals the text in any letter case, or matches the regular expression.
    pub(super) fn matches_name(&self, request: &mut Request, name: &[u8]) -> pingora::Result<bool> {
        match self {
            Pattern::Text(text) => Ok(text.render(&request.scope()).eq_ignore_ascii_case(name)),
            Pattern::Regex(regex) => request.match_and_capture(regex, name),
        }
    }
}

impl Substitution {
    /// Reads a substitution for [`Substitution::apply`].
    pub(super) fn read(directive: &Directive, variables: &mut VariableRegistry<'_>) -> syntax::Result<Self> {
        let [pattern, replacement] = directive.args()?;
        Ok(Substitution {
            pattern: Pattern::read(pattern, Case::Sensitive, variables)?,
            replacement: variables.compile(replacement, Stage::Response)?,
        })
    }

    /// Reads a substitution for [`Substitution::apply_to_domain`].
    pub(super) fn read_for_domain(
        directive: &Directive,
        variables: &mut VariableRegistry<'_>,
    ) -> syntax::Result<Self> {
        let without_dot = |word: &Word| word.skip_bytes(usize::from(word.text().starts_with('.')));
        let [pattern, replacement] = directive.args()?;
        let replacement =
            if pattern.text().starts_with('~') { replacement.clone() } else { without_dot(replacement) };
        Ok(Substitution {
            pattern: Pattern::read(&without_dot(pattern), Case::Insensitive, variables)?,
            replacement: variables.compile(&replacement, Stage::Response)?,
        })
    }

    /// Returns what `text` becomes, or `None` if the pattern does not match. A text pattern replaces the start
    /// of `text`, and a regular expression replaces all of it.
    pub(super) fn apply(&self, request: &mut Request, text: &[u8]) -> pingora::Result<Option<Vec<u8>>> {
        let rest: Option<&[u8]> = match &self.pattern {
            Pattern::Text(prefix) => text.strip_prefix(&prefix.render(&request.scope())[..]),
            Pattern::Regex(regex) => request.match_and_capture(regex, text)?.then_some(&[]),
        };
        Ok(rest.map(|rest| [&self.replacement.render(&request.scope())[..], rest].concat()))
    }

    /// Like [`Substitution::apply`], but a text pattern must equal the whole `domain`, in any letter case. A
    /// leading dot stays, and is not compared.
    pub(super) fn apply_to_domain(
        &self,
        request: &mut Request,
        domain: &[u8],
    ) -> pingora::Result<Option<Vec<u8>>> {
        let keeps_dot = matches!(self.pattern, Pattern::Text(_)) && domain.starts_with(b".");
        let (dot, name) = domain.split_at(usize::from(keeps_dot));
        if !self.pattern.matches_name(request, name)? {
            return Ok(None);
        }
        Ok(Some([dot, &self.replacement.render(&request.scope())[..]].concat()))
    }
}
