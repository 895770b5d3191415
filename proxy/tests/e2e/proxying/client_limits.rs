//! The directives that limit a client's pauses, and its use of one connection.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use shmeter_test_kit::wait_until;

use crate::harness::{DEFAULT_CONF, Sandbox, TestConf, assert_contains};

const PORT: u16 = 18444;

fn server_with(directives: &str) -> String {
    format!("server {{ listen @:{PORT}; server_name a.test; http2 on; {directives} }}")
}

fn send(sandbox: &Sandbox, requests: &str) -> TcpStream {
    let mut stream = TcpStream::connect(sandbox.address(PORT)).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
    stream.write_all(requests.as_bytes()).unwrap();
    stream
}

/// Sends `requests`, and returns all that arrives until the proxy closes the connection.
fn exchange(sandbox: &Sandbox, requests: &str) -> String {
    let mut responses = String::new();
    send(sandbox, requests).read_to_string(&mut responses).unwrap();
    responses
}

#[test]
fn a_connection_closes_after_its_last_allowed_request() {
    let sandbox = Sandbox::new();
    let http = server_with(
        "keepalive_requests 2;
        keepalive_timeout 65 20;
        location /two { return 200; }
        location /three { keepalive_requests 3; return 200; }
        location /brief { keepalive_time 0; return 200; }
        location /safari { keepalive_disable safari; return 200; }",
    );
    let _instance = sandbox.start(TestConf { http: &http, ..DEFAULT_CONF });
    for (path, allowed) in [("two", 2), ("three", 3), ("brief", 1), ("safari", 1)] {
        let request =
            format!("GET /{path} HTTP/1.1\r\nHost: a.test\r\nUser-Agent: Mac OS X Safari/1\r\n\r\n");
        let responses = exchange(&sandbox, &request.repeat(4));
        assert_eq!(responses.matches("200 OK").count(), allowed, "{responses}");
        assert_eq!(responses.matches("Keep-Alive: timeout=20").count(), allowed - 1, "{responses}");
    }
}

#[test]
fn an_http2_connection_announces_its_streams_and_closes_after_its_last_request() {
    let sandbox = Sandbox::new();
    let http = server_with("keepalive_requests 1; http2_max_concurrent_streams 7; return 200;");
    let _instance = sandbox.start(TestConf { http: &http, ..DEFAULT_CONF });

    // The preface, empty settings, and a `GET /` of `http://a.test` that ends stream 1.
    let mut stream = send(&sandbox, "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0");
    stream.write_all(b"\0\0\x0b\x01\x05\0\0\0\x01\x82\x86\x84\x01\x06a.test").unwrap();
    let mut has_limit = false;
    loop {
        let mut head = [0; 9];
        stream.read_exact(&mut head).unwrap();
        let mut payload = vec![0; usize::from(u16::from_be_bytes([head[1], head[2]]))];
        stream.read_exact(&mut payload).unwrap();
        // The frame types are SETTINGS and GOAWAY, and setting 3 is the limit on streams.
        match head[3] {
            4 => has_limit |= payload.chunks(6).any(|setting| setting == [0, 3, 0, 0, 0, 7]),
            7 => break,
            _ => {}
        }
    }
    assert!(has_limit);
}

#[test]
fn a_client_that_stops_sending_or_reading_is_cut_off() {
    let sandbox = Sandbox::new();
    std::fs::File::create(sandbox.path("large")).unwrap().set_len(1 << 30).unwrap();
    let http = server_with(
        "client_body_timeout 200ms;
        send_timeout 200ms;
        access_log ending.log ending;
        location /upload { return 200; }
        location /large { root .; }",
    );
    let http = format!("log_format ending '$uri [$request_completion]'; {http}");
    let _instance = sandbox.start(TestConf { http: &http, ..DEFAULT_CONF });
    let response =
        exchange(&sandbox, "POST /upload HTTP/1.1\r\nHost: a.test\r\nContent-Length: 9\r\n\r\npart");
    assert_contains(&response, "408 Request Timeout");

    let _unread = send(&sandbox, "GET /large HTTP/1.1\r\nHost: a.test\r\n\r\n");
    wait_until("the download is cut off", || sandbox.read_or_empty("ending.log").contains("/large [-]"));
}
