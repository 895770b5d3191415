//! What reaches the client of an upstream's response, compared with what nginx passes on.
//!
//! Each request is followed at once by a second on the same connection. That one is answered properly only if
//! the first response ended where its head said that it would.
//!
//! In the text of a conf, `@` stands for the test's own loopback address.

use std::net::SocketAddr;

use shmeter_test_kit::Client;

use super::scripted_upstream::{self, UPSTREAM_BLOCK, respond_with};
use crate::harness::{Sandbox, SideBySide};

const SERVER_BLOCK: &str = r#"
    server {
        listen @:PORT;
        proxy_http_version 1.1;
        location / { proxy_pass http://scripted; }
        location /app/ { proxy_pass http://scripted/v1/; }
        location /emptied {
            proxy_pass http://scripted;
            add_header ETag "";
            add_header Last-Modified "";
            add_header Cache-Control "";
        }
        location /added {
            proxy_pass http://scripted;
            add_header ETag first;
            add_header ETag new;
            add_header Last-Modified new;
            add_header Cache-Control new;
        }
        location /next { return 200 next; }
    }"#;

const SECOND_REQUEST: &str = "GET /next HTTP/1.1\r\nHost: test\r\nConnection: close\r\n\r\n";
const CHUNKS: &str = "2\r\nhi\r\n0\r\n\r\n";

fn start(sandbox: &Sandbox) -> SideBySide<'_> {
    scripted_upstream::start(sandbox);
    SideBySide::start(sandbox, &format!("{UPSTREAM_BLOCK} {SERVER_BLOCK}"))
}

fn response(status: u16, headers: &str, body: &str) -> String {
    format!("HTTP/1.1 {status} Reason\r\n{headers}\r\n\r\n{body}")
}

/// Returns the bytes that the proxy at `address` sends for a request that its upstream answers with
/// `response`, and for the second request.
fn received(address: SocketAddr, method_and_target: &str, response: &str) -> String {
    let request = format!("{method_and_target} HTTP/1.1\r\nHost: test\r\n{}\r\n", respond_with(response));
    String::from_utf8(Client::new(address).send(request + SECOND_REQUEST).read_until_closed()).unwrap()
}

/// Describes the first response in `received` as `STATUS | HEADER | ... | BODY`. The headers are sorted and
/// in lower case, and those that every response has are left out.
#[track_caller]
fn describe(received: &str) -> String {
    assert!(received.ends_with("\r\n\r\nnext"), "the second request was not answered: {received}");
    let (first_response, _) = received.rsplit_once("HTTP/1.1 200 OK").unwrap();
    let (head, body) = first_response.split_once("\r\n\r\n").unwrap();
    let (status_line, headers) = head.split_once("\r\n").unwrap();

    let is_routine =
        |line: &str| ["date:", "server:", "connection: keep-alive"].iter().any(|text| line.starts_with(text));
    let mut parts: Vec<String> =
        headers.lines().map(str::to_lowercase).filter(|line| !is_routine(line)).collect();
    parts.sort();
    parts.insert(0, status_line.split(' ').nth(1).unwrap().to_owned());
    if !body.is_empty() {
        parts.push(body.to_owned());
    }
    parts.join(" | ")
}

/// Asserts that both proxies pass `response` on as `expected`, which is in the form of [`describe`].
#[track_caller]
fn assert_both(proxies: &SideBySide, method_and_target: &str, response: &str, expected: &str) {
    for (name, address) in proxies.names_and_addresses() {
        let actual = describe(&received(address, method_and_target, response));
        assert_eq!(actual, expected, "{name}, for {method_and_target} and {response:?}");
    }
}

#[test]
fn a_response_without_a_body_never_announces_chunks() {
    let sandbox = Sandbox::new();
    let proxies = start(&sandbox);
    let chunked = "Transfer-Encoding: chunked";
    assert_both(&proxies, "GET /", &response(204, chunked, ""), "204");
    assert_both(&proxies, "GET /", &response(304, chunked, ""), "304");
    assert_both(&proxies, "HEAD /", &response(200, chunked, ""), "200");
    // These lengths describe the body that a plain `GET` would have had.
    assert_both(&proxies, "GET /", &response(304, "Content-Length: 5", ""), "304 | content-length: 5");
    assert_both(&proxies, "HEAD /", &response(200, "Content-Length: 5", ""), "200 | content-length: 5");

    let shmeter = proxies.shmeter_address();
    assert_eq!(describe(&received(shmeter, "GET /", &response(204, "Content-Length: 5", ""))), "204");
}

#[test]
fn the_framing_and_the_hop_by_hop_headers_of_a_response_are_the_proxys_own() {
    let sandbox = Sandbox::new();
    let proxies = start(&sandbox);
    let in_chunks = format!("200 | transfer-encoding: chunked | {CHUNKS}");
    let with_keep_alive = "Transfer-Encoding: CHUNKED\r\nKeep-Alive: timeout=1\r\nConnection: close";
    assert_both(&proxies, "GET /", &response(200, with_keep_alive, CHUNKS), &in_chunks);

    let shmeter = proxies.shmeter_address();
    let headers = "Transfer-Encoding: chunked\r\nContent-Length: 1\r\nTE: gzip\r\nProxy-Connection: close\r\n\
        Connection: Upgrade\r\nUpgrade: h2c";
    assert_eq!(describe(&received(shmeter, "GET /", &response(200, headers, CHUNKS))), in_chunks);

    let hints = "Link: a\r\nConnection: X-Hop\r\nX-Hop: 1\r\nKeep-Alive: 1\r\nTransfer-Encoding: chunked";
    let both = response(103, hints, "") + &response(204, "A: b", "");
    let received = received(shmeter, "GET /", &both);
    assert!(received.starts_with("HTTP/1.1 103 Reason\r\nLink: a\r\n\r\nHTTP/1.1 204 "), "{received}");
}

/// nginx does the same from version 1.23.
#[test]
fn a_transfer_coding_that_cannot_be_decoded_gives_502() {
    let sandbox = Sandbox::new();
    let proxies = start(&sandbox);
    for coding in
        ["foo", "identity", "gzip, chunked", "chunked, gzip", "chunked\r\nTransfer-Encoding: chunked"]
    {
        let response = response(200, &format!("Transfer-Encoding: {coding}"), CHUNKS);
        let received = received(proxies.shmeter_address(), "GET /", &response);
        assert!(received.starts_with("HTTP/1.1 502 "), "{coding}: {received}");
    }
    sandbox.wait_for_log("a Transfer-Encoding other than chunked");
}

#[test]
fn a_426_keeps_the_upgrade_that_it_asks_for() {
    let sandbox = Sandbox::new();
    let proxies = start(&sandbox);
    let response = response(426, "Connection: Upgrade\r\nUpgrade: websocket\r\nContent-Length: 0", "");
    assert_both(&proxies, "GET /", &response, "426 | content-length: 0 | upgrade: websocket");
}

#[test]
fn add_header_replaces_or_removes_only_the_etag_and_the_last_modified() {
    let sandbox = Sandbox::new();
    let proxies = start(&sandbox);
    let headers = "ETag: old\r\nLast-Modified: old\r\nCache-Control: old";
    assert_both(&proxies, "GET /emptied", &response(204, headers, ""), "204 | cache-control: old");
    let expected = "204 | cache-control: new | cache-control: old | etag: new | last-modified: new";
    assert_both(&proxies, "GET /added", &response(204, headers, ""), expected);

    let error = response(404, "ETag: old\r\nContent-Length: 0", "");
    assert_both(&proxies, "GET /emptied", &error, "404 | content-length: 0 | etag: old");
}

#[test]
fn the_upstreams_own_url_is_rewritten_in_refresh_and_in_location() {
    let sandbox = Sandbox::new();
    let proxies = start(&sandbox);
    for (target, header, expected) in [
        ("/", "Refresh: 5; url=http://scripted/v1/x", "refresh: 5; url=/v1/x"),
        ("/app/", "Refresh: 5;URL=http://scripted/v1/x?y", "refresh: 5;url=/app/x?y"),
        ("/app/", "Refresh: 5; url=http://scripted/v2/x", "refresh: 5; url=http://scripted/v2/x"),
        ("/app/", "Refresh: 5", "refresh: 5"),
        ("/app/", "Location: http://scripted.test/v1/x", "location: http://scripted.test/v1/x"),
        ("/app/", "Content-Location: http://scripted/v1/x", "content-location: http://scripted/v1/x"),
    ] {
        let request = format!("GET {target}");
        assert_both(&proxies, &request, &response(204, header, ""), &format!("204 | {expected}"));
    }

    // nginx makes a `Location` absolute, and shmeter leaves it relative.
    let two_locations = response(204, "Location: http://scripted/v1/a\r\nLocation: /b", "");
    let received = received(proxies.shmeter_address(), "GET /app/", &two_locations);
    assert_eq!(describe(&received), "204 | location: /app/a | location: /b");
}

#[test]
fn a_response_may_have_hundreds_of_headers() {
    let sandbox = Sandbox::new();
    let proxies = start(&sandbox);
    // Pingora's own limit is 256.
    for count in [254, 255, 256, 300] {
        let headers: Vec<String> = (0..count).map(|number| format!("x-{number:03}: a")).collect();
        let all_headers = format!("{}\r\nContent-Length: 2", headers.join("\r\n"));
        let expected_head = format!("200 | content-length: 2 | {}", headers.join(" | "));
        assert_both(&proxies, "GET /", &response(200, &all_headers, "hi"), &format!("{expected_head} | hi"));
        assert_both(&proxies, "HEAD /", &response(200, &all_headers, ""), &expected_head);
    }
}
