//! The built-in byte counters, while a stream or a WebSocket is open and after it has ended.
//!
//! In the text of a conf, `@` stands for the test's own loopback address.

use std::io::{BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};

use shmeter_test_kit::{WAIT_TIMEOUT, read_head};

use crate::harness::{DEFAULT_CONF, PROXY_PORT, Sandbox, TestConf};

const RECEIVED: &str = "shmeter_http_request_bytes_total";
const SENT: &str = "shmeter_http_response_bytes_total";

/// The conf's own counters get each request's totals once, when the request ends.
const CONF: TestConf = TestConf {
    metrics: "counter received_total { value $request_length; } counter sent_total { value $bytes_sent; }",
    server: "location /plain { proxy_pass http://@:18082; proxy_request_buffering off; }
             location /filtered { proxy_pass http://@:18082; limit_rate 100m; route $uri_template; }",
    ..DEFAULT_CONF
};

/// Waits until `count` requests have ended, and asserts that the built-in counters have each byte exactly once.
#[track_caller]
fn assert_exact_totals(sandbox: &Sandbox, count: u32) {
    sandbox.wait_for_sum("shmeter_http_requests_total", count);
    // The in-flight gauge falls only after every other metric has been written.
    sandbox.wait_for_in_flight(0);
    let scrape = sandbox.scrape();
    assert_eq!(scrape.sum(RECEIVED), scrape.get("received_total"));
    assert_eq!(scrape.sum(SENT), scrape.get("sent_total"));
}

#[test]
fn a_websockets_bytes_show_while_it_is_open_and_count_once() {
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(CONF);
    let mut socket = TcpStream::connect(sandbox.address(PROXY_PORT)).unwrap();
    socket.set_read_timeout(Some(WAIT_TIMEOUT)).unwrap();
    socket
        .write_all(b"GET /upgrade HTTP/1.1\r\nHost: a\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n")
        .unwrap();
    let mut socket = BufReader::new(socket);
    read_head(&mut socket).unwrap();

    for total in [1000, 2000] {
        socket.get_mut().write_all(&[b'x'; 1000]).unwrap();
        socket.read_exact(&mut [0; 1000]).unwrap();
        sandbox.wait_for_sum(RECEIVED, total);
        let scrape = sandbox.wait_for_sum(SENT, total);
        assert_eq!(scrape.sum("shmeter_http_requests_total"), 0.0);
    }
    drop(socket);
    assert_exact_totals(&sandbox, 1);
}

#[test]
fn an_event_streams_bytes_show_while_it_is_open_and_count_once_however_it_ends() {
    let sandbox = Sandbox::new();
    let upstream = TcpListener::bind(sandbox.address(18082)).unwrap();
    let _instance = sandbox.start(CONF);

    for (path, route, ending) in [("/plain", "/plain", "0\r\n\r\n"), ("/filtered/7", "/filtered/:id", "")] {
        let mut client = sandbox.client();
        client.send(format!("GET {path} HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n"));
        let mut server = BufReader::new(upstream.accept().unwrap().0);
        read_head(&mut server).unwrap();
        let mut server = server.into_inner();
        server
            .write_all(b"HTTP/1.1 200 OK\r\nConnection: close\r\nTransfer-Encoding: chunked\r\n\r\n")
            .unwrap();
        for total in [10, 20] {
            server.write_all(b"a\r\ndata: hi\n\n\r\n").unwrap();
            sandbox.wait_for_sum(&format!("{SENT}{{host=\"\",route=\"{route}\"}}"), total);
        }
        server.write_all(ending.as_bytes()).unwrap();
        drop(server);
        client.read_until_closed();
    }
    assert_exact_totals(&sandbox, 2);
}

#[test]
fn an_uploads_bytes_show_while_it_is_open_and_count_once() {
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(CONF);
    let mut client = sandbox.client();
    client.send("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 200000\r\n\r\n").send([b'x'; 150_000]);
    sandbox.wait_for_sum(RECEIVED, 150_000);
    assert_eq!(client.send([b'x'; 50_000]).receive().status, 200);
    assert_exact_totals(&sandbox, 1);
}
