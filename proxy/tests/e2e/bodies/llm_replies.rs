//! How `llm_usage` reads a reply: as it streams, after the client has left, and when the reply is not as expected.

use std::process::Stdio;

use shmeter_test_kit::{KillOnDrop, private_memory, wait_until};

use super::*;

const CHAT: &str = "/v1/chat/completions";
const STREAM: &str = r#"{"stream":true}"#;
/// The log's line for a reply with no model and no counts.
const NOTHING_LOGGED: &str = "    ";

/// Has a client ask for a stream, and returns the client and the upstream once each has the other's head.
fn open_stream(stage: &Stage<'_>, target: &str) -> (Peer, Peer) {
    let mut client = stage.post(target, "", STREAM);
    let mut upstream = stage.accept();
    upstream.request();
    upstream.start_reply(EVENT_STREAM);
    client.head();
    (client, upstream)
}

#[test]
fn each_event_reaches_the_client_before_the_next_is_sent() {
    let sandbox = Sandbox::new();
    let format = "$upstream_header_time $llm_first_token_time $request_time";
    let mut stage = Stage::start(&sandbox, format, LLM_SERVER);
    let (mut client, mut upstream) = open_stream(&stage, CHAT);
    for event in [": waiting\n\n", TEXT_EVENT, TEXT_EVENT] {
        upstream.send(event);
        assert_eq!(text(client.read(event.len())), event);
    }
    upstream.send([USAGE_EVENT, DONE_EVENT].concat());
    assert_eq!(text(client.read(DONE_EVENT.len())), DONE_EVENT);
    drop(upstream);

    let times: Vec<f64> = stage.logged().split(' ').map(|time| time.parse().unwrap()).collect();
    assert!(times[0] < times[1] && times[1] < times[2], "{times:?}");
}

#[test]
fn a_compressed_reply_is_billed_and_stays_compressed_unless_an_event_must_go() {
    let sandbox = Sandbox::new();
    let mut stage = Stage::start(&sandbox, LLM_FORMAT, LLM_SERVER);
    let compressed = gzip([TEXT_EVENT, USAGE_EVENT, DONE_EVENT].concat());
    let headers = format!("{EVENT_STREAM}Content-Encoding: gzip\r\nContent-Length: {}\r\n", compressed.len());
    for (request, expected) in
        [("{}", compressed.clone()), (STREAM, [TEXT_EVENT, DONE_EVENT].concat().into())]
    {
        let client = stage.post(CHAT, "Accept-Encoding: gzip\r\n", request);
        let mut upstream = stage.accept();
        upstream.request();
        upstream.reply(&headers, &compressed);
        let (head, body) = client.response();
        assert_eq!(body, expected);
        assert_eq!(head.contains("content-encoding: gzip"), body == compressed);
        assert_eq!(head.contains("content-length"), body == compressed);
        assert_eq!(stage.logged(), USAGE_LOGGED);
    }
}

/// Ends a stream with far more than the sockets can hold, so that the proxy must find that its client has left.
fn finish_long_stream(mut upstream: Peer) {
    upstream.send(TEXT_EVENT.repeat(100_000));
    upstream.send([USAGE_EVENT, DONE_EVENT].concat());
}

#[test]
fn a_client_that_leaves_is_billed_for_the_whole_reply() {
    let sandbox = Sandbox::new();
    let format = &format!("{LLM_FORMAT} [$request_completion]");
    let mut stage = Stage::start(&sandbox, format, &format!("send_timeout 200ms; {LLM_SERVER}"));
    let expected = format!("{USAGE_LOGGED} []");

    // This client leaves after the head of the reply.
    let (client, upstream) = open_stream(&stage, CHAT);
    drop(client);
    finish_long_stream(upstream);
    assert_eq!(stage.logged(), expected);

    // This client stays, and reads nothing.
    let (_client, upstream) = open_stream(&stage, CHAT);
    finish_long_stream(upstream);
    assert_eq!(stage.logged(), expected);

    // This client speaks HTTP/2, and leaves before the head.
    let url = format!("http://test:{PROXY_PORT}{CHAT}");
    let mut curl = sandbox.curl(&["--http2-prior-knowledge", "-d", STREAM, &url]);
    let curl = KillOnDrop::spawn(curl.stdout(Stdio::null()));
    let mut upstream = stage.accept();
    upstream.request();
    drop(curl);
    wait_until("the connection has closed", || sandbox.scrape().sum("shmeter_http_connections") == 0.0);
    upstream.start_reply(EVENT_STREAM);
    finish_long_stream(upstream);
    assert_eq!(stage.logged(), expected);
    stage.wait_for_errors("cut_short", 0);
}

#[test]
fn a_reply_that_is_not_read_to_its_final_counts_is_an_error_of_metering() {
    let sandbox = Sandbox::new();
    let mut stage =
        Stage::start(&sandbox, LLM_FORMAT, "llm_usage on; location /v1/ { proxy_pass http://@:18082; }");
    sandbox.wait_for_log("cannot bill a client that leaves");
    let opening =
        "data: {\"message\":{\"model\":\"m\",\"usage\":{\"input_tokens\":30,\"output_tokens\":1}}}\n\n";
    for (event, logged, errors) in [(USAGE_EVENT, USAGE_LOGGED, 0), (opening, "m 30 0 1 31", 1)] {
        let (mut client, mut upstream) = open_stream(&stage, "/v1/messages");
        upstream.send(event);
        client.read(event.len());
        drop(client);
        assert_eq!(stage.logged(), logged);
        sandbox.wait_for_in_flight(0);
        stage.wait_for_errors("cut_short", errors);
    }

    let client = stage.post(CHAT, "", STREAM);
    let _upstream = stage.accept();
    drop(client);
    stage.wait_for_errors("cut_short", 2);
    sandbox.wait_for_log("its reply was cut short before the final usage");
}

#[test]
fn a_reply_with_no_usage_passes_unharmed_and_is_an_error_only_if_it_is_a_success() {
    let sandbox = Sandbox::new();
    let server = &format!("{LLM_SERVER} location /health {{ return 200 ok; }}");
    let mut stage = Stage::start(&sandbox, LLM_FORMAT, server);
    assert_eq!(sandbox.get("/health").status, 200);
    assert_eq!(stage.logged(), NOTHING_LOGGED);
    let _client = stage.post(CHAT, "", STREAM);
    let mut upstream = stage.accept();
    upstream.request();
    upstream.send("HTTP/1.1 429 Too Many Requests\r\nConnection: close\r\nContent-Length: 2\r\n\r\n{}");
    assert_eq!(stage.logged(), NOTHING_LOGGED);

    let replies: [(&str, &[u8]); 5] = [
        (EVENT_STREAM, b"data: {\"usage\":{\"prompt_tokens\":\n\ndata: \xff]]\n\ndata: {\"usage\":"),
        ("Content-Type: application/json\r\n", br#"{"text":"{\"usage\":{\"prompt_tokens\":1}}"}"#),
        ("Content-Encoding: br\r\n", b"\x0b\x01\x80{}\x03"),
        ("Content-Encoding: gzip\r\n", b"not gzip"),
        ("", b""),
    ];
    for (headers, reply) in replies {
        let client = stage.post(CHAT, "", STREAM);
        let mut upstream = stage.accept();
        upstream.request();
        upstream.reply(headers, reply);
        assert_eq!(client.response().1, reply);
        assert_eq!(stage.logged(), NOTHING_LOGGED);
    }
    sandbox.wait_for_in_flight(0);
    stage.wait_for_errors("no_usage", 5);
    sandbox.wait_for_log("for \"/v1/chat/completions\", because its reply has no usage");

    // A reload removes the errors of metrics that the conf does not declare, and must keep these.
    sandbox.run(&["-s", "reload"]);
    stage.wait_for_errors("no_usage", 5);
}

#[test]
fn an_endless_event_passes_through_in_constant_memory() {
    let sandbox = Sandbox::new();
    let server = &format!("json_value $model response model; {LLM_SERVER}");
    let mut stage = Stage::start(&sandbox, LLM_FORMAT, server);
    let writer = sandbox.worker_pids("writer")[0];
    let (mut client, mut upstream) = open_stream(&stage, CHAT);
    upstream.send("data: {\"model\":\"");
    let piece = "x".repeat(64 << 10);
    let mut pass_mebibytes = |mebibytes: usize| {
        for _ in 0..mebibytes * 16 {
            upstream.send(&piece);
            assert!(client.read(piece.len()).ends_with(&piece.as_bytes()[100..]));
        }
        private_memory(writer)
    };
    let memory_before = pass_mebibytes(4);
    let memory_after = pass_mebibytes(48);
    assert!(memory_after < memory_before + (16 << 20), "{memory_before} bytes became {memory_after}");

    upstream.send(["\"}\n\n", USAGE_EVENT].concat());
    drop(upstream);
    assert_eq!(stage.logged(), USAGE_LOGGED);
}
