//! Internal redirects, which move a request to another location without the client knowing.

/// Where a handler sends a request.
pub(crate) struct Redirect {
    pub(super) target: RedirectTarget,
    /// Whether every method but `HEAD` becomes `GET`.
    pub(super) changes_method: bool,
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
        Redirect { target, changes_method: false }
    }

    /// Creates a redirect to `@NAME`, `PATH` or `PATH?QUERY`, in which the path is already decoded.
    pub(crate) fn parse(text: &[u8]) -> Redirect {
        if text.starts_with(b"@") {
            return Redirect { target: RedirectTarget::Named(text.into()), changes_method: false };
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
}
