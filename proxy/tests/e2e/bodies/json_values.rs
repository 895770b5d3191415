//! `json_value`, for requests and for responses.

use super::*;

#[test]
fn a_variable_has_the_last_value_that_is_not_null_in_any_format() {
    let sandbox = Sandbox::new();
    let server = "
        location /v1/ {
            proxy_pass http://@:18082;
            json_value $units  response cost.units units;
            json_value $reason response choices.0.reason;
            json_value $cost   response cost;
        }";
    let mut stage = Stage::start(&sandbox, "$units|$reason|$cost", server);
    let first = r#"{"units":1,"choices":[{"reason":"a \"b\""},{"reason":"c"}]}"#;
    let second = r#"{"cost":{"units":2.50},"units":null,"text":"\"units\":3"}"#;
    let expected = r#"2.50|a "b"|{"units":2.50}"#;
    for (headers, reply, logged) in [
        ("", first.into(), r#"1|a "b"|"#),
        ("", format!("{first}\n{second}\n").into(), expected),
        (EVENT_STREAM, format!("data: {first}\n\ndata: {second}\n\n{DONE_EVENT}").into(), expected),
        ("Content-Encoding: gzip\r\n", gzip(format!("data: {first}\n\ndata: {second}\n\n")), expected),
        ("", b"<html>\xff".to_vec(), "||"),
    ] {
        let client = stage.post("/v1/", "", "");
        let mut upstream = stage.accept();
        upstream.request();
        upstream.reply(headers, &reply);
        assert_eq!(client.response().1, reply);
        assert_eq!(stage.logged(), logged);
    }
}

#[test]
fn each_variable_is_inherited_unless_a_block_gives_it_anew() {
    let sandbox = Sandbox::new();
    let server = r#"
        json_value $first  response a;
        json_value $second response b;
        location /same  { return 200 '{"a":1,"b":2,"c":3}'; }
        location /other { return 200 '{"a":1,"b":2,"c":3}'; json_value $second response c; }"#;
    let mut stage = Stage::start(&sandbox, "$first $second", server);
    for (target, logged) in [("/same", "1 2"), ("/other", "1 3")] {
        sandbox.get(target);
        assert_eq!(stage.logged(), logged);
    }
}

#[test]
fn a_request_is_watched_while_it_streams_to_the_upstream() {
    let sandbox = Sandbox::new();
    let server = "location /v1/ { proxy_pass http://@:18082; json_value $count request count; }";
    let mut stage = Stage::start(&sandbox, "$count", server);
    let start = format!(r#"{{"padding":"{}","count":1"#, "x".repeat(20_000));
    let mut client = stage.connect();
    client.send(format!("POST /v1/ HTTP/1.0\r\nContent-Length: {}\r\n\r\n{start}", start.len() + 2));
    let mut upstream = stage.accept();
    upstream.head();
    assert_eq!(text(upstream.read(start.len())), start);
    client.send("7}");
    assert_eq!(upstream.read(2), b"7}");
    upstream.reply("", "");
    assert_eq!(stage.logged(), "17");
}

#[test]
fn a_value_from_the_request_can_guard_and_route_it_whatever_its_size() {
    let sandbox = Sandbox::new();
    let server = "
        location /v1/ {
            json_value $model request model;
            if ($model != small) { return 403; }
            rewrite ^ /inner last;
        }
        location /inner {
            json_value $user request user;
            proxy_set_header X-Values $model,$user;
            proxy_pass http://@:18082;
        }
        client_max_body_size 3m;";
    let stage = Stage::start(&sandbox, "$model", server);
    for length in [0, 2 << 20] {
        let request = |model| format!(r#"{{"text":"{}","model":"{model}","user":"u"}}"#, "x".repeat(length));
        assert_contains(&stage.post("/v1/", "", request("large")).head(), " 403 ");
        let _client = stage.post("/v1/", "", request("small"));
        let (head, body) = stage.accept().request();
        assert_contains(&head, "x-values: small,u\r\n");
        assert!(text(body) == request("small"));
    }
}

#[test]
fn a_mistake_in_the_directive_is_named() {
    let sandbox = Sandbox::new();
    for (server, message) in [
        ("json_value $a body a;", "\"request\" or \"response\""),
        ("json_value a request a;", "a variable's name"),
        ("json_value $a request choices[0].text;", "such as choices.0.finish_reason"),
        ("json_value $a request a; json_value $a request b;", "give all its paths in one"),
        ("json_value $status response a;", "is built in"),
        ("json_value $a response a; location /a { proxy_pass http://$a; }", "is not known"),
    ] {
        sandbox.configure(TestConf { server, ..DEFAULT_CONF });
        assert_contains(&sandbox.run_failing(&["-t"]), message);
    }
}
