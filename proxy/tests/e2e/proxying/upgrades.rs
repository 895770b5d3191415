//! Requests to switch to another protocol, compared with what nginx does.
//!
//! In the text of a conf, `@` stands for the test's own loopback address.

use std::io::{BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use shmeter_test_kit::{Client, Headers, WAIT_TIMEOUT, read_head};

use super::scripted_upstream::{self, UPSTREAM_BLOCK, respond_with};
use crate::harness::{DEFAULT_CONF, PROXY_PORT, Sandbox, SideBySide, TestConf, assert_contains};

/// nginx needs the three directives of `/configured` to pass an upgrade on. shmeter needs none.
const SERVER_BLOCK: &str = "
    server {
        listen @:PORT;
        location /configured {
            proxy_pass http://scripted;
            proxy_http_version 1.1;
            proxy_set_header Upgrade $http_upgrade;
            proxy_set_header Connection upgrade;
        }
        location /plain { proxy_pass http://scripted; }
        location /next { return 204; }
    }";

fn start(sandbox: &Sandbox) -> SideBySide<'_> {
    scripted_upstream::start(sandbox);
    SideBySide::start(sandbox, &format!("{UPSTREAM_BLOCK} {SERVER_BLOCK}"))
}

/// Returns the head of a request to upgrade, without its blank line.
fn upgrade_request(target: &str, protocol: &str, response: &str) -> String {
    let respond = respond_with(response);
    format!("GET {target} HTTP/1.1\r\nHost: test\r\nConnection: Upgrade\r\nUpgrade: {protocol}\r\n{respond}")
}

/// Upgrades to `protocol`, and sends `early` in the same write as the request's head. Asserts that the
/// upstream echoes those bytes and later ones.
#[track_caller]
fn assert_tunnel(address: SocketAddr, target: &str, protocol: &str, version: &str, early: &str) {
    let response =
        format!("{version} 101 Switching\r\nConnection: Upgrade\r\nUpgrade: {protocol}\r\n\r\nhello ");
    let request = format!("{}\r\n{early}", upgrade_request(target, protocol, &response));
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(WAIT_TIMEOUT)).unwrap();
    stream.write_all(request.as_bytes()).unwrap();

    let mut reader = BufReader::new(stream.try_clone().unwrap());
    let head = String::from_utf8(read_head(&mut reader).unwrap()).unwrap();
    assert!(head.starts_with("HTTP/1.1 101 "), "{address}, {protocol}: {head}");
    assert_contains(&head, &format!("\r\nUpgrade: {protocol}\r\n"));
    assert_contains(&head.to_lowercase(), "\r\nconnection: upgrade\r\n");

    stream.write_all(b" later").unwrap();
    let expected = format!("hello {early} later");
    let mut echoed = vec![0; expected.len()];
    reader.read_exact(&mut echoed).unwrap();
    assert_eq!(String::from_utf8(echoed).unwrap(), expected, "{address}, {protocol}");
}

#[test]
fn bytes_that_follow_a_request_to_upgrade_reach_the_upstream_after_its_101() {
    let sandbox = Sandbox::new();
    let proxies = start(&sandbox);
    // This is more than the proxy reads ahead of a request.
    let long = "x".repeat(20_000);
    for protocol in ["websocket", "SPDY/3.1", "tcp"] {
        for early in ["", "early", "\r\nGET /next HTTP/1.1\r\n\r\n", &long] {
            for (_, address) in proxies.names_and_addresses() {
                assert_tunnel(address, "/configured", protocol, "HTTP/1.1", early);
            }
            assert_tunnel(proxies.shmeter_address(), "/plain", protocol, "HTTP/1.1", early);
        }
    }
}

#[test]
fn large_messages_cross_an_upgraded_connection_whole_before_and_after_a_pause() {
    let sandbox = Sandbox::new();
    let proxies = start(&sandbox);
    let response = "HTTP/1.1 101 Switching\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n";
    let mut stream = TcpStream::connect(proxies.shmeter_address()).unwrap();
    stream.set_read_timeout(Some(WAIT_TIMEOUT)).unwrap();
    write!(stream, "{}\r\n", upgrade_request("/plain", "websocket", response)).unwrap();
    let mut reader = BufReader::new(stream.try_clone().unwrap());
    read_head(&mut reader).unwrap();

    let message: Vec<u8> = (1..=251).cycle().take(60_000).collect();
    // The proxy frees the memory of its buffers when they have been quiet for a second.
    for pause in [Duration::ZERO, Duration::from_millis(1300)] {
        std::thread::sleep(pause);
        stream.write_all(&message).unwrap();
        let mut echoed = vec![0; message.len()];
        reader.read_exact(&mut echoed).unwrap();
        assert!(echoed == message, "the message has changed after a pause of {pause:?}");
    }
}

#[test]
fn an_upstream_may_agree_to_an_upgrade_in_http_1_0() {
    let sandbox = Sandbox::new();
    let proxies = start(&sandbox);
    for (_, address) in proxies.names_and_addresses() {
        assert_tunnel(address, "/configured", "websocket", "HTTP/1.0", "early");
    }
}

#[test]
fn bytes_that_follow_a_declined_upgrade_are_the_next_request() {
    let sandbox = Sandbox::new();
    let proxies = start(&sandbox);
    let declined =
        upgrade_request("/configured", "websocket", "HTTP/1.1 403 No\r\nContent-Length: 0\r\n\r\n");
    for (name, address) in proxies.names_and_addresses() {
        let mut client = Client::new(address);
        client.send(format!("{declined}\r\nGET /next HTTP/1.1\r\nHost: test\r\n\r\n"));
        assert_eq!([client.receive().status, client.receive().status], [403, 204], "{name}");
    }
}

#[test]
fn an_upgrade_to_a_protocol_that_carries_http_is_not_passed_on_by_default() {
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(DEFAULT_CONF);
    for protocols in ["h2c", "TLS/1.2", "HTTP/2.0", "websocket, H2C"] {
        let headers: Headers = &[("Connection", b"Upgrade"), ("Upgrade", protocols.as_bytes())];
        // The mock upstream answers `/echo` with the request that it got.
        let upstream_request = sandbox.client().get_with_headers("/echo", headers).text();
        assert!(!upstream_request.contains("Upgrade"), "{upstream_request}");
    }
}

#[test]
fn a_request_that_is_upgraded_is_not_an_incomplete_response_when_it_ends() {
    let sandbox = Sandbox::new();
    scripted_upstream::start(&sandbox);
    let server = "location /plain { proxy_pass http://scripted; }";
    let _instance = sandbox.start(TestConf { http: UPSTREAM_BLOCK, server, ..DEFAULT_CONF });
    let address = sandbox.address(PROXY_PORT);
    assert_tunnel(address, "/plain", "websocket", "HTTP/1.1", "");
    let scrape = sandbox.wait_for_sum("shmeter_http_requests_total", 1);
    assert_eq!(scrape.sum("shmeter_http_incomplete_responses_total"), 0.0);
}
