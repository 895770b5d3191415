//! The directives that change or replace an upstream's response, compared with nginx.
//!
//! In the text of a conf, `@` stands for the test's own loopback address. The upstream on port 18081 sends a
//! request header `Reply-NAME` back as the response header `NAME`.

use shmeter_test_kit::{Client, Response};

use crate::harness::{DEFAULT_CONF, Sandbox, SideBySide, TestConf};

fn values<'a>(response: &'a Response, name: &str) -> Vec<&'a str> {
    let headers = response.headers.iter().filter(|(candidate, _)| candidate.eq_ignore_ascii_case(name));
    headers.map(|(_, value)| value.as_str()).collect()
}

/// Checks that when the upstream sends the header `name` with the value `sent`, the clients of both proxies get
/// `expected`.
fn assert_rewritten(proxies: &SideBySide, target: &str, name: &str, sent: &str, expected: &[&str]) {
    for (proxy, address) in proxies.names_and_addresses() {
        let response =
            Client::new(address).get_with_headers(target, &[(&format!("Reply-{name}"), sent.as_bytes())]);
        assert_eq!(values(&response, name), expected, "{proxy}, {target}, {sent}");
    }
}

#[test]
fn redirects_are_rewritten_as_in_nginx() {
    let sandbox = Sandbox::new();
    let http = r"
        upstream app { server @:18081; }
        server {
            listen @:PORT;
            absolute_redirect off;
            proxy_redirect http://inner/ https://$arg_host/;
            location /inherited/ { proxy_pass http://app/v1/; }
            location /off/ { proxy_pass http://app/v1/; proxy_redirect off; }
            location /own/ {
                proxy_pass http://app/v1/;
                proxy_redirect ~*^http://old/(?<page>\w+)/(\d+) /$2/$page;
                proxy_redirect default;
                proxy_redirect http://app/ /rest/;
            }
        }";
    let proxies = SideBySide::start(&sandbox, http);
    for (target, sent, expected) in [
        ("/inherited/?host=shop", "http://inner/a?b", "https://shop/a?b"),
        ("/inherited/", "http://app/v1/a", "http://app/v1/a"),
        ("/off/", "http://app/v1/a", "http://app/v1/a"),
        ("/own/", "http://OLD/item/12/dropped", "/12/item"),
        ("/own/", "http://app/v1/a", "/own/a"),
        ("/own/", "http://app/a", "/rest/a"),
        ("/own/", "http://inner/a", "http://inner/a"),
    ] {
        assert_rewritten(&proxies, target, "Location", sent, &[expected]);
        assert_rewritten(
            &proxies,
            target,
            "Refresh",
            &format!("5; URL={sent}"),
            &[&format!("5; URL={expected}")],
        );
    }
}

#[test]
fn a_rewritten_redirect_never_becomes_a_link_to_another_site() {
    let sandbox = Sandbox::new();
    let _instance =
        sandbox.start(TestConf { server: "proxy_redirect ~^http://inner(.*) $1;", ..DEFAULT_CONF });
    for url in ["http://inner//evil.example", "http://inner/\\evil.example", "http://inner/\t/evil.example"] {
        let response = sandbox.client().get_with_headers("/", &[("Reply-Location", url.as_bytes())]);
        assert_eq!(response.header("location"), Some(url));
    }
}

#[test]
fn cookies_and_hidden_headers_are_handled_as_in_nginx() {
    let sandbox = Sandbox::new();
    let http = r"
        server {
            listen @:PORT;
            proxy_cookie_domain .inner.test .shop.example;
            proxy_cookie_domain ~^(.+)\.local$ $1.example;
            proxy_cookie_path /v1/ /;
            proxy_cookie_path ~^/users/(\d+) /u/$1;
            proxy_cookie_flags session secure httponly samesite=strict;
            proxy_cookie_flags ~^track nosecure $arg_flag;
            proxy_hide_header X-Secret;
            location / { proxy_pass http://@:18081; }
            location /off { proxy_pass http://@:18081; proxy_cookie_path off; proxy_cookie_flags off; }
            location /attribute { proxy_pass http://@:18081; proxy_cookie_path / '/; Secure'; }
            location /passed { proxy_pass http://@:18081; proxy_pass_header X-Secret;
                proxy_pass_header X-Accel-Expires; }
        }";
    let proxies = SideBySide::start(&sandbox, http);
    for (target, sent, expected) in [
        ("/", "a=b;Domain=INNER.test;path=/v1/x", "a=b; Domain=shop.example; path=/x"),
        ("/", "a=b; domain=.inner.test", "a=b; domain=.shop.example"),
        ("/", "a=b; Domain=x.LOCAL; Path=/users/7/y", "a=b; Domain=x.example; Path=/u/7"),
        ("/", "path=/v1/;Domain=other.test", "path=/v1/;Domain=other.test"),
        ("/", "Session=1; SameSite=Lax; secure", "Session=1; SameSite=Strict; secure; HttpOnly"),
        ("/?flag=samesite=none", "Tracker=1; Secure", "Tracker=1; SameSite=None"),
        ("/off", "session=1; Path=/v1/", "session=1; Path=/v1/"),
        ("/attribute", "a=b; Path=/", "a=b; Path=/; Secure"),
    ] {
        assert_rewritten(&proxies, target, "Set-Cookie", sent, &[expected]);
    }
    for name in ["X-Secret", "X-Accel-Expires"] {
        assert_rewritten(&proxies, "/", name, "1", &[]);
        assert_rewritten(&proxies, "/passed", name, "1", &["1"]);
    }
}

#[test]
fn an_upstreams_error_gets_a_page_only_if_it_is_intercepted() {
    let sandbox = Sandbox::new();
    let http = "
        server {
            listen @:PORT;
            error_page 401 302 /page;
            location /page { return 200 page; }
            location /on/ { proxy_pass http://@:18081; proxy_intercept_errors on; }
            location /off/ { proxy_pass http://@:18081; }
        }";
    let proxies = SideBySide::start(&sandbox, http);
    for (proxy, address) in proxies.names_and_addresses() {
        for (path, status, is_page) in
            [("on", 401, true), ("on", 302, true), ("on", 500, false), ("off", 401, false)]
        {
            let response = Client::new(address).get(&format!("/{path}/status/{status}"));
            assert_eq!((response.status, response.text() == "page"), (status, is_page), "{proxy}, {path}");
        }
    }
    assert_rewritten(&proxies, "/on/status/401", "WWW-Authenticate", "Basic", &["Basic"]);
}

#[test]
fn an_upstream_can_redirect_internally_only_where_the_conf_allows() {
    let sandbox = Sandbox::new();
    let server = r#"
        location /on { proxy_pass http://app; proxy_accel_redirect on; }
        location /ignored { proxy_pass http://app; proxy_accel_redirect on; proxy_ignore_headers X-Accel-Redirect; }
        location /private/ { internal; return 200 "$request_method $uri $args"; }
        location (at)named { return 200 "named $request_method $uri"; }"#;
    let _instance = sandbox.start(TestConf { server, ..DEFAULT_CONF });
    let post = |target: &str, redirect: &str| {
        let headers: [(&str, &[u8]); 4] = [
            ("Reply-X-Accel-Redirect", redirect.as_bytes()),
            ("Reply-Content-Type", b"text/csv"),
            ("Reply-Set-Cookie", b"a=b"),
            ("Reply-X-Other", b"1"),
        ];
        sandbox.client().request("POST", target, &headers, b"body")
    };

    let response = post("/on", "/private/a%20b?c=d");
    assert_eq!(response.text(), "GET /private/a b c=d");
    let kept =
        ["content-type", "set-cookie", "x-other", "x-accel-redirect"].map(|name| response.header(name));
    assert_eq!(kept, [Some("text/csv"), Some("a=b"), None, None]);
    sandbox.wait_for_sum("shmeter_http_requests_total", 1);

    assert_eq!(post("/on", "@named").text(), "named POST /on");
    assert_eq!(post("/on", "/private/%2e%2e/a").status, 404);
    assert_eq!(post("/on", "/on").status, 500);
    for target in ["/", "/ignored"] {
        let response = post(target, "/private/a");
        assert_eq!((response.text().as_str(), response.header("x-accel-redirect")), ("ok", None));
    }
}
