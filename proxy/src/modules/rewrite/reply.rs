//! `return`: answering a request with a status, a text or a redirect from the conf.

use bytes::Bytes;
use http::StatusCode;
use shmeter_pingora::syntax::{Directive, Result, Word};
use shmeter_pingora::vars::{Stage, Template, VariableRegistry};

use super::escape::keep_on_site;
use crate::http::{Answer, CLOSE_WITHOUT_RESPONSE, Request, Response, is_redirect, status_error};

/// A compiled `return STATUS [TEXT]` or `return URL`.
pub(super) struct Reply {
    status: StatusCode,
    /// The body, or for a redirect the URL.
    text: Option<Template>,
    /// Whether the conf means the URL to be a path on this site.
    is_path: bool,
}

/// Returns whether nginx takes `word` for a whole URL, to which `return` and `rewrite` redirect the client.
pub(super) fn is_url(word: &Word) -> bool {
    ["http://", "https://", "$scheme"].iter().any(|start| word.text().starts_with(start))
}

/// Returns whether `word` starts with one slash, with the request's path, or with a group such as `$1`. Any other
/// variable, such as a map's, may be meant to give `//HOST`.
fn is_path(word: &Word) -> bool {
    let text = word.text();
    let Some(variable) = text.strip_prefix("${").or_else(|| text.strip_prefix('$')) else {
        return text.starts_with('/') && !text.starts_with("//");
    };
    let name = variable.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').next().unwrap_or_default();
    matches!(name, "uri" | "document_uri" | "request_uri") || name.starts_with(|c: char| c.is_ascii_digit())
}

impl Reply {
    /// Reads a `return`, whose text is rendered at `stage`.
    pub(super) fn read(
        directive: &Directive,
        variables: &mut VariableRegistry<'_>,
        stage: Stage,
    ) -> Result<Reply> {
        // There are at most two arguments: `STATUS [TEXT]`, or `URL` alone.
        let (first, rest) = directive.first_arg_and_rest(2)?;
        let (status, text) = match first.text().parse::<StatusCode>() {
            Ok(status) if !status.is_informational() => (status, rest.first()),
            _ if is_url(first) && rest.is_empty() => (StatusCode::FOUND, Some(first)),
            _ => return Err(first.expected("a status from 200 to 999, or a URL")),
        };
        let is_path = text.is_some_and(is_path);
        let text = text.map(|text| variables.compile_or_warn(text, stage)).transpose()?;
        Ok(Reply { status, text, is_path })
    }
}

impl Answer for Reply {
    /// As in nginx, an `error_page` can replace the response unless it has a body from the conf.
    fn respond(&self, request: &Request) -> pingora::Result<Response> {
        match self.text.as_ref().map(|text| text.render(&request.scope())) {
            // As in nginx, `return 444` closes the connection with no response. Failing the request with that
            // status has this effect.
            None if self.status == CLOSE_WITHOUT_RESPONSE => Err(status_error(self.status)),
            None if self.status.is_success() => Response::for_status(self.status)?.with_type_for(request),
            None => Response::for_status(self.status),
            Some(url) if is_redirect(self.status) => {
                let mut url = url.into_vec();
                if self.is_path {
                    keep_on_site(&mut url);
                }
                Response::redirect(self.status, &url)
            }
            Some(body) => Response::text(self.status, Bytes::copy_from_slice(&body))?.with_type_for(request),
        }
    }
}
