//! Bodies that stream through the proxy, over each protocol: HTTP/1.1, HTTP/2, WebSocket and gRPC.
//! The bytes must arrive without delay or buffering, and be counted exactly.
//!
//! The clients are curl and Python's libraries, so that the tests do not share the proxy's mistakes.
//!
//! In the text of a conf, `@` stands for the test's own loopback address. The mock upstream acts on the end
//! of a request's path: `/echo` returns the request as the body.
//!
//! The server of `tls_server_block` is called `a.test`, and listens with TLS on port 18443 and without TLS on
//! port 18444. Port 18082 is for an upstream that a test runs itself.

use std::io::{self, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Stdio;
use std::time::Duration;

use shmeter_test_kit::{KillOnDrop, private_memory, read_head, stdout_of};

use super::tls_server::tls_server_block;
use crate::harness::{DEFAULT_CONF, Sandbox, TestConf};

/// Metrics of the requests by protocol, and of the bytes in the bodies from and to clients.
const BODY_METRICS: &str = "
    counter calls_total { label protocol $server_protocol; label scheme $scheme; }
    counter received_total { value $body_bytes_received; }
    counter sent_total { value $body_bytes_sent; }";

const GIBIBYTE: u32 = 1 << 30;

/// The size of the pieces in which a test's server reads and writes a large body.
const BLOCK_SIZE: usize = 1 << 16;

#[test]
fn curls_bytes_are_counted_exactly_over_each_protocol() {
    let sandbox = Sandbox::new();
    let http = tls_server_block(&sandbox, "location / { proxy_pass http://app; }");
    let _instance = sandbox.start(TestConf { metrics: BODY_METRICS, http: &http, ..DEFAULT_CONF });
    let request_body = "x".repeat(50_000);
    sandbox.write("body", &request_body);

    let mut request_body_bytes = 0;
    let mut response_body_bytes = 0;
    let mut response_bytes = 0;
    for (protocol_flag, origin, labels) in [
        ("--http1.1", "http://a.test:18444", r#"protocol="HTTP/1.1",scheme="http""#),
        ("--http1.1", "https://a.test:18443", r#"protocol="HTTP/1.1",scheme="https""#),
        ("--http2-prior-knowledge", "http://a.test:18444", r#"protocol="HTTP/2.0",scheme="http""#),
        ("--http2", "https://a.test:18443", r#"protocol="HTTP/2.0",scheme="https""#),
    ] {
        // Here `@` is curl's own syntax for sending the file `body`.
        let mut curl = sandbox.curl(&[protocol_flag, "--data-binary", "@body", "-o", "reply"]);
        curl.args(["-w", "%{size_header} %{size_download}", &format!("{origin}/echo")]);
        let sizes = stdout_of(&mut curl);
        assert!(sandbox.read("reply").ends_with(&request_body));

        let (head_size, body_size) = sizes.split_once(' ').unwrap();
        let mut head_size: usize = head_size.parse().unwrap();
        let body_size: usize = body_size.parse().unwrap();
        // The proxy counts an HTTP/2 head as if it were HTTP/1.1. curl counts a status line too, but
        // one that lacks the minor version and the mock upstream's reason phrase, which is `Whatever`.
        if protocol_flag != "--http1.1" {
            head_size += ".1".len() + "Whatever".len();
        }
        request_body_bytes += request_body.len();
        response_body_bytes += body_size;
        response_bytes += head_size + body_size;

        sandbox.wait_for_sum(&format!("calls_total{{{labels}}}"), 1);
        sandbox.wait_for_sum("received_total", request_body_bytes as f64);
        sandbox.wait_for_sum("sent_total", response_body_bytes as f64);
        assert_eq!(
            sandbox.scrape().sum("shmeter_http_response_bytes_total"),
            response_bytes as f64,
            "{labels}"
        );
    }
    sandbox.wait_for_sum("shmeter_http_requests_total{host=\"a.test\"", 4);
    sandbox.wait_for_sum("shmeter_http_connections{state=\"writing\"}", 0);
}

#[test]
fn a_websocket_is_counted_as_101_with_its_bytes_and_no_duration() {
    let sandbox = Sandbox::new();
    let http = tls_server_block(&sandbox, "location / { proxy_pass http://@:18082; }");
    let _instance = sandbox.start(TestConf { metrics: BODY_METRICS, http: &http, ..DEFAULT_CONF });
    // The script is both the client and the server, and has 100 messages of 1000 bytes echoed.
    stdout_of(&mut sandbox.python("websocket_echo.py", "websockets", "python3-websockets"));

    let upgraded = r#"shmeter_http_requests_total{host="a.test",route="/",method="GET",status="101"}"#;
    let scrape = sandbox.wait_for_sum(upgraded, 1);
    assert_eq!(scrape.sum("shmeter_http_request_duration_seconds_count"), 0.0);
    assert_eq!(scrape.sum("shmeter_upstream_duration_seconds_count"), 0.0);
    // From the server, each message has a frame header of 4 bytes, and the closing frame has 4 bytes
    // in all. Each frame from the client also has a mask of 4 bytes.
    sandbox.wait_for_sum("sent_total", 100 * 1004 + 4);
    sandbox.wait_for_sum("received_total", 100 * 1008 + 8);
}

#[test]
fn grpc_calls_are_counted_by_their_status() {
    let sandbox = Sandbox::new();
    // HTTP/2 forbids a `Connection` header, so this common setting must not break the gRPC location.
    let directives = "proxy_set_header Connection keep-alive; location / { grpc_pass @:18082; }";
    let http = tls_server_block(&sandbox, directives);
    let metrics =
        format!("{BODY_METRICS} counter grpc_total {{ label method $uri; label code $grpc_status; }}");
    let _instance = sandbox.start(TestConf { metrics: &metrics, http: &http, ..DEFAULT_CONF });
    // The script is both the client and the server. It makes 13 calls without TLS, and 13 with it.
    stdout_of(&mut sandbox.python("grpc_calls.py", "grpc", "python3-grpcio"));

    // Code 0 is OK, code 5 is NOT_FOUND, and code 15 is DATA_LOSS.
    let scrape = sandbox.wait_for_sum("grpc_total", 26);
    for (method, code, calls) in
        [("Echo", 0, 20.0), ("Chat", 0, 2.0), ("Refuse", 5, 2.0), ("GiveUp", 15, 2.0)]
    {
        assert_eq!(scrape.get(&format!("grpc_total{{method=\"/test/{method}\",code=\"{code}\"}}")), calls);
    }
    // The client sends 62 messages without TLS and 62 with it. Each time, all are echoed except the one that
    // is sent to `Refuse`. A message is 100 bytes after a prefix of 5.
    sandbox.wait_for_sum("received_total", 2 * 62 * 105);
    sandbox.wait_for_sum("sent_total", 2 * 61 * 105);
}

/// Reads a request with a body of one gibibyte, and answers with a body of the same size.
fn exchange_gibibytes(stream: TcpStream) {
    let mut stream = BufReader::with_capacity(BLOCK_SIZE, stream);
    read_head(&mut stream).unwrap();
    let mut body = (&mut stream).take(GIBIBYTE.into());
    assert_eq!(io::copy(&mut body, &mut io::sink()).unwrap(), u64::from(GIBIBYTE));

    let stream = stream.get_mut();
    write!(stream, "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {GIBIBYTE}\r\n\r\n").unwrap();
    for _ in 0..GIBIBYTE as usize / BLOCK_SIZE {
        stream.write_all(&[0; BLOCK_SIZE]).unwrap();
    }
}

#[test]
fn a_gibibyte_passes_each_way_without_being_buffered() {
    const MAX_MEMORY_GROWTH: u64 = 32 << 20;
    const MEMORY_SAMPLE_INTERVAL: Duration = Duration::from_millis(20);

    let sandbox = Sandbox::new();
    let listener = TcpListener::bind(sandbox.address(18082)).unwrap();
    let upstream = std::thread::spawn(move || {
        // There is one request over HTTP/1.1, and one over HTTP/2.
        for stream in listener.incoming().take(2) {
            exchange_gibibytes(stream.unwrap());
        }
    });
    let http =
        tls_server_block(&sandbox, "client_max_body_size 0; location / { proxy_pass http://@:18082; }");
    let _instance =
        sandbox.start(TestConf { writers: 1, metrics: BODY_METRICS, http: &http, ..DEFAULT_CONF });
    // The file is sparse, so it takes no room on the disk.
    std::fs::File::create(sandbox.path("body")).unwrap().set_len(GIBIBYTE.into()).unwrap();
    let writer = sandbox.worker_pids("writer")[0];
    let memory_before = private_memory(writer);

    for (protocol_flag, url) in [("--http1.1", "http://a.test:18444/"), ("--http2", "https://a.test:18443/")]
    {
        let mut upload = sandbox.curl(&[protocol_flag, "-f", "-T", "body", url]);
        let mut curl = KillOnDrop::spawn(upload.stdout(Stdio::null()));
        while !curl.has_exited() {
            let memory = private_memory(writer);
            assert!(
                memory < memory_before + MAX_MEMORY_GROWTH,
                "{protocol_flag}: {memory} from {memory_before}"
            );
            std::thread::sleep(MEMORY_SAMPLE_INTERVAL);
        }
        assert!(curl.wait().unwrap().success());
    }
    upstream.join().unwrap();
    sandbox.wait_for_sum("received_total", 2 * GIBIBYTE);
    sandbox.wait_for_sum("sent_total", 2 * GIBIBYTE);
}

#[test]
fn an_http2_upload_of_unknown_length_is_chunked_with_one_last_chunk() {
    let sandbox = Sandbox::new();
    let listener = TcpListener::bind(sandbox.address(18082)).unwrap();
    let http =
        tls_server_block(&sandbox, "location / { proxy_pass http://@:18082; proxy_http_version 1.0; }");
    let _instance = sandbox.start(TestConf { http: &http, ..DEFAULT_CONF });
    // curl uploads its standard input, so it cannot know the length.
    let mut upload = sandbox.curl(&["--http2", "-f", "-T", "-", "https://a.test:18443/"]);
    let mut curl = KillOnDrop::spawn(upload.stdin(Stdio::piped()));
    let mut curl_input = curl.stdin.take().unwrap();
    curl_input.write_all(b"abc").unwrap();

    // HTTP/1.0 has no chunks, so the proxy uses HTTP/1.1 despite the conf.
    let (connection, _) = listener.accept().unwrap();
    let mut connection = BufReader::new(connection);
    assert!(read_head(&mut connection).unwrap().starts_with(b"PUT / HTTP/1.1"));
    drop(curl_input);
    // A chunked body ends in a blank line, as a request's head does, so `read_head` can read it.
    assert_eq!(read_head(&mut connection).unwrap(), b"3\r\nabc\r\n0\r\n\r\n");

    connection.get_mut().write_all(b"HTTP/1.1 204 OK\r\nConnection: close\r\n\r\n").unwrap();
    assert!(curl.wait().unwrap().success());
    assert_eq!(connection.read(&mut [0]).unwrap(), 0, "something follows the last chunk");
}

#[test]
fn a_responses_head_is_sent_without_waiting_for_its_body() {
    let sandbox = Sandbox::new();
    let listener = TcpListener::bind(sandbox.address(18082)).unwrap();
    let server = "location /late { proxy_pass http://@:18082; }";
    let _instance = sandbox.start(TestConf { server, ..DEFAULT_CONF });
    let mut client = sandbox.client().start_get("/late");

    let (mut connection, _) = listener.accept().unwrap();
    read_head(&mut BufReader::new(&connection)).unwrap();
    connection.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n").unwrap();
    assert_eq!(client.try_receive_head().unwrap().status, 200);

    // The upstream hangs up halfway through the body. The client gets that half, and is cut off too.
    connection.write_all(b"o").unwrap();
    drop(connection);
    assert_eq!(client.read_until_closed(), b"o");
}
