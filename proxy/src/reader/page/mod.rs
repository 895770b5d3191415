//! The status page, put together as one document that loads nothing else.

use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::StatusCode;
use http::header::{CONTENT_SECURITY_POLICY, REFERRER_POLICY};
use rustls::crypto::ring::cipher_suite::TLS13_AES_128_GCM_SHA256;

use super::Reply;

const STYLE: &str = include_str!("style.css");
/// These share one scope, and each uses only those before it.
const SCRIPT: &str = concat!(
    include_str!("dom.js"),
    include_str!("format.js"),
    include_str!("rates.js"),
    include_str!("charts.js"),
    include_str!("parts.js"),
    include_str!("traffic.js"),
    include_str!("series.js"),
    include_str!("health.js"),
    include_str!("main.js"),
);

static DOCUMENT: LazyLock<String> = LazyLock::new(|| {
    let styled = include_str!("index.html").replacen("</style>", &format!("{STYLE}</style>"), 1);
    styled.replacen("</script>", &format!("{SCRIPT}</script>"), 1)
});

/// Only this script and this style apply, and the script cannot turn a string into markup.
static POLICY: LazyLock<String> = LazyLock::new(|| {
    format!(
        "default-src 'none'; script-src 'sha256-{}'; style-src 'sha256-{}'; img-src data:; connect-src 'self'; \
        base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
        require-trusted-types-for 'script'; trusted-types 'none'",
        digest(SCRIPT),
        digest(STYLE),
    )
});

/// A browser hashes what it has parsed, which has no CRLF even if the checkout did.
fn digest(text: &str) -> String {
    // The suite lends its SHA-256, which saves a dependency.
    let sha256 = TLS13_AES_128_GCM_SHA256.tls13().map(|suite| suite.common.hash_provider);
    let digest = sha256.map(|sha256| sha256.hash(text.replace("\r\n", "\n").as_bytes()));
    digest.map(|digest| BASE64_STANDARD.encode(digest)).unwrap_or_default()
}

pub(super) fn reply() -> Reply {
    Reply::new(StatusCode::OK, "text/html; charset=utf-8", DOCUMENT.as_str())
        .with(CONTENT_SECURITY_POLICY, &*POLICY)
        .with(REFERRER_POLICY, "no-referrer")
}
