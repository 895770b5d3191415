//! The status page, which the admin server serves at `/`.
//!
//! The HTML, CSS and JavaScript files in this folder are compiled into the program and joined into one
//! document. The page loads no other file, so it works without internet access and under any path prefix.
//! Its script polls the JSON API and draws the answers.

use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::header::{CONTENT_SECURITY_POLICY, REFERRER_POLICY};
use sha2::{Digest, Sha256};

use super::openapi_components::AccessErrors;
use super::reply::Reply;

/// The page's markup, with one empty style element and one empty script element.
const HTML: &str = include_str!("index.html");

const STYLE: &str = include_str!("style.css");

/// The scripts, joined into one JavaScript module. They share one scope, and each file uses only names
/// that it or an earlier file defines.
const SCRIPT: &str = concat!(
    include_str!("dom.js"),
    include_str!("format.js"),
    include_str!("rates.js"),
    include_str!("history.js"),
    include_str!("charts.js"),
    include_str!("widgets.js"),
    include_str!("tables.js"),
    include_str!("trends.js"),
    include_str!("events.js"),
    include_str!("traffic.js"),
    include_str!("series.js"),
    include_str!("tenants.js"),
    include_str!("quotas.js"),
    include_str!("health.js"),
    include_str!("processes.js"),
    include_str!("faults.js"),
    include_str!("api.js"),
    include_str!("polling.js"),
    include_str!("main.js"),
);

/// The whole page, with the style and the script inserted.
static DOCUMENT: LazyLock<String> = LazyLock::new(|| {
    let with_style = HTML.replacen("</style>", &format!("{STYLE}</style>"), 1);
    with_style.replacen("</script>", &format!("{SCRIPT}</script>"), 1)
});

/// The page's `Content-Security-Policy`. The page shows text that the proxy's clients chose, such as label
/// values. So the policy allows only the page's own script and style, and its Trusted Types directives
/// keep the script from turning a string into markup.
static SECURITY_POLICY: LazyLock<String> = LazyLock::new(|| {
    let script_hash = policy_hash(SCRIPT);
    let style_hash = policy_hash(STYLE);
    format!(
        "default-src 'none'; script-src 'sha256-{script_hash}'; style-src 'sha256-{style_hash}'; \
        img-src data:; connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
        require-trusted-types-for 'script'; trusted-types 'none'"
    )
});

/// Returns the base64 SHA-256 by which a security policy allows an inline script or style.
fn policy_hash(source: &str) -> String {
    // A browser turns CRLF into LF before it hashes, and a Git checkout may have given the files CRLF.
    let normalized = source.replace("\r\n", "\n");
    BASE64_STANDARD.encode(Sha256::digest(normalized))
}

/// Get the status page
#[utoipa::path(
    get,
    path = "/",
    operation_id = "page",
    tag = "instance",
    responses(
        (status = 200, description = "An HTML page that loads no other file.", content(("text/html"))),
        AccessErrors,
    ),
)]
pub(super) fn status_page() -> Reply {
    Reply::new("text/html; charset=utf-8", DOCUMENT.as_str())
        .with_header(CONTENT_SECURITY_POLICY, SECURITY_POLICY.as_str())
        .with_header(REFERRER_POLICY, "no-referrer")
}
