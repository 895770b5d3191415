//! Building a URI from a decoded path and a query.

use percent_encoding::{AsciiSet, CONTROLS, percent_encode};

/// The ASCII characters that must be escaped in a path. Bytes outside ASCII are always escaped.
const ESCAPED_IN_PATH: &AsciiSet = &CONTROLS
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
