//! TLS, both from clients to the proxy and from the proxy to upstream servers.
//!
//! In the text of a conf, `@` stands for the test's own loopback address. `tls_server_block` returns a server
//! called `a.test`, which listens with TLS on port 18443. `create_certificate(STEM, HOST)` writes `STEM.pem`
//! and `STEM.key`, which curl trusts through `ca.pem`.

mod certificates;
mod client_certificates;
mod listeners;
mod settings;
mod upstreams;

use shmeter_test_kit::{stdout_of, wait_until};

use super::tls_server::tls_server_block;
use crate::harness::{DEFAULT_CONF, Sandbox, TestConf, assert_contains};

/// Returns whether curl accepts the certificate that the proxy presents for `host`.
fn has_valid_certificate(sandbox: &Sandbox, host: &str) -> bool {
    sandbox.curl(&[&format!("https://{host}:18443")]).output().unwrap().status.success()
}

#[test]
fn each_server_name_has_its_certificate_and_a_reload_reads_them_again() {
    let sandbox = Sandbox::new();
    sandbox.create_certificate("b", "*.b.test");
    let default_server = tls_server_block(&sandbox, "location / { return 200 \"a $ssl_protocol\"; }");
    let http = format!(
        "{default_server}
        server {{
            listen @:18443 ssl http2;
            server_name *.b.test;
            ssl_certificate b.pem;
            ssl_certificate_key b.key;
            location / {{ return 200 b; }}
        }}"
    );
    let _instance = sandbox.start(TestConf { http: &http, ..DEFAULT_CONF });
    assert_eq!(stdout_of(&mut sandbox.curl(&["https://a.test:18443"])), "a TLSv1.3");
    assert_eq!(stdout_of(&mut sandbox.curl(&["--tls-max", "1.2", "https://a.test:18443"])), "a TLSv1.2");
    assert_eq!(stdout_of(&mut sandbox.curl(&["https://x.b.test:18443"])), "b");
    // An unknown name gets the default server's certificate, which is for `a.test`.
    assert!(!has_valid_certificate(&sandbox, "c.test"));

    // This overwrites the default server's files with a certificate for another name.
    sandbox.create_certificate("a", "c.test");
    sandbox.run(&["-s", "reload"]);
    wait_until("the default server has its new certificate", || {
        has_valid_certificate(&sandbox, "c.test") && !has_valid_certificate(&sandbox, "a.test")
    });

    // A key that does not match its certificate is an error in the conf.
    std::fs::copy(sandbox.path("b.key"), sandbox.path("a.key")).unwrap();
    assert_contains(&sandbox.run_failing(&["-t"]), "a.key");
}

#[test]
fn an_upstreams_certificate_is_verified_unless_the_conf_says_not_to() {
    let sandbox = Sandbox::new();
    // The proxy is its own upstream: its plain HTTP server, whose directives are in `server`, passes requests
    // to this TLS server.
    let http = tls_server_block(&sandbox, "location / { return 200 \"$scheme $server_protocol\"; }");
    let server = "
        proxy_ssl_verify on;
        proxy_ssl_name a.test;
        location /good {
            proxy_pass https://@:18443;
            proxy_ssl_trusted_certificate ca.pem;
        }
        location /h2 {
            proxy_pass https://@:18443;
            proxy_ssl_trusted_certificate ca.pem;
            proxy_http_version 2;
        }
        location /wrong-name {
            proxy_pass https://@:18443;
            proxy_ssl_trusted_certificate ca.pem;
            proxy_ssl_name b.test;
        }
        location /untrusted { proxy_pass https://@:18443; }
        location /unverified { proxy_pass https://@:18443; proxy_ssl_verify off; }";
    // With a single writer, all the requests share its idle connections, which the last checks rely on.
    let _instance = sandbox.start(TestConf { writers: 1, http: &http, server, ..DEFAULT_CONF });
    assert_eq!(sandbox.get("/good").text(), "https HTTP/1.1");
    assert_eq!(sandbox.get("/h2").text(), "https HTTP/2.0");
    assert_eq!(sandbox.get("/unverified").status, 200);

    // The requests above left idle connections to the same address. Reusing one would skip the check of the
    // certificate.
    assert_eq!(sandbox.get("/wrong-name").status, 502);
    assert_eq!(sandbox.get("/untrusted").status, 502);
    sandbox.wait_for_log("TLS fails");
}
