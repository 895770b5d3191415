//! Building a URI from a decoded path and a query.

use http::StatusCode;
use percent_encoding::{AsciiSet, CONTROLS, percent_encode, percent_encode_byte};
use pingora::http::RequestHeader;
use shmeter_pingora::request::target::Target;

use super::safe_path::is_safe_path;

/// The limit on a path and query that the conf builds. A loop of rewrites could otherwise multiply their
/// length at each turn.
const MAX_TARGET_BYTES: usize = 128 << 10;
/// The most bytes of a path that go into a line of the error log.
const MAX_LOGGED_BYTES: usize = 256;

/// The ASCII characters that must be escaped in a path. Bytes outside ASCII are always escaped.
pub(crate) const ESCAPED_IN_PATH: &AsciiSet = &CONTROLS
    .add(b' ')
    .add(b'"')
    .add(b'#')
    .add(b'%')
    .add(b'<')
    .add(b'>')
    .add(b'?')
    .add(b'\\')
    .add(b'^')
    .add(b'`')
    .add(b'{')
    .add(b'|')
    .add(b'}');

/// Appends a decoded `path` to `uri`, percent-encoding it.
pub(crate) fn append_path(uri: &mut Vec<u8>, path: &[u8]) {
    for piece in percent_encode(path, ESCAPED_IN_PATH) {
        uri.extend_from_slice(piece.as_bytes());
    }
}

/// Appends `?` and `query` to `uri`, unless the query is absent or empty. The query is already encoded.
pub(crate) fn append_query(uri: &mut Vec<u8>, query: Option<&[u8]>) {
    if let Some(query) = query
        && !query.is_empty()
    {
        uri.push(b'?');
        uri.extend_from_slice(query);
    }
}

/// Why a path and query that the conf has built cannot be served.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum TargetError {
    #[error("its rewritten path is empty")]
    Empty,
    #[error("its rewritten path and query are longer than the limit of {MAX_TARGET_BYTES} bytes")]
    TooLong,
    /// The client's own path is normalized, but a query argument or a header can bring these into a path.
    #[error("its rewritten path has a \"..\" segment or a NUL")]
    Unsafe,
}

impl TargetError {
    pub(super) fn status(&self) -> StatusCode {
        match self {
            TargetError::Empty | TargetError::TooLong => StatusCode::INTERNAL_SERVER_ERROR,
            TargetError::Unsafe => StatusCode::BAD_REQUEST,
        }
    }
}

/// Returns a decoded `path` and a `query` as a target that is safe to put in a request line.
pub(super) fn build_target(path: &[u8], query: Option<&[u8]>) -> Result<Box<[u8]>, TargetError> {
    let query = query.unwrap_or_default();
    if path.is_empty() {
        return Err(TargetError::Empty);
    }
    if path.len() + query.len() > MAX_TARGET_BYTES {
        return Err(TargetError::TooLong);
    }
    if !is_safe_path(path) {
        return Err(TargetError::Unsafe);
    }

    let mut target = Vec::with_capacity(path.len() + 1 + query.len());
    append_path(&mut target, path);
    if !query.is_empty() {
        target.push(b'?');
    }
    // A decoded variable such as `$uri` can bring a line break into a query.
    for &byte in query {
        if byte.is_ascii_control() || byte == b' ' || byte == b'#' {
            target.extend_from_slice(percent_encode_byte(byte).as_bytes());
        } else {
            target.push(byte);
        }
    }
    Ok(target.into())
}

/// Returns the start of the path that the client sent, in quotes, for the error log.
pub(crate) fn for_log(head: &RequestHeader) -> String {
    let path = Target::of(head).path;
    format!("\"{}\"", path[..path.len().min(MAX_LOGGED_BYTES)].escape_ascii())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_built_target_cannot_break_a_request_line() {
        let target = build_target(b"/a b?%\r\n", Some(b"x=%20 \r\n#&y")).unwrap();
        assert_eq!(&*target, b"/a%20b%3F%25%0D%0A?x=%20%20%0D%0A%23&y");
    }

    #[test]
    fn a_built_path_cannot_climb() {
        for path in ["/a/../b", "..", "/a/..", "/a\0"] {
            assert_eq!(build_target(path.as_bytes(), None), Err(TargetError::Unsafe), "{path}");
        }
        assert!(build_target(b"/a/..b/%2e%2e", None).is_ok());
    }
}
