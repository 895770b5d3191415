//! Helpers for the headers of both requests and responses.

use std::time::SystemTime;

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, ETAG, TRANSFER_ENCODING};
use http::{HeaderName, HeaderValue, StatusCode};
use percent_encoding::{CONTROLS, percent_encode};
use pingora::http::ResponseHeader;
use shmeter_pingora::syntax::{Result, Word, values};
use shmeter_pingora::vars::{Stage, Template, VariableRegistry};

/// A header that the conf sets, with a value that may have variables.
pub(crate) struct HeaderTemplate {
    pub(crate) name: HeaderName,
    /// The name in the letter case that the conf uses, which is how HTTP/1 sends it.
    pub(crate) spelling: Bytes,
    pub(crate) value: Template,
}

impl HeaderTemplate {
    /// Compiles a directive's `NAME VALUE`. `stage` is the point in a request at which the value will be
    /// rendered. A variable that is not known by then gets a warning.
    pub(crate) fn compile(
        name: &Word,
        value: &Word,
        variables: &mut VariableRegistry<'_>,
        stage: Stage,
    ) -> Result<HeaderTemplate> {
        let header = HeaderTemplate {
            value: variables.compile_or_warn(value, stage)?,
            name: values::header_name(name)?,
            spelling: Bytes::copy_from_slice(name.text().as_bytes()),
        };
        if is_framing(&header.name) {
            return Err(name.error(format!("{name} says where the body ends, so it cannot be set")));
        }
        Ok(header)
    }
}

/// Returns whether the header `name` says where a body ends.
pub(crate) fn is_framing(name: &HeaderName) -> bool {
    name == CONTENT_LENGTH || name == TRANSFER_ENCODING
}

/// Turns rendered text into a header's value.
///
/// A variable such as `$uri` is percent-decoded, so a client can put a line break in it. Text that has such a
/// character is percent-encoded again, which keeps the client from injecting headers.
pub(crate) fn header_value(text: &[u8]) -> HeaderValue {
    if let Ok(value) = HeaderValue::from_bytes(text) {
        return value;
    }
    let encoded = percent_encode(text, CONTROLS).to_string();
    // The encoded text is all printable ASCII, so the empty fallback is never used.
    HeaderValue::try_from(encoded).unwrap_or(HeaderValue::from_static(""))
}

/// Splits the value of a header that is a comma-separated list.
pub(crate) fn list_items(value: &[u8]) -> impl Iterator<Item = &[u8]> {
    value.split(|&byte| byte == b',').map(<[u8]>::trim_ascii)
}

/// Parses the value of a header such as `Last-Modified`.
pub(crate) fn parse_date(value: &HeaderValue) -> Option<SystemTime> {
    // Some old browsers add `; length=123`.
    let date = value.to_str().ok()?.split(';').next()?;
    httpdate::parse_http_date(date).ok()
}

/// Returns whether `status` is one of those for which nginx applies `expires` and a plain `add_header`.
pub(crate) fn is_success_or_redirect(status: StatusCode) -> bool {
    matches!(status.as_u16(), 200 | 201 | 204 | 206 | 301..=304 | 307 | 308)
}

/// Makes the `ETag` weak, because a strong one promises the original bytes. A malformed one is removed.
pub(crate) fn weaken_etag(head: &mut ResponseHeader) -> pingora::Result<()> {
    let Some(etag) = head.headers.get(ETAG).cloned() else { return Ok(()) };
    match etag.as_bytes() {
        [b'W', b'/', _, ..] => {}
        strong @ [b'"', ..] => head.insert_header("ETag", header_value(&[&b"W/"[..], strong].concat()))?,
        _ => {
            head.remove_header(&ETAG);
        }
    }
    Ok(())
}
