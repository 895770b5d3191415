//! `error_page`, and the named locations that it leads to.
//!
//! In the text of a conf, `@` stands for the test's own loopback address, and `(at)` for a real `@`. Nothing
//! listens on port 1. In a comparison with nginx, the upstream on port 18091 answers `one METHOD TARGET`.

use std::io::{BufReader, Read, Write};
use std::net::TcpListener;

use shmeter_test_kit::{Client, read_head};

use super::assert_both_answer;
use crate::harness::{DEFAULT_CONF, Sandbox, SideBySide, TestConf};

const HTTP_BLOCK: &str = r#"server {
    listen @:PORT;
    absolute_redirect off;
    error_page 400 413 /page;
    error_page 410 /page?from=$uri;
    location /page { internal; add_header X-Mark page always; return 200 "page $request_method $args"; }
    location /gone { return 410; }
    location /text { return 410 own; }
    location /shadowed { error_page 404 /page; return 410; }
    location /fixed { error_page 404 =202 /page; return 404; }
    location /own { error_page 404 = /page; return 404; }
    location /empty { error_page 405 /no-content; return 405; }
    location /no-content { return 204; }
    location /drops-body { error_page 404 =204 /page; return 404; }
    location /url { error_page 403 https://a.test/; error_page 404 =301 https://b.test/; if ($arg_a) { return 403; } return 404; }
    location /moved { error_page 302 /page; return 302 /new; }
    location /down { error_page 502 /page; proxy_pass http://@:1; }
    location /fallback { error_page 502 = (at)other; proxy_pass http://@:1; }
    location /proxied { error_page 503 /upstream?a; return 503; }
    location /upstream { proxy_pass http://@:18091; }
    location /status { error_page 502 (at)status; proxy_pass http://@:1; }
    location /nameless { error_page 404 (at)missing; return 404; }
    location /once { error_page 404 /gone; return 404; }
    location /twice { recursive_error_pages on; error_page 404 /gone; return 404; }
    location /cycle { recursive_error_pages on; error_page 404 /cycle; return 404; }
    location /branch { if ($arg_a) { error_page 404 /page; } return 404; }
    location /denied { deny all; error_page 403 = /denied/why; proxy_pass http://@:18091; location /denied/why { return 302 /login; } }
    location /small { client_max_body_size 1; proxy_pass http://@:18091; }
    location (at)other { proxy_pass http://@:18091; }
    location (at)status { return 200 "failed $status $upstream_status $uri"; }
}"#;

#[test]
fn error_pages_replace_responses_as_in_nginx() {
    let sandbox = Sandbox::new();
    assert_both_answer(
        &SideBySide::start(&sandbox, HTTP_BLOCK),
        "POST /gone?dropped => 410 x-mark=page page GET from=/gone
        /text => 410 own
        /shadowed => 410
        /fixed => 202 x-mark=page page GET
        /own => 200 x-mark=page page GET
        /empty => 405
        /drops-body => 204 x-mark=page
        /url?a=1 => 302 location=https://a.test/
        /url => 301 location=https://b.test/
        /moved => 302 location=/new x-mark=page page GET
        /down => 502 x-mark=page page GET
        PUT /fallback/a%2Fb?c => 200 one PUT /fallback/a%2Fb?c
        POST /proxied => 503 one GET /upstream?a
        /status => 502 failed 502 502 /status
        /nameless => 500
        /once => 410
        /twice => 410 x-mark=page page GET from=/gone
        /cycle => 500
        /branch => 404
        /branch?a=1 => 404 x-mark=page page GET
        /denied => 302 location=/login
        /../above => 400 x-mark=page page GET",
    );
}

#[test]
fn a_body_that_is_too_large_gets_its_page_as_in_nginx() {
    let sandbox = Sandbox::new();
    let proxies =
        SideBySide::start(&sandbox, &HTTP_BLOCK.replace("absolute_redirect off", "client_max_body_size 2"));
    for (name, address) in proxies.names_and_addresses() {
        let response = Client::new(address).request("POST", "/small", &[], b"too large");
        assert_eq!((response.status, response.text().as_str()), (413, "page GET "), "{name}");
    }
}

#[test]
fn a_named_location_gets_the_body_that_the_failed_upstream_was_sent() {
    let sandbox = Sandbox::new();
    let listener = TcpListener::bind(sandbox.address(18082)).unwrap();
    let _instance = sandbox.start(TestConf {
        server: "location /drop { error_page 502 = (at)other; proxy_pass http://app; }
            location (at)other { proxy_pass http://@:18082; }",
        ..DEFAULT_CONF
    });
    let mut client = sandbox.client();
    client.send("POST /drop HTTP/1.1\r\nHost: test\r\nContent-Length: 5\r\n\r\nhello");

    let mut upstream = BufReader::new(listener.accept().unwrap().0);
    assert!(read_head(&mut upstream).unwrap().starts_with(b"POST /drop "));
    let mut body = [0; 5];
    upstream.read_exact(&mut body).unwrap();
    assert_eq!(&body, b"hello");
    upstream.get_mut().write_all(b"HTTP/1.1 204 No Content\r\n\r\n").unwrap();
    assert_eq!(client.receive().status, 204);
}

#[test]
fn the_page_for_a_malformed_request_ends_the_connection() {
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(TestConf {
        server: "error_page 400 (at)bad; location (at)bad { return 200 malformed; }",
        ..DEFAULT_CONF
    });
    let mut client = sandbox.client();
    client.send("POST / HTTP/1.1\r\nHost: test\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\n");
    let response = String::from_utf8(client.read_until_closed()).unwrap();
    assert!(response.starts_with("HTTP/1.1 400") && response.ends_with("\r\n\r\nmalformed"), "{response}");
}
