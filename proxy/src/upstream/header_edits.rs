//! The changes to the headers of a request whose response the proxy must be able to read in full.
//!
//! These changes come last, so neither the client nor `proxy_set_header` can undo them.

use crate::http::accepts_gzip;

/// The headers that could get a response which is only a part of the whole, or which is not HTTP.
const OBSCURING_HEADERS: [&str; 4] = ["if-range", "range", "upgrade", "x-goog-fieldmask"];
/// The headers that describe the bytes of the client's body.
const BODY_HEADERS: [&str; 5] =
    ["content-digest", "content-encoding", "content-md5", "digest", "repr-digest"];

/// A function that is called with the name and the value of each header.
type Emit<'a> = &'a mut dyn FnMut(&[u8], &[u8]);

/// How the headers of one request are changed.
#[derive(Clone, Copy)]
pub(super) struct HeaderEdits {
    /// Whether the upstream is offered gzip, if the request accepts that. No other encoding is ever offered.
    pub(super) allows_gzip: bool,
    /// Whether the body has been replaced with one that is not compressed.
    pub(super) has_new_body: bool,
}

impl HeaderEdits {
    /// Calls `emit` with each header to send. `for_each_header` lists the headers as they are without the changes.
    pub(super) fn apply(self, for_each_header: impl FnOnce(Emit<'_>), emit: Emit<'_>) {
        let mut offers_gzip = false;
        for_each_header(&mut |name, value| {
            let is_any_of = |names: &[&str]| names.iter().any(|known| is_spelling_of(name, known));
            let is_removed = is_any_of(&OBSCURING_HEADERS) || (self.has_new_body && is_any_of(&BODY_HEADERS));
            if is_any_of(&["accept-encoding"]) {
                offers_gzip |= self.allows_gzip && accepts_gzip(value);
            } else if !is_removed {
                emit(name, value);
            }
        });
        // A request without this header would allow any encoding.
        emit(b"Accept-Encoding", if offers_gzip { b"gzip" } else { b"identity" });
    }
}

/// Returns whether a server may take `name` for the header `known`, which is in lower case. Some servers read `_`
/// as `-`.
fn is_spelling_of(name: &[u8], known: &str) -> bool {
    let normalized = name.iter().map(|&byte| if byte == b'_' { b'-' } else { byte.to_ascii_lowercase() });
    normalized.eq(known.bytes())
}
