//! `rewrite REGEX REPLACEMENT [last|break|redirect|permanent]`.

use http::StatusCode;
use shmeter_pingora::syntax::values::Case;
use shmeter_pingora::syntax::{Directive, Result};
use shmeter_pingora::vars::{Template, Text, VariableRegistry};

use super::escape::{decode_redirect, keep_on_site, render_for_url};
use super::pattern::Pattern;
use super::reply::is_url;
use crate::http::{Request, Response, status_error};

/// A compiled `rewrite`.
pub(super) struct Rule {
    pattern: Pattern,
    replacement: Replacement,
    /// Whether the request's query is added to the replacement's. A final `?` in the replacement says not to.
    keeps_query: bool,
}

enum Replacement {
    /// The request goes on with another path, and perhaps another query.
    Internal { path: Template, query: Option<Template>, flag: Flag },
    /// The client is redirected.
    Redirect {
        status: StatusCode,
        url: Template,
        /// Whether the conf's own text has a `?`.
        has_query: bool,
        /// Whether the conf's own text starts with `//`, and so is meant to name another site.
        names_host: bool,
    },
}

/// What a script does after a rule has changed the path.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Flag {
    /// The script goes on. When it ends, a location is chosen for the new path.
    None,
    /// The script ends, and a location is chosen for the new path.
    Last,
    /// The script ends, and the request stays in its location.
    Break,
}

/// What a rule has done to a request that it matches.
pub(super) enum Applied {
    Rewritten(Flag),
    Redirected(Response),
}

impl Rule {
    /// Reads only the regular expression of a `rewrite`.
    pub(super) fn read_pattern(directive: &Directive) -> Result<Pattern> {
        let arguments = directive.args_between(2, 3)?;
        Pattern::read(&arguments[0], Case::Sensitive)
    }

    pub(super) fn read(directive: &Directive, variables: &mut VariableRegistry<'_>) -> Result<Rule> {
        let arguments = directive.args_between(2, 3)?;
        let written = &arguments[1];
        if written.text().is_empty() {
            return Err(written.error("the replacement is empty"));
        }
        let keeps_query = !written.text().ends_with('?');
        let word = written.first_bytes(written.text().len() - usize::from(!keeps_query));

        let mut status = is_url(&word).then_some(StatusCode::FOUND);
        let mut flag = Flag::None;
        if let Some(flag_word) = arguments.get(2) {
            match flag_word.text() {
                "last" => flag = Flag::Last,
                "break" => flag = Flag::Break,
                "redirect" => status = Some(StatusCode::FOUND),
                "permanent" => status = Some(StatusCode::MOVED_PERMANENTLY),
                _ => return Err(flag_word.expected("last, break, redirect or permanent")),
            }
        }

        let question_mark = word.text().find('?');
        let replacement = match (status, question_mark) {
            (Some(status), _) => Replacement::Redirect {
                status,
                url: variables.compile_for_script(&word)?,
                has_query: question_mark.is_some(),
                names_host: word.text().starts_with("//"),
            },
            (None, Some(mark)) => Replacement::Internal {
                path: variables.compile_for_script(&word.first_bytes(mark))?,
                query: Some(variables.compile_for_script(&word.skip_bytes(mark + 1))?),
                flag,
            },
            (None, None) => {
                Replacement::Internal { path: variables.compile_for_script(&word)?, query: None, flag }
            }
        };
        Ok(Rule { pattern: Rule::read_pattern(directive)?, replacement, keeps_query })
    }

    /// Returns whether the rule has the flag `break`.
    pub(super) fn breaks(&self) -> bool {
        matches!(self.replacement, Replacement::Internal { flag: Flag::Break, .. })
    }

    /// Applies the rule, or returns `None` if it does not match the request's path. `is_logged` is the setting
    /// of `rewrite_log`.
    pub(super) fn apply(&self, request: &mut Request, is_logged: bool) -> pingora::Result<Option<Applied>> {
        let old_path = request.scope().path().ok_or_else(|| status_error(StatusCode::BAD_REQUEST))?;
        // The path borrows from the request, which a match changes, so it is copied.
        let old_path = Text::from_slice(&old_path);
        if !self.pattern.matches(&old_path, request, is_logged)? {
            return Ok(None);
        }

        let scope = request.scope();
        let kept_query = scope.target().query.filter(|query| self.keeps_query && !query.is_empty());
        match &self.replacement {
            Replacement::Internal { path, query, flag } => {
                let path = path.render(&scope);
                let mut new_query =
                    query.as_ref().map(|query| render_for_url(query, &scope)).unwrap_or_default();
                if let Some(kept_query) = kept_query {
                    if query.is_some() {
                        new_query.push(b'&');
                    }
                    new_query.extend_from_slice(kept_query);
                }
                if is_logged {
                    log::info!(
                        "rewritten data: \"{}\", args: \"{}\"",
                        path.escape_ascii(),
                        new_query.escape_ascii()
                    );
                }
                request.set_uri(&path, Some(&new_query))?;
                Ok(Some(Applied::Rewritten(*flag)))
            }
            Replacement::Redirect { status, url, has_query, names_host } => {
                let mut url = decode_redirect(&render_for_url(url, &scope));
                // nginx puts its own host before any path. Here a path is sent as it is by default.
                if !names_host {
                    keep_on_site(&mut url);
                }
                if let Some(kept_query) = kept_query {
                    url.push(if *has_query { b'&' } else { b'?' });
                    url.extend_from_slice(kept_query);
                }
                if is_logged {
                    log::info!("rewritten redirect: \"{}\"", url.escape_ascii());
                }
                Ok(Some(Applied::Redirected(Response::redirect(*status, &url)?)))
            }
        }
    }
}
