//! Short requests go directly to a server, and the others through Pingora's proxy. Nobody should be able to tell.

use std::io::{BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::mpsc;

use shmeter_test_kit::*;

use crate::harness::*;

const SCRIPTED: u16 = 18082;
/// It is dropped on the way, and only Pingora's proxy deals with it.
const STREAMED: &str = "Keep-Alive: 1\r\n";

/// Answers each connection's one request with the next of `responses`, and reports what it was sent.
fn scripted(sandbox: &Sandbox, responses: Vec<String>) -> mpsc::Receiver<String> {
    let (listener, (report, seen)) = (TcpListener::bind(sandbox.address(SCRIPTED)).unwrap(), mpsc::channel());
    std::thread::spawn(move || {
        for (response, stream) in responses.into_iter().zip(listener.incoming().flatten()) {
            let mut stream = BufReader::new(stream);
            let mut request = String::from_utf8(read_head(&mut stream).unwrap()).unwrap();
            let length = if request.contains("Content-Length: 4") { 4 } else { 0 };
            (&mut stream).take(length).read_to_string(&mut request).unwrap();
            report.send(request).unwrap();
            stream.get_mut().write_all(response.as_bytes()).unwrap();
        }
    });
    seen
}

/// In order of their text, since neither way keeps the order of headers, and without the date.
fn lines(text: &str) -> Vec<String> {
    let mut lines: Vec<String> =
        text.lines().filter(|line| !line.starts_with("Date:")).map(Into::into).collect();
    lines.sort();
    lines
}

#[test]
fn both_ways_send_the_same_and_count_the_same() {
    let requests = [
        "GET /s?a=%20 HTTP/1.1\r\nHost: test\r\nX-Mixed-CASE: 1\r\nx_dropped: 1\r\nTE: trailers\r\nX-Twice: 1\r\nX-Twice: 2\r\n",
        "DELETE /s/old HTTP/1.1\r\nHost: test\r\nCookie: a=1\r\nX-Uri: theirs\r\n",
        "POST /s HTTP/1.1\r\nHost: test\r\nContent-Length: 4\r\n",
        "GET /s/rewritten/a%20b HTTP/1.0\r\n",
    ];
    let responses = [
        "HTTP/1.1 200 Fine\r\nConnection: close, X-Hop\r\nX-Hop: 1\r\nContent-Length: 5\r\n\r\nhello",
        "HTTP/1.1 200 OK\r\nConnection: close\r\nTransfer-Encoding: chunked\r\n\r\n5\r\nhello\r\n0\r\nX-Trailer: 1\r\n\r\n",
        "HTTP/1.0 200 OK\r\n\r\nuntil the end",
        "HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\nHTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n",
        "HTTP/1.1 304 Not Modified\r\nConnection: close\r\nContent-Length: 5\r\n\r\n",
        "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 50\r\n\r\ncut short",
        "HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nab",
        "HTTP/1.1 101 Switching Protocols\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n",
        "nonsense\r\n\r\n",
        "",
    ];
    let cases: Vec<(&str, &str)> =
        requests.iter().flat_map(|&request| responses.map(|response| (request, response))).collect();
    let sandbox = Sandbox::new();
    let seen = scripted(
        &sandbox,
        cases.iter().flat_map(|&(_, response)| [response.into(), response.into()]).collect(),
    );
    let metrics = "counter seen_total { label way $http_keep_alive;
        label facts \"$status $upstream_status $upstream_tries $body_bytes_sent $body_bytes_received\"; }";
    let server = "location /s { proxy_pass http://@:18082; add_header X-Added $upstream_status always; }
        location /s/old { proxy_pass http://@:18082; proxy_http_version 1.0; proxy_set_header X-Uri $uri; }
        location /s/rewritten/ { proxy_pass http://@:18082/new/; proxy_set_header Host ''; proxy_set_header X-Uri $uri; }";
    let _instance = sandbox.start(TestConf { writers: 1, metrics, server, ..DEFAULT_CONF });

    for (request, response) in &cases {
        let body = if request.starts_with("POST") { "body" } else { "" };
        let [direct, streamed] = ["", STREAMED].map(|way| {
            let answer = sandbox
                .client()
                .send(format!("{request}{way}Connection: close\r\n\r\n{body}"))
                .read_until_closed();
            (lines(&seen.recv().unwrap()), lines(&String::from_utf8(answer).unwrap()))
        });
        assert_eq!(direct, streamed, "{request}{response}");
    }
    sandbox.expect("seen_total", 2.0 * cases.len() as f64);
    let scrape = sandbox.ask("GET", "/metrics").text();
    let [direct, streamed] = ["\"", "1\""].map(|way| {
        let start = format!("seen_total{{way=\"{way}");
        scrape.lines().filter_map(|line| line.strip_prefix(&start)).collect::<Vec<&str>>()
    });
    assert!(direct.len() > 10 && direct == streamed, "{direct:?} {streamed:?}");
}

/// What the server is sent and what the client gets, which must be the same either way.
#[track_caller]
fn exchange(head: &str, body: &str, response: &str) -> (Vec<String>, Vec<String>) {
    let sandbox = Sandbox::new();
    let seen = scripted(&sandbox, vec![response.into(); 2]);
    let server = "location /s { proxy_pass http://@:18082; }";
    let _instance = sandbox.start(TestConf { writers: 1, server, ..DEFAULT_CONF });
    let [direct, streamed] = ["", STREAMED].map(|way| {
        let answer =
            sandbox.client().send(format!("{head}{way}Connection: close\r\n\r\n{body}")).read_until_closed();
        (lines(&seen.recv().unwrap()), lines(&String::from_utf8(answer).unwrap()))
    });
    assert_eq!(direct, streamed);
    direct
}

fn starting<'a>(lines: &'a [String], start: &str) -> Vec<&'a str> {
    lines.iter().map(String::as_str).filter(|line| line.starts_with(start)).collect()
}

#[test]
fn a_length_that_is_given_twice_is_passed_on_once() {
    for length in ["Content-Length: 4, 4\r\n", "Content-Length: 4\r\nContent-Length: 4\r\n"] {
        let request = format!("POST /s HTTP/1.1\r\nHost: test\r\n{length}");
        let response = format!("HTTP/1.1 200 OK\r\nConnection: close\r\n{length}\r\nback");
        let (sent, answer) = exchange(&request, "body", &response);
        assert_eq!([&sent, &answer].map(|lines| starting(lines, "Content-")), [["Content-Length: 4"]; 2]);
    }
}

#[test]
fn a_response_keeps_neither_the_version_nor_the_headers_of_the_servers_connection() {
    let response = "HTTP/1.0 200 OK\r\nConnection: close\r\nConnection: X-Hop\r\nX-Hop: 1\r\n\
        Transfer-Encoding: chunked\r\n\r\n0\r\n\r\n";
    let (_, answer) = exchange("GET /s HTTP/1.1\r\nHost: test\r\n", "", response);
    assert_eq!((starting(&answer, "HTTP/"), starting(&answer, "X-Hop")), (vec!["HTTP/1.1 200 OK"], vec![]));
}

#[test]
fn an_interim_response_is_kept_from_a_client_of_http_1_0() {
    let response = "HTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n";
    let [old, new] = ["1.0", "1.1"]
        .map(|version| exchange(&format!("GET /s HTTP/{version}\r\nHost: test\r\n"), "", response).1);
    assert_eq!(starting(&old, "HTTP/"), ["HTTP/1.1 204 No Content"]);
    assert_eq!(starting(&new, "HTTP/"), ["HTTP/1.1 103 Early Hints", "HTTP/1.1 204 No Content"]);
}

/// A request over HTTP/2 for each way. HTTP/2 forbids the header of [`STREAMED`].
fn both_ways_over_http2(sandbox: &Sandbox, path: &str) -> [Command; 2] {
    let url = format!("http://test:18444{path}");
    ["X-Plain: 1", "Trailer: X-None"].map(|way| sandbox.curl(&["--http2-prior-knowledge", "-H", way, &url]))
}

#[test]
fn a_request_over_http2_may_be_given_an_empty_host() {
    let sandbox = Sandbox::new();
    let http =
        "server { listen @:18444 http2; location / { proxy_pass http://app; proxy_set_header Host ''; } }";
    let _instance = sandbox.start(TestConf { writers: 1, http, ..DEFAULT_CONF });
    for mut curl in both_ways_over_http2(&sandbox, "/echo") {
        assert_contains(&stdout_of(&mut curl), "\r\nHost: \r\n");
    }
}

#[test]
fn a_client_of_http2_that_leaves_first_is_counted_as_499() {
    let sandbox = Sandbox::new();
    let http = "server { listen @:18444 http2; location / { proxy_pass http://app; } }";
    let _instance = sandbox.start(TestConf { writers: 1, http, ..DEFAULT_CONF });
    let clients = both_ways_over_http2(&sandbox, "/hang").map(|mut curl| KillOnDrop::spawn(&mut curl));
    sandbox.expect("shmeter_http_requests_in_flight", 2);
    drop(clients);
    let scrape = sandbox.expect("shmeter_http_requests_total", 2);
    assert_eq!(
        scrape.sum(r#"shmeter_http_requests_total{host="",route="/",method="GET",status="499"}"#),
        2.0
    );
}

#[test]
fn a_short_body_that_a_reset_cuts_off_reaches_no_server() {
    let sandbox = Sandbox::new();
    let http = "server { listen @:18444 http2; location / { proxy_pass http://app; } }";
    let _instance = sandbox.start(TestConf { writers: 1, http, ..DEFAULT_CONF });
    let frame = |kind: u8, flags: u8, stream: u8, payload: &[u8]| {
        [&[0, 0, payload.len() as u8, kind, flags, 0, 0, 0, stream], payload].concat()
    };
    // POST, http, /, an authority, and a length of 4, in HPACK.
    let head = b"\x83\x86\x84\x01\x04test\x0f\x0d\x014";
    let mut client = Client::new(sandbox.address(18444));
    client.send(
        [b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", &frame(4, 0, 0, b"")[..], &frame(1, 4, 1, head)].concat(),
    );
    sandbox.expect("shmeter_http_requests_in_flight", 1);
    client.send([frame(0, 0, 1, b"ab"), frame(3, 0, 1, &[0; 4])].concat());
    let scrape =
        sandbox.expect(r#"shmeter_http_requests_total{host="",route="/",method="POST",status="499"}"#, 1);
    assert_eq!(scrape.sum("shmeter_upstream_requests_total"), 0.0);
}

/// Has a request passed to `listener`'s next connection, or to `known`, and answers it.
fn pass(client: &mut Client, listener: &TcpListener, known: Option<TcpStream>) -> TcpStream {
    client.send("POST / HTTP/1.1\r\nHost: test\r\nContent-Length: 0\r\n\r\n");
    let mut server = known.unwrap_or_else(|| listener.accept().unwrap().0);
    server.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    read_head(&mut BufReader::new(&server)).unwrap();
    server.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok").unwrap();
    assert_eq!(client.receive().status, 200);
    server
}

#[test]
fn a_connection_to_a_server_is_used_again_until_the_server_closes_it_or_talks_out_of_turn() {
    let sandbox = Sandbox::new();
    let listener = TcpListener::bind(sandbox.address(SCRIPTED)).unwrap();
    let server = "location = / { proxy_pass http://@:18082; }";
    let _instance = sandbox.start(TestConf { writers: 1, server, ..DEFAULT_CONF });
    let mut client = sandbox.client();

    let first = pass(&mut client, &listener, None);
    let mut first = pass(&mut client, &listener, Some(first));
    first.shutdown(std::net::Shutdown::Write).unwrap();
    assert_eq!(first.read(&mut [0]).unwrap(), 0, "it is closed with no request to prompt that");

    let mut second = pass(&mut client, &listener, None);
    second.write_all(b"HTTP/1.1 408 Request Timeout\r\nContent-Length: 0\r\n\r\n").unwrap();
    // A request elsewhere gives the writer a turn in which to hear of it.
    assert_eq!(client.get("/other").status, 200);
    pass(&mut client, &listener, None);
}

#[test]
fn the_oldest_idle_connection_makes_way_for_the_newest() {
    let sandbox = Sandbox::new();
    let listener = TcpListener::bind(sandbox.address(SCRIPTED)).unwrap();
    let conf = "pid test.pid; shm_zone size=1m path=test.zone; worker_processes 1; metrics { listen @:19145; }
        http { upstream one { server @:18082; keepalive 1; } upstream two { server @:18081; keepalive 1; }
            server { listen @:18080; location / { proxy_pass http://one; } location /two { proxy_pass http://two; } } }";
    sandbox.write("test.conf", conf);
    let _instance = Instance::start(&sandbox, sandbox.command(&[]));
    let mut oldest = pass(&mut sandbox.client(), &listener, None);
    let mut waiting = sandbox.client().start_get("/two/gate");
    sandbox.expect("shmeter_http_requests_in_flight", 1.0);
    assert_eq!((sandbox.get("/two/open").status, waiting.receive().status), (200, 200));
    assert_eq!(oldest.read(&mut [0]).unwrap(), 0);
}
