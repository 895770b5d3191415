//! How the proxy reads HTTP/1 requests from a client's connection: limits, timeouts and pipelining.
//!
//! The mock upstream acts on the end of a request's path: `/echo` returns the request as the body,
//! `/status/N` gets status N, `/gate` waits until `/open` is requested, and `/hang` is never answered.

use crate::harness::{DEFAULT_CONF, Sandbox, TestConf};

#[test]
fn a_body_past_the_limit_is_refused() {
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(TestConf { server: "client_max_body_size 10;", ..DEFAULT_CONF });
    // `&[]` is the request's extra headers, of which there are none.
    let status_of_post =
        |length: usize| sandbox.client().request("POST", "/", &[], &vec![b'x'; length]).status;
    assert_eq!(status_of_post(10), 200);
    assert_eq!(status_of_post(11), 413);
    // With a body of 20 MiB, the client is still sending when it is refused, and must get the response and
    // not a reset.
    assert_eq!(status_of_post(20 << 20), 413);

    // A chunked body declares no length. This one has a single chunk of 11 (hexadecimal `b`) bytes. The proxy
    // finds the excess only as it reads the body, so the request goes to `/hang`, where no response from the
    // upstream can come before the 413.
    let chunked = "POST /hang HTTP/1.1\r\nHost: test\r\nTransfer-Encoding: chunked\r\n\r\n\
        b\r\nxxxxxxxxxxx\r\n0\r\n\r\n";
    assert_eq!(sandbox.client().send(chunked).receive().status, 413);
}

#[test]
fn slow_and_idle_clients_time_out_and_oversized_or_garbled_requests_are_refused() {
    let sandbox = Sandbox::new();
    let http = "client_header_timeout 300ms; keepalive_timeout 300ms;";
    let _instance = sandbox.start(TestConf { http, ..DEFAULT_CONF });

    // A client that stalls within a request gets a 408. A client that has begun no request is disconnected
    // without a response.
    assert_eq!(sandbox.client().send("GET / HTTP/1.1\r\n").receive().status, 408);
    // Sending no bytes only opens the connection.
    assert_eq!(sandbox.client().send("").read_until_closed(), b"");
    let mut idle_client = sandbox.client();
    idle_client.get("/");
    assert_eq!(idle_client.read_until_closed(), b"");

    let huge_header = format!("GET / HTTP/1.1\r\nX: {}", "x".repeat(100_000));
    assert_eq!(sandbox.client().send(huge_header).receive().status, 431);
    let start_of_tls_handshake = b"\x16\x03\x01";
    assert_eq!(sandbox.client().send(start_of_tls_handshake).receive().status, 400);
    assert_eq!(sandbox.client().send("nonsense\r\n\r\n").receive().status, 400);
}

/// Returns a `POST` that the upstream answers with `status`. A stray line break follows its body, as
/// some clients send.
fn post_for_status(status: u16) -> String {
    format!("POST /status/{status} HTTP/1.1\r\nHost: test\r\nContent-Length: 2\r\n\r\nhi\r\n")
}

#[test]
fn pipelined_requests_are_answered_in_order_whenever_they_arrive() {
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(DEFAULT_CONF);
    let mut client = sandbox.client().start_get("/gate");
    sandbox.wait_for_in_flight(1);

    // While the first request waits, three more arrive. The last of them is cut off within its body.
    let pipelined = [201, 202, 203].map(post_for_status).concat();
    let (first_part, last_bytes) = pipelined.split_at(pipelined.len() - "i\r\n".len());
    client.send(first_part);
    sandbox.get("/open");
    for status in [200, 201, 202] {
        assert_eq!(client.receive().status, status);
    }

    client.send(last_bytes).send(post_for_status(206));
    assert_eq!(client.receive().status, 203);
    assert_eq!(client.receive().status, 206);
}

#[test]
fn requests_that_are_pipelined_behind_bodies_in_chunks_are_answered() {
    let sandbox = Sandbox::new();
    // The mock upstream cannot read chunks, and a buffered body is sent with its length.
    let server = "proxy_request_buffering on; location /own { return 202; }";
    let _instance = sandbox.start(TestConf { server, ..DEFAULT_CONF });
    let post = |path: &str, body: &str| {
        let head = format!("POST {path} HTTP/1.1\r\nHost: test\r\nTransfer-Encoding: chunked\r\n\r\n");
        format!("{head}{:x}\r\n{body}\r\n0\r\n\r\n", body.len())
    };
    let bodies = ["a".to_owned(), "b".repeat(5000), "c".to_owned()];
    let mut client = sandbox.client();
    for body in &bodies {
        client.send(post("/echo", body) + &post("/own", body));
    }
    for body in &bodies {
        assert!(client.receive().text().ends_with(&format!("\n{body}")));
        assert_eq!(client.receive().status, 202);
    }
}

#[test]
fn a_client_that_expects_100_continue_gets_it_and_keeps_its_connection() {
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(DEFAULT_CONF);
    let mut client = sandbox.client();
    client.send("POST /echo HTTP/1.1\r\nHost: test\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\n");
    assert_eq!(client.receive().status, 100);

    let response = client.send("hi").receive();
    let upstream_request = response.text();
    assert!(upstream_request.ends_with("hi"));
    assert!(!upstream_request.contains("Expect"));
    assert_eq!(response.header("connection"), Some("keep-alive"));
}

#[test]
fn a_writer_with_several_threads_serves_and_counts_every_request() {
    let sandbox = Sandbox::new();
    let instance = sandbox.start(TestConf { writers: 1, top: "worker_threads 3;", ..DEFAULT_CONF });
    // Six clients send requests at once, which is twice as many as the writer has threads.
    let load = sandbox.start_load(6, |_| "/".into());
    load.wait_for_progress();
    let totals = load.finish();
    instance.quit();
    assert_eq!(totals.failed, 0);
    assert_eq!(sandbox.dump().sum("shmeter_http_requests_total"), f64::from(totals.succeeded));
}
