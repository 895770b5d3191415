//! The choice of HTTP versions that `listen` and `http2` make for an address.

/// The versions of HTTP that an address speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum HttpVersions {
    Http1Only,
    Http1AndHttp2,
}

impl HttpVersions {
    pub(crate) fn with_http2_if(has_http2: bool) -> HttpVersions {
        if has_http2 { HttpVersions::Http1AndHttp2 } else { HttpVersions::Http1Only }
    }
}
