//! The percent-encoding that nginx applies to, and removes from, the text that a script builds.

use percent_encoding::{AsciiSet, percent_decode, percent_encode};
use shmeter_pingora::request::target::Target;
use shmeter_pingora::vars::{Scope, Template, Text};

use crate::http::uri::ESCAPED_IN_PATH;

/// The ASCII characters that must be escaped in a query's argument. Bytes outside ASCII are always escaped.
const ESCAPED_IN_ARGUMENT: &AsciiSet = &ESCAPED_IN_PATH.add(b'&').add(b'+').add(b';');

/// Renders `template` for use in a URL. `$1` to `$9` usually hold parts of the decoded path, so they are
/// encoded again. As in nginx, that is done only if the client's path has a `%` or a `+`.
pub(super) fn render_for_url(template: &Template, scope: &Scope<'_>) -> Text {
    let clients_path = Target::of(scope.request()).path;
    if !clients_path.iter().any(|byte| matches!(byte, b'%' | b'+')) {
        return template.render(scope);
    }
    let mut text = Text::new();
    template.append_escaping_groups(scope, &mut text, |group, output| {
        for piece in percent_encode(group, ESCAPED_IN_ARGUMENT) {
            output.extend_from_slice(piece.as_bytes());
        }
    });
    text
}

/// Decodes the printable characters in the URL of a redirect, up to its first `?`. Spaces, `!`, `"`, `#`, `$`
/// and `%` stay encoded. This is what lets nginx's `rewrite ^ $arg_url? redirect` work.
pub(super) fn decode_redirect(url: &[u8]) -> Vec<u8> {
    let mut decoded = Vec::with_capacity(url.len());
    let mut rest = url;
    while let Some(&first) = rest.first() {
        let escaped = rest.get(..3).and_then(|escape| percent_decode(escape).next());
        let (byte, length) = match escaped {
            Some(byte @ b'&'..=b'~') if first == b'%' => (byte, 3),
            _ => (first, 1),
        };
        decoded.push(byte);
        rest = &rest[length..];
        if byte == b'?' {
            break;
        }
    }
    decoded.extend_from_slice(rest);
    decoded
}

/// Makes sure that a browser reads `url` as a path on this site, if it starts with a slash. A browser drops
/// tabs, and then takes `//host` and `/\host` for another site.
pub(super) fn keep_on_site(url: &mut Vec<u8>) {
    if let [b'/', second @ (b'/' | b'\\' | b'\t'), ..] = url[..] {
        url.splice(1..2, percent_encoding::percent_encode_byte(second).bytes());
    }
}
