//! What the fuzzer checks of the URL to which a `rewrite` redirects.

use super::escape::{decode_redirect, keep_on_site};
use crate::http::header::header_value;

/// Reads `input` as a URL that the client has chosen. A browser must not take a path for another site.
pub(crate) fn check(input: &[u8]) {
    let mut url = decode_redirect(input);
    keep_on_site(&mut url);
    if let [b'/', rest @ ..] = header_value(&url).as_bytes() {
        // A browser drops the tabs in a URL.
        let second = rest.iter().find(|&&byte| byte != b'\t');
        assert!(!matches!(second, Some(b'/' | b'\\')));
    }
}
