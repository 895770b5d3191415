//! `auth_request`, `auth_request_set`, and the subrequests that they make.

use shmeter_test_kit::wait_until;

use super::compare;
use crate::harness::{DEFAULT_CONF, Sandbox, SideBySide, TestConf, assert_contains};

#[test]
fn the_status_of_the_subrequest_decides_as_in_nginx() {
    let sandbox = Sandbox::new();
    let http = r#"
        upstream accounts { server @:18081; }
        map $http_x_status $answer { default $http_x_status; "" 200; }
        server {
            listen @:PORT;
            auth_request /auth;
            auth_request_set $user $upstream_http_x_user;
            auth_request_set $facts $user|$upstream_status|$uri|$args|$request_method|$request_uri;
            add_header X-Seen $facts always;
            location / { proxy_pass http://@:18091; }
            location /open { auth_request off; proxy_pass http://@:18091; }
            location /down { auth_request /dead; proxy_pass http://@:18091; }
            location /local { auth_request /yes; proxy_pass http://@:18091; }
            location /closed { auth_request /drop; proxy_pass http://@:18091; }
            location /login { error_page 401 = (at)login; proxy_pass http://@:18091; }
            location ~ ^/capture/(\w+) { auth_request /capture-yes; add_header X-Seen $1; proxy_pass http://@:18091; }
            location (at)login { return 302 http://login.test/; }
            location = /auth { internal; rewrite ^ /status/$answer break; proxy_pass http://accounts; }
            location = /dead { proxy_pass http://@:1; }
            location = /yes { deny all; return 204; }
            location = /drop { return 444; }
            location ~ ^/capture-(\w+) { return 204; }
        }"#;
    let proxies = SideBySide::start(&sandbox, http);
    let ask = |request: &str, status: &str| {
        let headers = [("X-Status", status), ("Reply-X-User", "ann"), ("Reply-WWW-Authenticate", "Bearer")];
        compare(&proxies, request, &headers)
    };

    assert_eq!(ask("POST /a?b=c", "200"), "200 ann|200|/status/200||POST|/a?b=c");
    assert_eq!(ask("GET /", "401"), "401 Bearer ann|401|/status/401||GET|/");
    for (status, expected) in [("202", "200"), ("403", "403"), ("302", "500"), ("404", "500"), ("503", "500")]
    {
        assert!(ask("GET /", status).starts_with(expected), "{status}");
    }
    assert!(ask("GET /login", "401").starts_with("302"));
    assert!(ask("GET /local", "403").starts_with("200"));
    assert!(ask("GET /open", "403").starts_with("200"));
    assert!(ask("GET /auth", "200").starts_with("404"));
    assert_eq!(ask("GET /capture/mine", "200"), "200 mine");
    assert!(ask("GET /down", "200").starts_with("500"));
    assert_eq!(sandbox.get("/closed").status, 500);
}

#[test]
fn the_subrequest_is_a_get_with_no_body_and_the_body_still_reaches_the_upstream() {
    let sandbox = Sandbox::new();
    let http = r#"
        log_format seen "$request_method $http_content_length $http_expect $http_cookie $http_x_original";
        server { listen @:18082; access_log auth.log seen; return 204; }"#;
    let server = r#"
        location /echo { auth_request /auth; proxy_pass http://app; }
        location = /auth {
            proxy_set_header X-Original "$request_method $content_length";
            proxy_pass http://@:18082;
        }"#;
    let _instance = sandbox.start(TestConf { http, server, ..DEFAULT_CONF });

    let mut client = sandbox.client();
    for size in [5, 100_000] {
        let body = "x".repeat(size);
        let response = client.request("PUT", "/echo", &[("Cookie", b"a=b")], body.as_bytes());
        assert!(response.text().ends_with(&format!("\r\n\r\n{body}")));
        let expected = format!("GET - - a=b PUT {size}\n");
        wait_until("the subrequest is logged", || sandbox.read_or_empty("auth.log").contains(&expected));
    }
}

#[test]
fn an_http2_client_is_authenticated_too() {
    let sandbox = Sandbox::new();
    let http = "server {
        listen @:18082 http2;
        location /echo {
            auth_request /auth;
            auth_request_set $user $upstream_http_x_user;
            proxy_set_header X-User $user;
            proxy_pass http://app;
        }
        location = /auth { proxy_pass http://app; }
    }";
    let _instance = sandbox.start(TestConf { http, ..DEFAULT_CONF });
    let mut nghttp = shmeter_test_kit::required_program("nghttp", "nghttp2-client");
    nghttp.args(["-H", "reply-x-user: ann"]).arg(format!("http://{}/echo", sandbox.address(18082)));
    assert_contains(&shmeter_test_kit::stdout_of(&mut nghttp), "GET /echo HTTP/1.1");
}

#[test]
fn a_value_from_the_subrequest_is_a_label_and_the_tenant_and_the_request_counts_once() {
    let sandbox = Sandbox::new();
    let conf = TestConf {
        top: "store { interval 100ms; } usage { tenant $tenant; flow requests; }",
        metrics: "counter calls_total { label plan $plan; }",
        http: "upstream accounts { server @:18081; }",
        server: "
            location /v1/ {
                auth_request /auth;
                auth_request_set $tenant $upstream_http_x_tenant;
                auth_request_set $plan $upstream_http_x_plan;
                proxy_pass http://app;
            }
            location = /auth { internal; proxy_pass http://accounts; }",
        ..DEFAULT_CONF
    };
    let _instance = sandbox.start(conf);
    let mut client = sandbox.client();
    for _ in 0..3 {
        client.get_with_headers("/v1/", &[("Reply-X-Tenant", b"acme"), ("Reply-X-Plan", b"gold")]);
    }

    sandbox.wait_for_sum("calls_total{plan=\"gold\"}", 3);
    sandbox.wait_for_sum("shmeter_upstream_requests_total{upstream=\"accounts\"", 3);
    sandbox.wait_for_sum("shmeter_upstream_requests_total{upstream=\"app\"", 3);
    sandbox.wait_for_sum("shmeter_http_requests_total{host=\"\",route=\"/v1/\"", 3);
    assert_eq!(sandbox.wait_for_in_flight(0).sum("shmeter_http_requests_total"), 3.0);
    wait_until("the tenant's usage is flushed", || {
        let response = sandbox.reader_get("/api/v1/usage/acme");
        response.status == 200 && response.json()["flows"]["requests"] == 3
    });
}
