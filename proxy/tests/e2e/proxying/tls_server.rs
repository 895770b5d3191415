//! A `server` block that speaks every protocol, for the tests of TLS and of streaming.
//!
//! In the text of a conf, `@` stands for the test's own loopback address.

use crate::harness::Sandbox;

/// Creates a certificate for `a.test`, and returns a `server` block for that name with `directives`.
///
/// The server listens with TLS on port 18443, and without TLS on port 18444. Both ports take
/// HTTP/1.1 and HTTP/2.
pub fn tls_server_block(sandbox: &Sandbox, directives: &str) -> String {
    sandbox.create_certificate("a", "a.test");
    format!(
        "server {{
            listen @:18443 ssl http2;
            listen @:18444 http2;
            server_name a.test;
            ssl_certificate a.pem;
            ssl_certificate_key a.key;
            {directives}
        }}"
    )
}
