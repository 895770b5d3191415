//! Requests from HTTP/2 clients that the proxy passes to an HTTP/1 server.
//!
//! The proxy reads a *short* request whole, and sends it to the server in one write. It *streams* a request
//! whose body is over 16 KiB or of unknown length, and one that is a `HEAD`, an upgrade, or has `Expect` (see
//! `can_be_buffered` in `proxy/src/upstream/forward.rs` for why). The two ways must behave alike.
//!
//! In the text of a conf, `@` stands for the test's own loopback address. The mock upstream acts on the end
//! of a request's path: `/echo` returns the request as the body, and `/hang` is never answered.

use std::process::Command;

use shmeter_test_kit::{Client, KillOnDrop, stdout_of};

use crate::harness::{DEFAULT_CONF, Sandbox, TestConf, assert_contains};

const HTTP2_PORT: u16 = 18444;

/// A conf that proxies HTTP/2 without TLS from [`HTTP2_PORT`] to the sandbox's upstream.
const HTTP2_CONF: TestConf = TestConf {
    writers: 1,
    http: "server { listen @:18444 http2; location / { proxy_pass http://app; } }",
    ..DEFAULT_CONF
};

/// Returns two curl commands that request `path`: one short, and one that an `Expect` header forces the proxy
/// to stream. `X-Plain` means nothing, and only stands in the place of `Expect`.
fn short_and_streamed_requests(sandbox: &Sandbox, path: &str) -> [Command; 2] {
    let url = format!("http://test:{HTTP2_PORT}{path}");
    ["X-Plain: 1", "Expect: 1"].map(|header| sandbox.curl(&["--http2-prior-knowledge", "-H", header, &url]))
}

#[test]
fn a_short_or_streamed_request_can_be_given_an_empty_host() {
    let sandbox = Sandbox::new();
    let http = "
        server {
            listen @:18444 http2;
            location / { proxy_pass http://app; proxy_set_header Host ''; }
        }";
    let _instance = sandbox.start(TestConf { http, ..HTTP2_CONF });
    for mut curl in short_and_streamed_requests(&sandbox, "/echo") {
        assert_contains(&stdout_of(&mut curl), "\r\nHost: \r\n");
    }
}

#[test]
fn a_client_that_abandons_a_short_or_streamed_request_is_counted_as_499() {
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(HTTP2_CONF);
    let clients = short_and_streamed_requests(&sandbox, "/hang").map(|mut curl| KillOnDrop::spawn(&mut curl));
    sandbox.wait_for_in_flight(2);
    drop(clients);

    let scrape = sandbox.wait_for_sum("shmeter_http_requests_total", 2);
    let abandoned = r#"shmeter_http_requests_total{host="",route="/",method="GET",status="499"}"#;
    assert_eq!(scrape.sum(abandoned), 2.0);
}

/// The types of HTTP/2 frame that a test writes by hand, with their codes.
enum FrameType {
    Data = 0,
    Headers = 1,
    ResetStream = 3,
    Settings = 4,
}

/// Encodes an HTTP/2 frame whose payload is shorter than 256 bytes.
fn frame(frame_type: FrameType, flags: u8, stream_id: u8, payload: &[u8]) -> Vec<u8> {
    // The frame's header has three bytes of length, the type, the flags, and four bytes of stream id.
    let header = [0, 0, payload.len() as u8, frame_type as u8, flags, 0, 0, 0, stream_id];
    [&header, payload].concat()
}

#[test]
fn a_short_request_whose_body_is_cut_off_by_a_reset_reaches_no_server() {
    const CONNECTION_PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
    const END_HEADERS_FLAG: u8 = 4;
    // `:method: POST`, `:scheme: http`, `:path: /`, `:authority: test` and `content-length: 4`, in HPACK.
    const REQUEST_HEADERS: &[u8] = b"\x83\x86\x84\x01\x04test\x0f\x0d\x014";
    const NO_ERROR_CODE: [u8; 4] = [0; 4];

    let sandbox = Sandbox::new();
    let _instance = sandbox.start(HTTP2_CONF);
    let mut client = Client::new(sandbox.address(HTTP2_PORT));
    // The two numbers in each call of `frame` are the flags and the stream's id. Stream 0 is the connection
    // itself.
    let settings = frame(FrameType::Settings, 0, 0, b"");
    let headers = frame(FrameType::Headers, END_HEADERS_FLAG, 1, REQUEST_HEADERS);
    client.send([CONNECTION_PREFACE, &settings, &headers].concat());
    sandbox.wait_for_in_flight(1);

    // The reset has the code `NO_ERROR`, so only `content-length` shows that half of the body is missing.
    let half_of_body = frame(FrameType::Data, 0, 1, b"ab");
    let reset = frame(FrameType::ResetStream, 0, 1, &NO_ERROR_CODE);
    client.send([half_of_body, reset].concat());

    let abandoned = r#"shmeter_http_requests_total{host="",route="/",method="POST",status="499"}"#;
    let scrape = sandbox.wait_for_sum(abandoned, 1);
    assert_eq!(scrape.sum("shmeter_upstream_requests_total"), 0.0);
}
