//! What the fuzzer checks of the parsers of an upstream's response headers.

use percent_encoding::percent_decode;

use super::accel_redirect;
use super::cookies::Cookie;
use super::redirects::find_refresh_url;
use crate::http::is_safe_path;

/// Reads `input` as the value of `Set-Cookie`, of `Refresh` and of `X-Accel-Redirect`.
pub(crate) fn check(input: &[u8]) {
    // Flags that a cookie has been given already change nothing.
    if let Some(rewritten) = with_flags(input) {
        assert_eq!(with_flags(&rewritten).as_ref(), Some(&rewritten));
    }
    if let Some(start) = find_refresh_url(input) {
        assert!(input[..start].to_ascii_lowercase().ends_with(b"url="));
    }
    if accel_redirect::parse(input).is_some() && !input.starts_with(b"@") {
        let path = input.split(|&byte| byte == b'?').next().unwrap_or_default();
        assert!(is_safe_path(&percent_decode(path).collect::<Vec<_>>()));
    }
}

fn with_flags(header: &[u8]) -> Option<Vec<u8>> {
    let mut cookie = Cookie::parse(header)?;
    cookie.apply_flags(&["nosecure", "httponly", "samesite=strict"]);
    Some(cookie.to_bytes())
}
