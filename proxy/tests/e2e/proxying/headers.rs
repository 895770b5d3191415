//! Which headers the proxy adds, changes and drops, on the way to the upstream and on the way back.
//!
//! The mock upstream acts on the end of a request's path: `/echo` returns the request as the body,
//! `/status/N` gets status N, and `/chunked` returns `hello` in chunks. It sends a request header
//! `Reply-NAME` back as the response header `NAME`.

use shmeter_test_kit::Headers;

use crate::harness::{DEFAULT_CONF, Sandbox, TestConf, assert_contains};

#[test]
fn headers_are_set_inherited_and_dropped() {
    let sandbox = Sandbox::new();
    // As in nginx, a location inherits these directives only if it has none of that kind itself.
    let server = r#"
        proxy_set_header X-Outer 1;
        add_header X-Outer 1;
        location /inner {
            proxy_pass http://app;
            proxy_set_header Host $host;
            proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for;
            proxy_set_header X-Secret "";
            proxy_set_header X-Path $uri;
            add_header X-Good $status;
            add_header X-Always $status always;
        }"#;
    let _instance = sandbox.start(TestConf { server, ..DEFAULT_CONF });
    let headers: Headers = &[("X-Secret", b"s"), ("X_Under", b"u"), ("X-Forwarded-For", b"10.0.0.1")];

    // The default conf's `location /` inherits from the server. It sets no `Host`, so the upstream gets its
    // own name, `app`.
    let response = sandbox.client().get_with_headers("/echo", headers);
    let upstream_request = response.text();
    assert_contains(&upstream_request, "\nHost: app\r");
    assert_contains(&upstream_request, "\nX-Outer: 1\r");
    assert_contains(&upstream_request, "\nX-Secret: s\r");
    assert!(!upstream_request.contains("Under"), "a header with an underscore in its name is dropped");
    assert!(response.header("x-outer").is_some());

    // This path decodes to a line break, which must not be able to start a new header through `$uri`.
    let response = sandbox.client().get_with_headers("/inner/%0d%0aEvil:%201/echo", headers);
    let upstream_request = response.text();
    // The tests' client sends `Host: test`.
    assert_contains(&upstream_request, "\nHost: test\r");
    assert_contains(&upstream_request, "\nX-Forwarded-For: 10.0.0.1, 127.");
    assert_contains(&upstream_request, "\nX-Path: /inner/%0D%0AEvil: 1/echo\r");
    assert!(!upstream_request.contains("X-Outer"));
    assert!(!upstream_request.contains("X-Secret"));
    assert_eq!(response.header("x-outer"), None);
    assert_eq!(response.header("x-good"), Some("200"));
    assert_eq!(response.header("x-always"), Some("200"));

    // An error response gets only the headers that are marked `always`.
    let error_response = sandbox.get("/inner/status/500");
    assert_eq!(error_response.header("x-outer"), None);
    assert_eq!(error_response.header("x-good"), None);
    assert_eq!(error_response.header("x-always"), Some("500"));
}

#[test]
fn an_upstreams_chunking_and_hop_by_hop_headers_do_not_reach_the_client() {
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(DEFAULT_CONF);

    // HTTP/1.0 has no chunked encoding, so the proxy has to decode it.
    let response = sandbox.client().send("GET /chunked HTTP/1.0\r\n\r\n").read_until_closed();
    let response = String::from_utf8(response).unwrap();
    assert!(response.ends_with("\r\n\r\nhello"), "{response}");
    assert!(!response.contains("chunked"), "{response}");

    // A header that `Connection` names is for one hop only, and `X-Accel-*` headers are for the proxy.
    let headers: Headers = &[
        ("Reply-X-Accel-Redirect", b"/internal"),
        ("Reply-Connection", b"x-hop"),
        ("Reply-X-Hop", b"1"),
        ("Reply-Keep-Alive", b"timeout=2"),
    ];
    let response = sandbox.client().get_with_headers("/", headers);
    for name in ["x-hop", "keep-alive", "x-accel-redirect"] {
        assert_eq!(response.header(name), None, "{name}");
    }
}

#[test]
fn a_clients_hop_by_hop_headers_do_not_reach_the_upstream() {
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(DEFAULT_CONF);
    let headers: Headers = &[
        ("Connection", b"keep-alive, X-Hop"),
        ("X-Hop", b"1"),
        ("Keep-Alive", b"timeout=2"),
        ("Proxy-Authorization", b"Basic dXNlcg=="),
        ("X-Kept", b"1"),
    ];

    let upstream_request = sandbox.client().get_with_headers("/echo", headers).text();

    assert_contains(&upstream_request, "\nX-Kept: 1\r");
    for name in ["X-Hop", "Keep-Alive", "Proxy-Authorization"] {
        assert!(!upstream_request.contains(name), "{upstream_request}");
    }
}

#[test]
fn a_connection_header_cannot_remove_what_an_earlier_proxy_has_set() {
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(DEFAULT_CONF);
    // The proxy drops each header that `Connection` names. A client must not be able to have these dropped,
    // so such a request is refused.
    for name in ["Host", "X-Forwarded-For", "x-forwarded-proto"] {
        let response = sandbox.client().get_with_headers("/echo", &[("Connection", name.as_bytes())]);
        assert_eq!(response.status, 400, "{name}");
    }
}
