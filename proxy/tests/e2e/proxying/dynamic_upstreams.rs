//! `proxy_pass` with variables, and `resolver`.
//!
//! In the text of a conf, `@` stands for the test's own loopback address. `SideBySide` runs upstreams on ports
//! 18091 and 18092, which answer with the request line and the headers that they got.

use shmeter_test_kit::wait_until;

use super::name_server::NameServer;
use crate::harness::{DEFAULT_CONF, Sandbox, SideBySide, TestConf, assert_contains};

const DNS_PORT: u16 = 18053;

#[test]
fn a_url_with_variables_leads_where_it_does_in_nginx() {
    let sandbox = Sandbox::new();
    let _dns = NameServer::start(sandbox.address(DNS_PORT));
    let http = "
        upstream group { server @:18092; }
        server {
            listen @:PORT;
            resolver @:18053;
            proxy_set_header X-To $proxy_host/$proxy_port;
            location /host/ { proxy_pass http://$arg_to; }
            location /whole/ { proxy_pass $arg_to; }
            location /fixed/ { proxy_pass http://@:18091/new; }
            location /appended/ { proxy_pass http://@:18091/v1$request_uri; }
            location /rewritten/ { rewrite ^ /other break; proxy_pass http://$arg_to; }
            location ~ ^/groups/(.*) { proxy_pass http://group/$1$is_args$args; }
            location /plain/ { proxy_pass http://group; }
        }";
    let proxies = SideBySide::start(&sandbox, http);
    let address = sandbox.address(18091);
    for (target, expected) in [
        ("/host/?to=group", "two GET /host/?to=group"),
        (&format!("/host/?to={address}"), "one GET /host/"),
        ("/host/?to=App.test:18091", "one GET /host/"),
        ("/host/?to=alias.test:18092", "two GET /host/"),
        ("/host/?to=long.test:18091", "one GET /host/"),
        ("/host/?to=missing.test", "502"),
        ("/host/?to=app.test:99999", "500"),
        ("/whole/a?to=http://group/b", "two GET /b"),
        ("/whole/a?to=http://group?c", "two GET /?c"),
        ("/whole/a?to=group", "500"),
        ("/fixed/a", "one GET /newa"),
        ("/appended/a%20b?c", "one GET /v1/appended/a%20b?c"),
        ("/rewritten/?to=group", "two GET /other?to=group"),
        ("/groups/a/b?c", "two GET /a/b?c"),
        ("/plain/", "two GET /plain/"),
    ] {
        let outcomes = proxies.send(format!("GET {target} HTTP/1.1\r\nHost: a\r\n\r\n").as_bytes());
        assert!(outcomes.shmeter[0].starts_with(expected), "{target}: {:?}", outcomes.shmeter);
        assert_eq!(outcomes.shmeter, outcomes.nginx, "{target}");
    }
}

#[test]
fn a_decoded_path_in_the_url_cannot_add_headers() {
    let sandbox = Sandbox::new();
    let _instance =
        sandbox.start(TestConf { server: "location /a { proxy_pass http://app$uri; }", ..DEFAULT_CONF });
    let received = sandbox.get("/a%20HTTP/1.1%0d%0aX-Admin:%201%0d%0a/echo").text();
    assert_contains(&received, "GET /a%20HTTP/1.1%0D%0AX-Admin:%201%0D%0A/echo HTTP/1.1\r\n");
}

#[test]
fn hosts_that_clients_choose_share_one_series_which_outlives_a_reload() {
    let sandbox = Sandbox::new();
    let _dns = NameServer::start(sandbox.address(DNS_PORT));
    let server = "location /to { resolver @:18053; proxy_pass http://$arg_host:18081; }";
    let conf = TestConf { server, ..DEFAULT_CONF };
    let _instance = sandbox.start(conf);
    for number in 0..20 {
        assert_eq!(sandbox.get(&format!("/to?host=tenant-{number}.test")).status, 200);
    }
    let series =
        r#"shmeter_upstream_requests_total{upstream="$arg_host:18081",server="dynamic",status="200"}"#;
    sandbox.wait_for_sum(series, 20);
    assert!(!sandbox.reader_get("/metrics").text().contains("tenant-"));
    sandbox.reload(conf);
    sandbox.wait_for_sum(series, 20);
}

#[test]
fn an_answer_is_cached_until_it_expires() {
    let sandbox = Sandbox::new();
    let dns = NameServer::start(sandbox.address(DNS_PORT));
    // Nothing listens on port 1, so the first name server refuses every query.
    let server = "
        location /long { resolver @:1 @:18053; proxy_pass http://$arg_host:18081; }
        location /short { resolver @:18053 valid=1s ipv6=off; proxy_pass http://$arg_host:18081; }";
    let _instance = sandbox.start(TestConf { server, writers: 1, ..DEFAULT_CONF });
    wait_until("the short answer is asked for again", || {
        assert_eq!(sandbox.get("/long?host=a.test").status, 200);
        assert_eq!(sandbox.get("/short?host=b.test").status, 200);
        dns.queries_for("b.test") > 1
    });
    assert_eq!(dns.queries_for("a.test"), 1);
}

#[test]
fn a_silent_name_server_holds_up_only_the_requests_that_need_it() {
    let sandbox = Sandbox::new();
    let dns = NameServer::start(sandbox.address(DNS_PORT));
    let server = "
        add_header X-Error $upstream_error always;
        location /patient { resolver @:18053; resolver_timeout 1h; proxy_pass http://$arg_host; }
        location /brief { resolver @:18053; resolver_timeout 100ms; proxy_pass http://$arg_host; }
        location /none { proxy_pass http://$arg_host; }";
    let _instance = sandbox.start(TestConf { server, writers: 1, ..DEFAULT_CONF });
    let _waiting = sandbox.client().start_get("/patient?host=silent.test");
    wait_until("the query arrives", || dns.queries_for("silent.test") > 0);

    assert_eq!(sandbox.get("/").status, 200);
    assert_eq!(sandbox.get("/brief?host=silent.test").status, 502);
    sandbox.wait_for_log("cannot resolve silent.test: the name server did not answer in time");
    assert_eq!(sandbox.get("/none?host=app.test").header("x-error"), Some("the conf has no \"resolver\""));
}
