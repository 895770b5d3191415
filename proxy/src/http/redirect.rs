//! Internal redirects, which move a request to another location without the client knowing.

use http::HeaderValue;
use pingora::Result;

use super::response::{Origin, Response};

/// Headers, each with its name as it is spelt on the wire.
pub(crate) type CarriedHeaders = Vec<(&'static str, HeaderValue)>;

/// Where a handler sends a request.
pub(crate) struct Redirect {
    pub(super) target: RedirectTarget,
    /// Whether every method but `HEAD` becomes `GET`.
    pub(super) changes_method: bool,
    /// The headers to add to whichever response the request ends with.
    pub(super) response_headers: CarriedHeaders,
}

pub(super) enum RedirectTarget {
    /// The request starts again at the server's `rewrite`s, with this decoded path and this encoded query.
    Uri { path: Box<[u8]>, query: Option<Box<[u8]>> },
    /// The request goes to the location with this name, `@` included, and keeps its path and query.
    Named(Box<[u8]>),
}

impl Redirect {
    /// Creates a redirect to a decoded `path`. The `query` replaces the request's own.
    pub(crate) fn to_uri(path: &[u8], query: Option<&[u8]>) -> Redirect {
        let target = RedirectTarget::Uri { path: path.into(), query: query.map(Box::from) };
        Redirect { target, changes_method: false, response_headers: Vec::new() }
    }

    /// Creates a redirect to `@NAME`, `PATH` or `PATH?QUERY`, in which the path is already decoded.
    pub(crate) fn parse(text: &[u8]) -> Redirect {
        if text.starts_with(b"@") {
            return Redirect {
                target: RedirectTarget::Named(text.into()),
                changes_method: false,
                response_headers: Vec::new(),
            };
        }
        match text.iter().position(|&byte| byte == b'?') {
            Some(mark) => Redirect::to_uri(&text[..mark], Some(&text[mark + 1..])),
            None => Redirect::to_uri(text, None),
        }
    }

    /// Makes the new location see a `GET`, unless the request is a `HEAD`. Logs and metrics still show the
    /// client's method.
    #[expect(clippy::wrong_self_convention, reason = "the name refers to the method `GET`")]
    pub(crate) fn as_get(self) -> Redirect {
        Redirect { changes_method: true, ..self }
    }

    /// Has `response_headers` added to whichever response the request ends with.
    pub(crate) fn with_response_headers(self, response_headers: CarriedHeaders) -> Redirect {
        Redirect { response_headers, ..self }
    }
}

/// Adds the `headers` that a request's redirects have carried to its final `response`.
pub(super) fn add_carried_headers(response: &mut Response, headers: CarriedHeaders) -> Result<()> {
    // Only a file or a text that the proxy itself serves takes on the type that the redirect gave it.
    let takes_type = response.origin == Origin::Local && response.head.status.is_success();
    for (name, value) in headers {
        match name {
            "Content-Type" if takes_type => response.head.insert_header(name, value)?,
            "Content-Type" => {}
            "Accept-Ranges" | "Content-Disposition" | "Expires"
                if response.head.headers.contains_key(name) => {}
            _ => {
                response.head.append_header(name, value)?;
            }
        }
    }
    Ok(())
}
