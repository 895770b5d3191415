//! The choice of HTTP versions that `listen` makes for an address.

/// The versions of HTTP that an address speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum HttpVersions {
    Http1Only,
    Http1AndHttp2,
}
