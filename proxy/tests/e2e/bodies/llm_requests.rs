//! What `llm_usage` does to a request, so that a client cannot get a reply without its token counts.

use std::process::Stdio;

use super::*;

const CHAT: &str = "/v1/chat/completions";
const STREAM: &str = r#"{"messages":[],"stream":true}"#;
const STREAM_WITH_USAGE: &str = r#"{"messages":[],"stream":true,"stream_options":{"include_usage":true}}"#;

/// Plays an upstream that must be asked for usage, and that then streams.
#[track_caller]
fn serve_stream(stage: &Stage<'_>) -> String {
    let mut upstream = stage.accept();
    let (head, body) = upstream.request();
    assert_eq!(text(body), STREAM_WITH_USAGE);
    upstream.reply(EVENT_STREAM, [TEXT_EVENT, USAGE_EVENT, DONE_EVENT].concat());
    head
}

#[test]
fn a_stream_is_billed_and_only_a_client_that_asked_gets_the_usage_event() {
    let sandbox = Sandbox::new();
    let server = &format!("{LLM_SERVER} location /alias {{ proxy_pass http://@:18082/v1/completions; }}");
    let mut stage = Stage::start(&sandbox, LLM_FORMAT, server);
    let refusing = &STREAM_WITH_USAGE.replace("true}}", "false}}");
    for (target, request, last_event) in [
        (CHAT, STREAM, ""),
        (CHAT, refusing, ""),
        (CHAT, STREAM_WITH_USAGE, USAGE_EVENT),
        ("/alias/messages", STREAM, ""),
        ("/v1/invocations", STREAM, ""),
    ] {
        let client = stage.post(target, "", request);
        serve_stream(&stage);
        assert_eq!(text(client.response().1), [TEXT_EVENT, last_event, DONE_EVENT].concat());
        assert_eq!(stage.logged(), USAGE_LOGGED);
    }
}

#[test]
fn a_stream_is_billed_however_its_request_is_sent() {
    let sandbox = Sandbox::new();
    let mut stage = Stage::start(&sandbox, LLM_FORMAT, LLM_SERVER);

    let _client = stage.post(CHAT, "Content-Encoding: gzip\r\nContent-Type: image/png\r\n", gzip(STREAM));
    assert!(!serve_stream(&stage).contains("content-encoding"));
    assert_eq!(stage.logged(), USAGE_LOGGED);

    let mut client = stage.connect();
    let framing = "Transfer-Encoding: chunked\r\nExpect: 100-continue";
    client.send(format!("POST {CHAT} HTTP/1.1\r\nHost: test\r\n{framing}\r\n\r\n"));
    assert_contains(&client.head(), " 100 ");
    for character in STREAM.chars() {
        client.send(format!("1\r\n{character}\r\n"));
    }
    client.send("0\r\n\r\n");
    assert!(!serve_stream(&stage).contains("transfer-encoding"));
    assert_eq!(stage.logged(), USAGE_LOGGED);

    let url = format!("http://test:{PROXY_PORT}{CHAT}");
    let mut curl = sandbox.curl(&["--http2-prior-knowledge", "-H", "Content-Length:", "-d", STREAM, &url]);
    let curl = curl.stdout(Stdio::piped()).spawn().unwrap();
    serve_stream(&stage);
    assert_eq!(text(curl.wait_with_output().unwrap().stdout), [TEXT_EVENT, DONE_EVENT].concat());
    assert_eq!(stage.logged(), USAGE_LOGGED);
}

#[test]
fn a_request_is_read_to_its_end_up_to_the_limit_on_its_size() {
    let sandbox = Sandbox::new();
    let stage = Stage::start(&sandbox, LLM_FORMAT, &format!("client_max_body_size 3m; {LLM_SERVER}"));
    let padded = |request: &str, length| request.replace("[]", &format!("[\"{}\"]", "x".repeat(length)));

    let _client = stage.post(CHAT, "", padded(STREAM, 2 << 20));
    assert!(stage.accept().request().1 == padded(STREAM_WITH_USAGE, 2 << 20).into_bytes());

    let mut client = stage.post(CHAT, "Content-Encoding: gzip\r\n", gzip(padded(STREAM, 4 << 20)));
    assert_contains(&client.head(), " 413 ");
}

#[test]
fn other_requests_reach_the_upstream_byte_for_byte() {
    let sandbox = Sandbox::new();
    let stage = Stage::start(&sandbox, LLM_FORMAT, LLM_SERVER);
    for (target, headers, request) in [
        ("/v1/messages", "", STREAM.into()),
        ("/v1/responses", "", br#"{"background":false,"metadata":{"background":true}}"#.to_vec()),
        ("/v1/images/generations", "", br#"{"prompt":"","background":"opaque"}"#.to_vec()),
        ("/v1/messages", "Content-Encoding: zstd\r\n", b"\x28\xb5\x2f\xfd".to_vec()),
        (CHAT, "Content-Encoding: gzip\r\n", gzip(r#"{"stream":false}"#)),
        (CHAT, "", br#"{"stream":true,"messages":["#.to_vec()),
        (CHAT, "", b"\xff not JSON".to_vec()),
        (CHAT, "", Vec::new()),
    ] {
        let client = stage.post(target, headers, &request);
        let mut upstream = stage.accept();
        assert_eq!(upstream.request().1, request);
        upstream.reply(EVENT_STREAM, USAGE_EVENT);
        assert_eq!(text(client.response().1), USAGE_EVENT);
    }
}

#[test]
fn a_request_that_the_proxy_cannot_read_gets_no_stream() {
    let sandbox = Sandbox::new();
    let stage = Stage::start(&sandbox, LLM_FORMAT, LLM_SERVER);
    assert_contains(&stage.post(CHAT, "Content-Encoding: br\r\n", STREAM).head(), " 415 ");

    let utf7 = ("Content-Type: application/json; charset=UTF-7\r\n", r#"{"+AHM-tream":true}"#);
    for (headers, request) in [("", "{'stream':true}"), utf7] {
        for (reply_headers, status) in [(EVENT_STREAM, " 400 "), ("", " 200 ")] {
            let mut client = stage.post(CHAT, headers, request);
            let mut upstream = stage.accept();
            assert_eq!(text(upstream.request().1), request);
            upstream.start_reply(reply_headers);
            assert_contains(&client.head(), status);
        }
    }
    stage.wait_for_errors("unreadable_request", 2);
}

#[test]
fn a_request_that_could_start_work_in_the_background_is_refused() {
    let sandbox = Sandbox::new();
    let stage = Stage::start(&sandbox, LLM_FORMAT, LLM_SERVER);
    let background = r#"{"input":"Hi","background":true}"#;
    for (target, headers, request, status) in [
        ("/v1/responses", "", background.into(), " 400 "),
        ("/v1/interactions", "", br#"{"Background":1,"background":false}"#.to_vec(), " 400 "),
        ("/v1/responses", "Content-Encoding: gzip\r\n", gzip(background), " 400 "),
        ("/v1/responses", "", b"{'background':true}".to_vec(), " 400 "),
        ("/v1/responses", "Content-Encoding: br\r\n", background.into(), " 415 "),
    ] {
        assert_contains(&stage.post(target, headers, request).head(), status);
    }
    sandbox.wait_for_log("because work in the background cannot be billed");
}

#[test]
fn a_response_is_billed_when_it_is_made_and_not_when_it_is_fetched_again() {
    let sandbox = Sandbox::new();
    let mut stage = Stage::start(&sandbox, "[$llm_total_tokens]", LLM_SERVER);
    let response = r#"{"id":"resp_1","usage":{"input_tokens":30,"output_tokens":12}}"#;
    for (request_line, body, logged) in [
        ("POST /v1/responses", "{}", "[42]"),
        ("GET /v1/responses/resp_1", "", "[]"),
        ("GET /v1/responses/resp_1", "{}", "[42]"),
    ] {
        let mut client = stage.connect();
        client.send(format!("{request_line} HTTP/1.0\r\nContent-Length: {}\r\n\r\n{body}", body.len()));
        let mut upstream = stage.accept();
        upstream.request();
        upstream.reply("", response);
        assert_eq!(text(client.response().1), response);
        assert_eq!(stage.logged(), logged);
    }
    stage.wait_for_errors("no_usage", 0);
    stage.wait_for_errors("cut_short", 0);
}

#[test]
fn the_upstream_is_asked_only_for_a_whole_reply_that_the_proxy_can_read() {
    let sandbox = Sandbox::new();
    let server = &format!(
        "{LLM_SERVER} location /set/ {{
            proxy_pass http://@:18082;
            proxy_set_header Accept-Encoding $http_accept_encoding;
            proxy_set_header Upgrade $http_upgrade;
        }}"
    );
    let stage = Stage::start(&sandbox, LLM_FORMAT, server);
    let obscuring = "Range: bytes=0-99\r\nIf-Range: \"1\"\r\nUpgrade: websocket\r\nConnection: upgrade\r\n";
    for (target, accepted, request, offered) in [
        (CHAT, "br, gzip, zstd", "{}", "gzip"),
        (CHAT, "*, gzip;q=0", "{}", "identity"),
        (CHAT, "gzip", STREAM, "identity"),
        ("/set/messages", "br\r\nAccept-Encoding: gzip", "{}", "gzip"),
        ("/set/messages", "zstd", "", "identity"),
    ] {
        let mut client = stage.connect();
        let headers = format!("{obscuring}Accept-Encoding: {accepted}\r\nContent-Length: {}", request.len());
        client.send(format!("POST {target} HTTP/1.1\r\nHost: test\r\n{headers}\r\n\r\n{request}"));
        let (head, _) = stage.accept().request();
        let encodings: Vec<&str> =
            head.lines().filter_map(|line| line.strip_prefix("accept-encoding: ")).collect();
        assert_eq!(encodings, [offered]);
        assert!(!head.contains("range") && !head.contains("upgrade"), "{head}");
    }
}
