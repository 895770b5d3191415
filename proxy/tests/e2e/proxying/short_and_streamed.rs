//! Short and streamed requests must be indistinguishable to clients, to servers and in the metrics.
//!
//! The proxy has two transports to an HTTP/1 server. A *short* request, which has a small body or
//! none, is sent whole, which is faster. Any other request is *streamed*. Each test here
//! sends the same request both ways, by adding a header that forces streaming and is then dropped.
//!
//! In the text of a conf, `@` stands for the test's own loopback address.

use std::io::{BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::mpsc;

use shmeter_test_kit::read_head;

use crate::harness::{DEFAULT_CONF, Sandbox, TestConf};

/// The proxy streams any request that has `Expect`, and does not pass the header on to the server.
const FORCE_STREAMING: &str = "Expect: 1\r\n";

/// The body of every `POST` in these tests.
const POST_BODY: &str = "body";

/// What each end received in one exchange, as [`comparable_lines`].
#[derive(Debug, PartialEq)]
struct Exchange {
    at_server: Vec<String>,
    at_client: Vec<String>,
}

/// A server on port 18082 that answers with whatever bytes the test gives it, valid or not, and then
/// closes the connection.
struct ScriptedServer {
    responses: mpsc::Sender<String>,
    requests: mpsc::Receiver<String>,
}

impl ScriptedServer {
    fn start(sandbox: &Sandbox) -> ScriptedServer {
        let listener = TcpListener::bind(sandbox.address(18082)).unwrap();
        let (response_sender, response_receiver) = mpsc::channel::<String>();
        let (request_sender, request_receiver) = mpsc::channel();
        std::thread::spawn(move || {
            for response in response_receiver {
                let (stream, _) = listener.accept().unwrap();
                let mut stream = BufReader::new(stream);
                let mut request = String::from_utf8(read_head(&mut stream).unwrap()).unwrap();
                if request.contains("Content-Length: 4") {
                    (&mut stream).take(POST_BODY.len() as u64).read_to_string(&mut request).unwrap();
                }
                request_sender.send(request).unwrap();
                stream.get_mut().write_all(response.as_bytes()).unwrap();
            }
        });
        ScriptedServer { responses: response_sender, requests: request_receiver }
    }

    /// Sends a request through the proxy, and answers it with `response`. `head` is the request line
    /// and headers, without the blank line that ends them.
    fn exchange(&self, sandbox: &Sandbox, head: &str, response: &str) -> Exchange {
        self.responses.send(response.to_owned()).unwrap();
        let body = if head.starts_with("POST") { POST_BODY } else { "" };
        let request = format!("{head}Connection: close\r\n\r\n{body}");
        let at_client = String::from_utf8(sandbox.client().send(request).read_until_closed()).unwrap();
        let at_server = self.requests.recv().unwrap();
        Exchange { at_server: comparable_lines(&at_server), at_client: comparable_lines(&at_client) }
    }

    /// Makes the exchange once short and once streamed, asserts that the two are alike, and returns one.
    #[track_caller]
    fn exchange_both_ways(&self, sandbox: &Sandbox, head: &str, response: &str) -> Exchange {
        let short = self.exchange(sandbox, head, response);
        let streamed = self.exchange(sandbox, &format!("{head}{FORCE_STREAMING}"), response);
        assert_eq!(short, streamed, "{head}{response}");
        short
    }
}

/// Returns the lines of a message without its `Date`. They are sorted, since neither transport keeps
/// the order of headers.
fn comparable_lines(message: &str) -> Vec<String> {
    let mut lines: Vec<String> =
        message.lines().filter(|line| !line.starts_with("Date:")).map(String::from).collect();
    lines.sort();
    lines
}

fn lines_starting_with<'a>(lines: &'a [String], prefix: &str) -> Vec<&'a str> {
    lines.iter().map(String::as_str).filter(|line| line.starts_with(prefix)).collect()
}

/// Starts an instance that only proxies `/s`, and makes one exchange both ways.
#[track_caller]
fn exchange_through_plain_proxy(head: &str, response: &str) -> Exchange {
    let sandbox = Sandbox::new();
    let upstream = ScriptedServer::start(&sandbox);
    let server = "location /s { proxy_pass http://@:18082; }";
    let _instance = sandbox.start(TestConf { writers: 1, server, ..DEFAULT_CONF });
    upstream.exchange_both_ways(&sandbox, head, response)
}

#[test]
fn short_and_streamed_requests_send_the_same_and_count_the_same() {
    let request_heads = [
        // A header whose case is kept, one that is dropped for the `_` in its name, a hop-by-hop header, and
        // one that is given twice.
        "GET /s?a=%20 HTTP/1.1\r\nHost: test\r\nX-Mixed-CASE: 1\r\nx_dropped: 1\r\nTE: trailers\r\n\
            X-Twice: 1\r\nX-Twice: 2\r\n",
        // A header that the conf replaces (`X-Uri`), in a location that speaks HTTP/1.0 to the server.
        "DELETE /s/old HTTP/1.1\r\nHost: test\r\nCookie: a=1\r\nX-Uri: theirs\r\n",
        // A body.
        "POST /s HTTP/1.1\r\nHost: test\r\nContent-Length: 4\r\n",
        // A client of HTTP/1.0 with no `Host`, whose path is rewritten.
        "GET /s/rewritten/a%20b HTTP/1.0\r\n",
    ];
    let responses = [
        // Bodies that end by their length, by their last chunk, and with the connection.
        "HTTP/1.1 200 Fine\r\nConnection: close, X-Hop\r\nX-Hop: 1\r\nContent-Length: 5\r\n\r\nhello",
        "HTTP/1.1 200 OK\r\nConnection: close\r\nTransfer-Encoding: chunked\r\n\r\n\
            5\r\nhello\r\n0\r\nX-Trailer: 1\r\n\r\n",
        "HTTP/1.0 200 OK\r\n\r\nuntil the end",
        // Responses that have no body.
        "HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\nHTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n",
        "HTTP/1.1 304 Not Modified\r\nConnection: close\r\nContent-Length: 5\r\n\r\n",
        // Broken responses.
        "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 50\r\n\r\ncut short",
        "HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nab",
        "HTTP/1.1 101 Switching Protocols\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n",
        "nonsense\r\n\r\n",
        "",
    ];
    let sandbox = Sandbox::new();
    let upstream = ScriptedServer::start(&sandbox);
    let _instance = sandbox.start(TestConf {
        writers: 1,
        // The label `streamed` is 1 for a request with the header `FORCE_STREAMING`, and otherwise empty.
        metrics: r#"
            counter seen_total {
                label streamed $http_expect;
                label facts "$status $upstream_status $upstream_tries $body_bytes_sent $body_bytes_received";
            }"#,
        server: "
            location /s {
                proxy_pass http://@:18082;
                add_header X-Added $upstream_status always;
            }
            location /s/old {
                proxy_pass http://@:18082;
                proxy_http_version 1.0;
                proxy_set_header X-Uri $uri;
            }
            location /s/rewritten/ {
                proxy_pass http://@:18082/new/;
                proxy_set_header Host '';
                proxy_set_header X-Uri $uri;
            }",
        ..DEFAULT_CONF
    });

    for head in request_heads {
        for response in responses {
            upstream.exchange_both_ways(&sandbox, head, response);
        }
    }

    let request_count = 2 * request_heads.len() * responses.len();
    sandbox.wait_for_sum("seen_total", request_count as f64);
    let scrape = sandbox.scrape().text;
    // This returns the rest of each line that starts with `prefix`: the label `facts`, and the count.
    let facts_after =
        |prefix: &str| -> Vec<&str> { scrape.lines().filter_map(|line| line.strip_prefix(prefix)).collect() };
    let short = facts_after("seen_total{streamed=\"\"");
    let streamed = facts_after("seen_total{streamed=\"1\"");
    // This guards against comparing two lists that are nearly empty.
    assert!(short.len() > 10, "{short:?}");
    assert_eq!(short, streamed);
}

#[test]
fn a_content_length_that_a_server_gives_twice_is_passed_on_once() {
    for length_headers in ["Content-Length: 4, 4\r\n", "Content-Length: 4\r\nContent-Length: 4\r\n"] {
        let response = format!("HTTP/1.1 200 OK\r\nConnection: close\r\n{length_headers}\r\nback");
        let exchange = exchange_through_plain_proxy("GET /s HTTP/1.1\r\nHost: test\r\n", &response);
        assert_eq!(lines_starting_with(&exchange.at_client, "Content-"), ["Content-Length: 4"]);
    }
}

#[test]
fn a_response_keeps_neither_the_servers_http_version_nor_its_hop_by_hop_headers() {
    let response = "HTTP/1.0 200 OK\r\nConnection: close\r\nConnection: X-Hop\r\nX-Hop: 1\r\n\
        Transfer-Encoding: chunked\r\n\r\n0\r\n\r\n";
    let exchange = exchange_through_plain_proxy("GET /s HTTP/1.1\r\nHost: test\r\n", response);
    assert_eq!(lines_starting_with(&exchange.at_client, "HTTP/"), ["HTTP/1.1 200 OK"]);
    assert!(lines_starting_with(&exchange.at_client, "X-Hop").is_empty(), "{exchange:?}");
}

#[test]
fn an_interim_response_is_not_sent_to_a_client_of_http_1_0() {
    let response = "HTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n";
    let old = exchange_through_plain_proxy("GET /s HTTP/1.0\r\nHost: test\r\n", response);
    assert_eq!(lines_starting_with(&old.at_client, "HTTP/"), ["HTTP/1.1 204 No Content"]);

    let new = exchange_through_plain_proxy("GET /s HTTP/1.1\r\nHost: test\r\n", response);
    assert_eq!(
        lines_starting_with(&new.at_client, "HTTP/"),
        ["HTTP/1.1 103 Early Hints", "HTTP/1.1 204 No Content"]
    );
}
