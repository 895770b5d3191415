//! Choosing the `server` and `location` for a request, and what `proxy_pass` and `return` do there.
//!
//! In the text of a conf, `@` stands for the test's own loopback address. The mock upstream acts on the end
//! of a request's path: `/echo` returns the request as the body, and `/status/N` gets status N. It sends a
//! request header `Reply-NAME` back as the response header `NAME`.

use shmeter_test_kit::Client;

use crate::harness::{DEFAULT_CONF, PROXY_PORT, Sandbox, TestConf};

#[test]
fn locations_are_chosen_as_by_nginx() {
    let sandbox = Sandbox::new();
    let server = r"
        location = /exact { return 200 exact; }
        location /a {
            return 200 a;
            location ~ \.inner$ { return 200 inner; }
            location /a/b { return 200 ab; }
        }
        location ^~ /static/ { return 200 static; }
        location ~ \.(png|inner)$ { return 200 png; }
        location ~* \.jpg$ { return 200 jpg; }
        location /empty { }";
    let _instance = sandbox.start(TestConf { server, ..DEFAULT_CONF });

    // The body `ok` comes from the upstream, by way of the default conf's `location /`.
    let targets_and_bodies = [
        ("/exact", "exact"),
        ("/exact/", "ok"),
        ("/abc", "a"),
        ("/a/b/c", "ab"),
        ("/a/b/c.png", "png"),
        ("/a/b/c.inner", "inner"),
        ("/static/c.png", "static"),
        ("/c.PNG", "ok"),
        ("/c.JPG", "jpg"),
        ("//x/../%61", "a"),
        ("http://test/exact?query", "exact"),
        ("/empty", "404 Not Found\n"),
        ("/../a", "400 Bad Request\n"),
    ];
    for (target, body) in targets_and_bodies {
        assert_eq!(sandbox.get(target).text(), body, "{target}");
    }
}

#[test]
fn servers_are_chosen_by_address_and_name() {
    let sandbox = Sandbox::new();
    let http = r"
        server { listen @:18080; server_name a.test *.b.test; return 200 $server_name; }
        server { listen @:18080 default_server; server_name fallback; return 200 default; }
        server { listen @:18080; server_name ~^(?<user>\w+)\.c\.test$; return 200 $user; }
        server { listen @:18082; server_name a.test; return 200 elsewhere; }";
    let _instance = sandbox.start(TestConf { http, ..DEFAULT_CONF });

    let cases = [
        (PROXY_PORT, "A.test:80", "a.test"),
        // `$server_name` is the server's first name, whichever of its names matched.
        (PROXY_PORT, "x.y.b.test", "a.test"),
        (PROXY_PORT, "b.test", "default"),
        (PROXY_PORT, "Ann.c.test", "ann"),
        (PROXY_PORT, "a..test", "400 Bad Request\n"),
        // The only server on a port is that port's default.
        (18082, "b.test", "elsewhere"),
    ];
    for (port, host, body) in cases {
        let response = Client::new(sandbox.address(port)).get_with_headers("/", &[("Host", host.as_bytes())]);
        assert_eq!(response.text(), body, "{host} on port {port}");
    }
    // HTTP/1.1 requires a `Host` header.
    assert_eq!(sandbox.client().send("GET / HTTP/1.1\r\n\r\n").receive().status, 400);
}

/// Requests `target`, which must end in `/echo`, and returns the target that the upstream received.
fn target_at_upstream(sandbox: &Sandbox, target: &str) -> String {
    let echoed_request = sandbox.get(target).text();
    echoed_request.split(' ').nth(1).unwrap().to_owned()
}

#[test]
fn proxy_pass_replaces_the_matched_prefix_only_if_it_has_a_uri() {
    let sandbox = Sandbox::new();
    let server = "location /api/ { proxy_pass http://app/v2/; }";
    let _instance = sandbox.start(TestConf { server, ..DEFAULT_CONF });

    // If `proxy_pass` has no URI (a path such as `/v2/`), as in the default conf's `location /`, the path is
    // passed on as it was sent.
    assert_eq!(target_at_upstream(&sandbox, "/a//b/../%7e/echo?q=%20"), "/a//b/../%7e/echo?q=%20");
    assert_eq!(target_at_upstream(&sandbox, "http://test/echo?q"), "/echo?q");
    // With a URI, the path is normalized, gets its new prefix, and is encoded again.
    assert_eq!(target_at_upstream(&sandbox, "/api//a%20b%3f%0a/./echo?q=%20"), "/v2/a%20b%3F%0A/echo?q=%20");

    // As in nginx, the location's path without its final slash is redirected.
    let redirect = sandbox.get("/api?q");
    assert_eq!(redirect.status, 301);
    assert_eq!(redirect.header("location"), Some("/api/?q"));

    // In a redirect from the upstream, the prefix is replaced the other way.
    let moved =
        sandbox.client().get_with_headers("/api/status/302", &[("Reply-Location", b"http://app/v2/new")]);
    assert_eq!(moved.header("location"), Some("/api/new"));
}

#[test]
fn the_proxy_itself_answers_redirects_denies_or_hangs_up() {
    let sandbox = Sandbox::new();
    let server = "
        location /json { add_header Content-Type application/json; return 200 '{}'; }
        location /moved { return 308 https://$host$request_uri; }
        location /found { return https://example.test/; }
        location /rude { return 444; }
        location /private { deny 127.0.0.0/8; allow all; proxy_pass http://app; }";
    let _instance = sandbox.start(TestConf { server, ..DEFAULT_CONF });

    let mut client = sandbox.client();
    // The reply to HEAD has no body, but gives the length of the body `{}`.
    assert_eq!(client.request("HEAD", "/json", &[], b"").header("content-length"), Some("2"));
    assert_eq!(client.get("/json").header("content-type"), Some("application/json"));
    // `$host` is `test`, which the tests' client sends in its `Host` header.
    assert_eq!(client.get("/moved?a").header("location"), Some("https://test/moved?a"));
    assert_eq!(client.get("/found").status, 302);
    assert_eq!(client.get("/private").status, 403);

    // Status 444 is nginx's way to close the connection without a response.
    assert_eq!(client.start_get("/rude").read_until_closed(), b"");
    sandbox
        .wait_for_sum(r#"shmeter_http_requests_total{host="",route="/rude",method="GET",status="444"}"#, 1);
}
