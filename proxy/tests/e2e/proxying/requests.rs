//! Requests that need more than one write or another protocol to compare with nginx. `nginx.rs` has the rest.
//!
//! In the text of a conf, `@` stands for the test's own loopback address. `SideBySide` runs an upstream on port
//! 18091, which answers with the request line and the headers that it got.

use shmeter_test_kit::{Client, stdout_of};

use crate::harness::{DEFAULT_CONF, Sandbox, SideBySide, TestConf, assert_contains};

#[test]
fn the_cookie_fields_of_an_http2_request_are_joined_with_semicolons() {
    let sandbox = Sandbox::new();
    let http = "
        server {
            listen @:PORT http2;
            location /passed { proxy_pass http://@:18091; }
            location /set { proxy_pass http://@:18091; proxy_set_header Cookie $http_cookie; }
        }";
    let proxies = SideBySide::start(&sandbox, http);
    for (_, address) in proxies.names_and_addresses() {
        for path in ["passed", "set"] {
            let url = format!("http://{address}/{path}");
            let mut curl = sandbox.curl(&["--http2-prior-knowledge", &url]);
            curl.args(["-H", "Cookie: a=b", "-H", "Cookie: c=d"]);
            assert_contains(&stdout_of(&mut curl).to_lowercase(), "\ncookie: a=b; c=d");
        }
    }
}

#[test]
fn a_return_does_not_mind_the_size_of_a_body_where_nginx_does_not() {
    let sandbox = Sandbox::new();
    let http = "
        client_max_body_size 1k;
        server { listen @:PORT; server_name moved; return 301 https://new/; }
        server { listen @:PORT; server_name located; location / { return 204; } }";
    let proxies = SideBySide::start(&sandbox, http);
    let with_length = format!("Content-Length: 2000000\r\n\r\n{}", "x".repeat(2_000_000));
    let in_chunks = format!("Transfer-Encoding: chunked\r\n\r\n1000\r\n{}\r\n0\r\n\r\n", "x".repeat(0x1000));
    for (name, address) in proxies.names_and_addresses() {
        for (host, rest, expected) in [
            ("moved", &*with_length, 301),
            ("moved", "Content-Length: 2000000\r\n\r\n", 301),
            ("moved", &*in_chunks, 301),
            ("located", &*in_chunks, 204),
            ("located", "Content-Length: 2000000\r\n\r\n", 413),
        ] {
            let request = format!("POST / HTTP/1.1\r\nHost: {host}\r\n{rest}");
            let status = Client::new(address).send(request).receive().status;
            assert_eq!(status, expected, "{name}, {host}, {}", rest.lines().next().unwrap());
        }
    }
}

#[test]
fn a_target_that_http2_cannot_carry_is_encoded_for_an_http2_upstream() {
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(TestConf {
        http: "server { listen @:18444 http2; return 200 $request_uri; }",
        server: "location /h2 { proxy_pass http://@:18444; proxy_http_version 2; }",
        ..DEFAULT_CONF
    });
    assert_eq!(sandbox.get(r#"/h2?filter={"id":1}"#).text(), "/h2?filter={%22id%22:1}");
}
