//! Requests whose body is still being sent when the response begins, and the timeouts of such exchanges.
//!
//! In the text of a conf, `@` stands for the test's own loopback address. Each test plays the upstream server
//! itself, on port 18082.

use std::io::{self, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

use shmeter_test_kit::{WAIT_TIMEOUT, read_head, stdout_of};

use crate::harness::{DEFAULT_CONF, Instance, PROXY_PORT, Sandbox, TestConf};

/// More than the sockets between a client and a server can hold.
const LARGE: u64 = 64 << 20;

/// The two ends of one request through the proxy.
struct Ends {
    client: BufReader<TcpStream>,
    server: BufReader<TcpStream>,
}

fn start<'a>(sandbox: &'a Sandbox, directives: &str) -> Instance<'a> {
    let server =
        format!("location /own {{ client_max_body_size 0; {directives} proxy_pass http://@:18082; }}");
    sandbox.start(TestConf { writers: 1, server: &server, ..DEFAULT_CONF })
}

/// Sends the head of a request with `headers`, and returns once the server has read that head.
fn connect(sandbox: &Sandbox, method: &str, headers: &str) -> Ends {
    let listener = TcpListener::bind(sandbox.address(18082)).unwrap();
    let mut client = TcpStream::connect(sandbox.address(PROXY_PORT)).unwrap();
    write!(client, "{method} /own HTTP/1.1\r\nHost: a\r\n{headers}\r\n\r\n").unwrap();
    let (server, _) = listener.accept().unwrap();
    for stream in [&client, &server] {
        stream.set_read_timeout(Some(WAIT_TIMEOUT)).unwrap();
        stream.set_write_timeout(Some(WAIT_TIMEOUT)).unwrap();
    }
    let mut ends = Ends { client: BufReader::new(client), server: BufReader::new(server) };
    read_head(&mut ends.server).unwrap();
    ends
}

fn connect_websocket(sandbox: &Sandbox) -> Ends {
    let headers = "Connection: upgrade\r\nUpgrade: websocket";
    let mut ends = connect(sandbox, "GET", headers);
    write!(ends.server.get_mut(), "HTTP/1.1 101 Switching Protocols\r\n{headers}\r\n\r\n").unwrap();
    assert_status(&mut ends.client, 101);
    ends
}

#[track_caller]
fn assert_status(client: &mut BufReader<TcpStream>, status: u16) {
    let head = String::from_utf8(read_head(client).unwrap()).unwrap();
    assert!(head.starts_with(&format!("HTTP/1.1 {status} ")), "{head}");
}

fn send_zeros(stream: &mut BufReader<TcpStream>, length: u64) {
    io::copy(&mut io::repeat(0).take(length), stream.get_mut()).unwrap();
}

#[track_caller]
fn receive(stream: &mut BufReader<TcpStream>, length: u64) {
    assert_eq!(io::copy(&mut stream.take(length), &mut io::sink()).unwrap(), length);
}

/// Sends until the connection takes no more, which means that the proxy's write to the server is blocked.
/// Returns the number of bytes sent.
fn send_until_blocked(client: &mut BufReader<TcpStream>) -> u64 {
    client.get_ref().set_write_timeout(Some(Duration::from_millis(200))).unwrap();
    let mut sent = 0;
    while let Ok(length) = client.get_mut().write(&[0; 1 << 16]) {
        sent += length as u64;
    }
    client.get_ref().set_write_timeout(Some(WAIT_TIMEOUT)).unwrap();
    sent
}

#[test]
fn a_response_passes_while_the_server_is_not_reading_the_request() {
    let sandbox = Sandbox::new();
    let _instance = start(&sandbox, "");
    let Ends { mut client, mut server } = connect(&sandbox, "POST", &format!("Content-Length: {LARGE}"));
    let sent = send_until_blocked(&mut client);

    server.get_mut().write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n").unwrap();
    assert_status(&mut client, 200);
    server.get_mut().write_all(b"ok").unwrap();
    receive(&mut client, 2);

    // A server that has accepted the request still gets the rest of it.
    thread::scope(|scope| {
        scope.spawn(|| send_zeros(&mut client, LARGE - sent));
        receive(&mut server, LARGE);
    });
}

#[test]
fn a_client_that_reads_only_after_it_has_sent_everything_gets_an_early_refusal() {
    let sandbox = Sandbox::new();
    let _instance = start(&sandbox, "");
    let Ends { mut client, mut server } = connect(&sandbox, "POST", &format!("Content-Length: {LARGE}"));
    let sent = send_until_blocked(&mut client);

    // The server keeps its connection open, and reads no more.
    server.get_mut().write_all(b"HTTP/1.1 413 Too Large\r\nContent-Length: 2\r\n\r\nno").unwrap();
    send_zeros(&mut client, LARGE - sent);
    assert_status(&mut client, 413);
}

#[test]
fn a_server_that_neither_reads_nor_answers_times_out_after_the_send_timeout() {
    let sandbox = Sandbox::new();
    let _instance = start(&sandbox, "proxy_send_timeout 500ms; proxy_read_timeout 1h;");
    let Ends { mut client, server: _server } = connect(&sandbox, "POST", &format!("Content-Length: {LARGE}"));
    send_zeros(&mut client, LARGE);
    assert_status(&mut client, 504);
}

#[test]
fn a_piece_of_a_body_reaches_the_server_without_waiting_for_the_rest() {
    let sandbox = Sandbox::new();
    let _instance = start(&sandbox, "");
    let Ends { mut client, mut server } = connect(&sandbox, "POST", &format!("Content-Length: {LARGE}"));
    send_zeros(&mut client, 10);
    receive(&mut server, 10);
}

#[test]
fn a_websocket_delivers_the_servers_messages_while_the_server_is_not_reading() {
    let sandbox = Sandbox::new();
    let _instance = start(&sandbox, "");
    let Ends { mut client, mut server } = connect_websocket(&sandbox);
    let sent = send_until_blocked(&mut client);

    thread::scope(|scope| {
        scope.spawn(|| send_zeros(&mut server, LARGE));
        receive(&mut client, LARGE);
    });
    receive(&mut server, sent);

    drop(client);
    assert_eq!(server.read(&mut [0]).unwrap(), 0);
}

#[test]
fn a_websocket_stays_open_while_either_side_talks_and_closes_when_both_are_silent() {
    fn talk_for_longer_than_the_timeout(from: &mut BufReader<TcpStream>, to: &mut BufReader<TcpStream>) {
        for _ in 0..12 {
            thread::sleep(Duration::from_millis(100));
            send_zeros(from, 1);
            receive(to, 1);
        }
    }

    let sandbox = Sandbox::new();
    let _instance = start(&sandbox, "proxy_read_timeout 1s;");
    let Ends { mut client, mut server } = connect_websocket(&sandbox);
    talk_for_longer_than_the_timeout(&mut client, &mut server);
    talk_for_longer_than_the_timeout(&mut server, &mut client);

    assert_eq!(client.read(&mut [0]).unwrap(), 0);
    assert_eq!(server.read(&mut [0]).unwrap(), 0);
}

#[test]
fn a_chunked_upload_to_an_http2_server_is_refused_once_it_is_over_the_limit() {
    let sandbox = Sandbox::new();
    // The proxy's second server is the HTTP/2 upstream of its first.
    let _instance = sandbox.start(TestConf {
        server: "location /own { proxy_http_version 2; proxy_pass http://@:18444; }",
        http: "server { listen @:18444 http2; client_max_body_size 0; location / { proxy_pass http://app; } }",
        ..DEFAULT_CONF
    });
    sandbox.write("body", &"x".repeat(2_000_000));

    // Here `@` is curl's own syntax for sending the file `body`. The mock upstream never answers `/hang`.
    let mut curl = sandbox.curl(&["--data-binary", "@body", "-H", "Transfer-Encoding: chunked"]);
    curl.args(["-m", "20", "-o", "reply", "-w", "%{http_code}", &format!("http://a:{PROXY_PORT}/own/hang")]);
    assert_eq!(stdout_of(&mut curl), "413");
}
