//! What the heads of requests and responses both need.

use http::header::CONTENT_LENGTH;
use http::{HeaderMap, HeaderValue};
use percent_encoding::{AsciiSet, CONTROLS, percent_encode};

use crate::vars::Text;

/// What is escaped when a decoded path goes back into a URI.
pub(super) const IN_PATH: &AsciiSet = &CONTROLS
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

/// `text` as a header's value. A decoded path can hold a line break, which goes back to its escape.
pub(super) fn value(text: &[u8]) -> HeaderValue {
    HeaderValue::from_bytes(text).unwrap_or_else(|_| {
        HeaderValue::try_from(percent_encode(text, CONTROLS).to_string())
            .unwrap_or(HeaderValue::from_static(""))
    })
}

/// The items of a list with commas.
pub(super) fn items(list: &[u8]) -> impl Iterator<Item = &[u8]> {
    list.split(|&byte| byte == b',').map(<[u8]>::trim_ascii)
}

/// Pingora lets a length through twice if both agree, and whoever is next might take that for none.
pub(super) fn repeated_length(headers: &HeaderMap) -> Option<HeaderValue> {
    let mut lengths = headers.get_all(CONTENT_LENGTH).iter().flat_map(|list| items(list.as_bytes()));
    lengths.next().filter(|_| lengths.next().is_some()).map(value)
}

pub(super) fn append_query(uri: &mut Text, query: Option<&[u8]>) {
    if let Some(query) = query.filter(|query| !query.is_empty()) {
        uri.push(b'?');
        uri.extend_from_slice(query);
    }
}
