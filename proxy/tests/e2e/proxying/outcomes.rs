//! Every request is logged or counted with its outcome, even if it is refused early or its response is cut off.
//!
//! In the text of a conf, `@` stands for the test's own loopback address.

use shmeter_test_kit::{Client, wait_for};

use super::scripted_upstream::{self, UPSTREAM_BLOCK, respond_with};
use crate::harness::{DEFAULT_CONF, Sandbox, SideBySide, TestConf};

const HTTP2_PORT: u16 = 18444;

/// Waits until the log file has `count` lines, and returns them sorted.
#[track_caller]
fn sorted_lines(sandbox: &Sandbox, file_name: &str, count: usize) -> Vec<String> {
    wait_for(&format!("{file_name} has {count} lines"), || {
        let mut lines: Vec<String> = sandbox.read_or_empty(file_name).lines().map(String::from).collect();
        lines.sort();
        (lines.len() == count).then_some(lines)
    })
}

#[test]
fn a_refused_head_is_logged_as_nginx_logs_it_and_is_counted() {
    let sandbox = Sandbox::new();
    let http = r#"
        log_format short '$status "$request"';
        client_header_timeout 500ms;
        server { listen @:PORT; access_log PORT.log short; location / { proxy_pass http://@:18091; } }"#;
    let proxies = SideBySide::start(&sandbox, http);
    let requests: [&[u8]; 8] = [
        b"nonsense\r\n\r\n",
        b"\x16\x03\x01",
        b"GET /\x02 HTTP/1.1\r\nHost: a\r\n\r\n",
        b"GET /space HTTP/1.1\r\nHost: a\r\nA b: c\r\n\r\n",
        b"GET /hosts HTTP/1.1\r\nHost: a\r\nHost: b\r\n\r\n",
        b"GET /?a=\"b\" HTTP/1.1\r\nHost: a\r\nExpect: a\r\nExpect: b\r\n\r\n",
        b"POST /coding HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: gzip\r\n\r\n",
        b"GET /slow HTTP/1.1\r\nHost: a\r\n",
    ];
    for (_, address) in proxies.names_and_addresses() {
        for request in requests {
            Client::new(address).send(request).read_until_closed();
        }
        // This client leaves within its head. A client that sends nothing has made no request.
        Client::new(address).send("GET /left HTTP/1.1\r\nHost: a\r\n");
        Client::new(address).send("");
    }

    let expected = [
        r#"400 "GET /?a=\x22b\x22 HTTP/1.1""#,
        r#"400 "GET /\x02 HTTP/1.1""#,
        r#"400 "GET /hosts HTTP/1.1""#,
        r#"400 "GET /left HTTP/1.1""#,
        r#"400 "GET /space HTTP/1.1""#,
        r#"400 "\x16\x03\x01""#,
        r#"400 "nonsense""#,
        r#"408 "GET /slow HTTP/1.1""#,
        r#"501 "POST /coding HTTP/1.1""#,
    ];
    for (name, address) in proxies.names_and_addresses() {
        assert_eq!(sorted_lines(&sandbox, &format!("{}.log", address.port()), 9), expected, "{name}");
    }
    let scrape = sandbox.wait_for_sum("shmeter_http_requests_total", 9);
    for (method, status, count) in
        [("OTHER", 400, 3.0), ("GET", 400, 4.0), ("GET", 408, 1.0), ("POST", 501, 1.0)]
    {
        let labels = format!(r#"host="",route="",method="{method}",status="{status}""#);
        assert_eq!(scrape.get(&format!("shmeter_http_requests_total{{{labels}}}")), count, "{labels}");
    }
}

#[test]
fn an_oversized_head_or_a_connect_is_logged_and_counted_under_the_server_that_it_names() {
    let sandbox = Sandbox::new();
    let http = "
        log_format short '$status $server_name $remote_addr $request_method $request_completion';
        access_log access.log short;
        set_real_ip_from 127.0.0.0/8;
        server { listen @:18080; server_name named.test; }";
    let _instance = sandbox.start(TestConf { http, ..DEFAULT_CONF });
    let headers = "Host: named.test\r\nX-Real-IP: 10.0.0.1\r\n";
    let huge = "x".repeat(70_000);
    for (request, status) in [
        (format!("GET / HTTP/1.1\r\n{headers}Cookie: {huge}\r\n\r\n"), 431),
        (format!("PUT / HTTP/1.1\r\n{headers}{}\r\n", "A: b\r\n".repeat(1000)), 431),
        (format!("CONNECT named.test:443 HTTP/1.1\r\n{headers}\r\n"), 405),
        (format!("GET /{huge} HTTP/1.1\r\n{headers}\r\n"), 414),
    ] {
        assert_eq!(sandbox.client().send(request).receive().status, status);
    }

    let lines = sorted_lines(&sandbox, "access.log", 4);
    assert_eq!(lines[0], "405 named.test 10.0.0.1 CONNECT OK");
    // The headers after an oversized target are never read.
    assert!(lines[1].starts_with("414 ") && lines[1].contains(" 127."), "{lines:?}");
    assert_eq!(lines[2..], ["431 named.test 10.0.0.1 GET OK", "431 named.test 10.0.0.1 PUT OK"]);
    let scrape = sandbox.wait_for_sum("shmeter_http_requests_total", 4);
    assert_eq!(scrape.sum(r#"shmeter_http_requests_total{host="named.test",route="""#), 3.0);
}

/// Appends `text` as an HPACK string without Huffman coding.
fn append_hpack_string(block: &mut Vec<u8>, text: &str) {
    // A length of 127 or more goes on in further bytes, of seven bits each.
    block.push(text.len().min(127) as u8);
    if let Some(mut rest) = text.len().checked_sub(127) {
        while rest >= 128 {
            block.push((rest % 128) as u8 + 128);
            rest /= 128;
        }
        block.push(rest as u8);
    }
    block.extend(text.as_bytes());
}

/// Opens an HTTP/2 connection and sends one `GET`, which need not be valid. The response is not read.
fn send_over_http2(sandbox: &Sandbox, path: &str, headers: &[(&str, &str)]) -> Client {
    const PREFACE_AND_SETTINGS: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";
    const HEADERS: u8 = 1;
    const CONTINUATION: u8 = 9;
    const END_STREAM: u8 = 1;
    const END_HEADERS: u8 = 4;

    let pseudo_headers = [(":method", "GET"), (":scheme", "http"), (":authority", "test"), (":path", path)];
    let mut block = Vec::new();
    for (name, value) in pseudo_headers.iter().chain(headers) {
        // This byte starts a literal header with a literal name.
        block.push(0);
        append_hpack_string(&mut block, name);
        append_hpack_string(&mut block, value);
    }

    let mut bytes = PREFACE_AND_SETTINGS.to_vec();
    let pieces: Vec<&[u8]> = block.chunks(16 << 10).collect();
    for (index, piece) in pieces.iter().enumerate() {
        let (frame_type, mut flags) = if index == 0 { (HEADERS, END_STREAM) } else { (CONTINUATION, 0) };
        if index == pieces.len() - 1 {
            flags |= END_HEADERS;
        }
        // A frame's header has three bytes of length, the type, the flags, and four bytes of stream id.
        bytes.extend(&(piece.len() as u32).to_be_bytes()[1..]);
        bytes.extend([frame_type, flags, 0, 0, 0, 1]);
        bytes.extend(*piece);
    }
    let mut client = Client::new(sandbox.address(HTTP2_PORT));
    client.send(bytes);
    client
}

#[test]
fn a_refused_http2_request_is_logged_if_it_has_a_status_and_is_otherwise_counted() {
    let sandbox = Sandbox::new();
    let http = r#"
        log_format short '$status $server_protocol "$request" $remote_addr';
        access_log access.log short;
        server { listen @:18444 http2; location / { proxy_pass http://app; } }"#;
    let _instance = sandbox.start(TestConf { http, ..DEFAULT_CONF });
    let _clients = [
        send_over_http2(&sandbox, "/huge", &[("cookie", &"x".repeat(70_000))]),
        send_over_http2(&sandbox, "/twice", &[("authorization", "a"), ("authorization", "b")]),
        send_over_http2(&sandbox, "/hosts", &[("host", "other")]),
        // HTTP/2 forbids these two, so their streams are reset.
        send_over_http2(&sandbox, "/", &[("connection", "close")]),
        send_over_http2(&sandbox, "/\x02", &[]),
    ];

    let expected_starts = [
        r#"400 HTTP/2.0 "-" 127."#,
        r#"400 HTTP/2.0 "GET /twice HTTP/2.0" 127."#,
        r#"431 HTTP/2.0 "GET /huge HTTP/2.0" 127."#,
    ];
    for (line, start) in sorted_lines(&sandbox, "access.log", 3).iter().zip(expected_starts) {
        assert!(line.starts_with(start), "{line}");
    }
    sandbox.wait_for_sum("shmeter_http_requests_total", 3);
    let scrape = sandbox.wait_for_sum(r#"shmeter_http2_errors_total{code="PROTOCOL_ERROR"}"#, 2);
    assert_eq!(scrape.sum("shmeter_upstream_requests_total"), 0.0);
}

#[test]
fn a_response_that_is_cut_off_is_counted_with_its_cause_and_logged_as_incomplete() {
    let sandbox = Sandbox::new();
    scripted_upstream::start(&sandbox);
    let http = format!(
        "{UPSTREAM_BLOCK} log_format short '$uri $status [$request_completion]'; access_log access.log short;"
    );
    let server = "
        location /s/ { proxy_pass http://scripted; }
        location /s/stalled { proxy_pass http://scripted; proxy_read_timeout 1s; route /s/; }";
    let _instance = sandbox.start(TestConf { http: &http, server, ..DEFAULT_CONF });
    let start_request = |name: &str, rest_of_response: &str| {
        let respond = respond_with(&format!("HTTP/1.1 200 OK\r\n{rest_of_response}"));
        let mut client = sandbox.client();
        client.send(format!("GET /s/{name} HTTP/1.1\r\nHost: test\r\nConnection: close\r\n{respond}\r\n"));
        client
    };

    for (name, rest_of_response) in [
        ("short", "Connection: close\r\nContent-Length: 1000\r\n\r\nabc"),
        ("no-last-chunk", "Connection: close\r\nTransfer-Encoding: chunked\r\n\r\n3\r\nabc\r\n"),
        ("bad-chunk", "Transfer-Encoding: chunked\r\n\r\nnonsense\r\n"),
        ("stalled", "Content-Length: 1000\r\n\r\nabc"),
        ("whole", "Content-Length: 3\r\n\r\nabc"),
        // The error page that this causes is a complete response.
        ("bad-head", "Content-Length: x\r\n\r\n"),
    ] {
        start_request(name, rest_of_response).read_until_closed();
    }
    // The client leaves once it has the head.
    start_request("left", "Content-Length: 1000\r\n\r\nabc").try_receive_head().unwrap();

    let expected = [
        "/s/bad-chunk 200 [-]",
        "/s/bad-head 502 [OK]",
        "/s/left 200 [-]",
        "/s/no-last-chunk 200 [-]",
        "/s/short 200 [-]",
        "/s/stalled 200 [-]",
        "/s/whole 200 [OK]",
    ];
    assert_eq!(sorted_lines(&sandbox, "access.log", 7), expected);
    let scrape = sandbox.wait_for_sum("shmeter_http_incomplete_responses_total", 5);
    let series =
        |cause| format!(r#"shmeter_http_incomplete_responses_total{{host="",route="/s/",cause="{cause}"}}"#);
    assert_eq!(scrape.get(&series("upstream")), 4.0);
    assert_eq!(scrape.get(&series("client")), 1.0);
}
