//! How guards combine, and that no path through a conf gets round one.

use shmeter_proxy::Conf;

use super::{basic, compare};
use crate::harness::{DEFAULT_CONF, Sandbox, SideBySide, TestConf, assert_contains};

const USERS: &str = "ann:{PLAIN}sesame";

/// Sends each request with and without a password, and asserts the two statuses.
#[track_caller]
fn assert_statuses(proxies: &SideBySide, cases: &[(&str, u16, u16)]) {
    let login = basic("ann:sesame");
    for &(request, anonymous, logged_in) in cases {
        assert_eq!(compare(proxies, request, &[])[..3], anonymous.to_string(), "{request}");
        let outcome = compare(proxies, request, &[("Authorization", &login)]);
        assert_eq!(outcome[..3], logged_in.to_string(), "{request} with a password");
    }
}

#[test]
fn satisfy_and_limit_except_combine_guards_as_in_nginx() {
    let sandbox = Sandbox::new();
    sandbox.write("users", USERS);
    let http = "server {
        listen @:PORT;
        auth_basic_user_file users;
        location = /204 { return 204; }
        location = /403 { return 403; }
        location = /503 { return 503; }
        location /all-allow { allow all; auth_basic a; proxy_pass http://@:18091; }
        location /all-deny { deny all; auth_basic a; proxy_pass http://@:18091; }
        location /all-request { auth_basic a; auth_request /403; proxy_pass http://@:18091; }
        location /any {
            satisfy any;
            auth_basic a;
            auth_delay 10ms;
            location /any/allow { allow all; proxy_pass http://@:18091; }
            location /any/no-rule { allow 192.0.2.1; proxy_pass http://@:18091; }
            location /any/deny { deny all; proxy_pass http://@:18091; }
            location /any/204 { auth_request /204; proxy_pass http://@:18091; }
            location /any/403 { auth_request /403; proxy_pass http://@:18091; }
            location /any/503 { auth_request /503; proxy_pass http://@:18091; }
            location /any/write { deny all; limit_except GET { auth_basic off; } proxy_pass http://@:18091; }
        }
        location /read { limit_except get PUT { deny all; } proxy_pass http://@:18091; }
        location /write { limit_except GET { auth_basic a; } proxy_pass http://@:18091; }
        location /inherit { deny all; limit_except GET { allow all; } proxy_pass http://@:18091; }
        location /route { limit_except GET { proxy_pass http://@:1; } proxy_pass http://@:18091; }
        location /rewrite { limit_except GET { deny all; } rewrite ^ /204 last; }
        location /return { limit_except GET { deny all; } return 204; }
        location /if { limit_except GET { deny all; } if ($arg_a) { add_header A a; } proxy_pass http://@:18091; }
    }";
    assert_statuses(
        &SideBySide::start(&sandbox, http),
        &[
            ("GET /all-allow", 401, 200),
            ("GET /all-deny", 403, 403),
            ("GET /all-request", 401, 403),
            ("GET /any/allow", 200, 200),
            ("GET /any/no-rule", 401, 200),
            ("GET /any/deny", 401, 200),
            ("GET /any/204", 200, 200),
            ("GET /any/403", 401, 200),
            ("GET /any/503", 500, 200),
            ("POST /any/write", 403, 403),
            ("HEAD /read", 200, 200),
            ("PUT /read", 200, 200),
            ("POST /read", 403, 403),
            ("PURGE /read", 403, 403),
            ("GET /write", 200, 200),
            ("DELETE /write", 401, 200),
            ("GET /inherit", 403, 403),
            ("POST /inherit", 200, 200),
            ("GET /route", 200, 200),
            ("POST /route", 502, 502),
            ("GET /rewrite", 204, 204),
            ("POST /rewrite", 403, 403),
            ("GET /return", 204, 204),
            ("POST /return", 403, 403),
            ("GET /if?a=1", 200, 200),
            ("POST /if?a=1", 403, 403),
        ],
    );
}

#[test]
fn guards_hold_after_internal_redirects_and_in_if_blocks() {
    let sandbox = Sandbox::new();
    sandbox.write("users", USERS);
    let http = "server {
        listen @:PORT;
        auth_basic_user_file users;
        location /private { auth_basic a; proxy_pass http://@:18091; }
        location (at)private { auth_basic a; proxy_pass http://@:18091; }
        location /rewrite { rewrite ^ /private last; }
        location /error { error_page 404 = /private; return 404; }
        location /named { error_page 404 = (at)private; return 404; }
        location /if {
            auth_basic a;
            if ($request_method = OPTIONS) { return 204; }
            if ($arg_a) { proxy_pass http://@:18092; }
            if ($arg_b) { break; }
            proxy_pass http://@:18091;
        }
    }";
    assert_statuses(
        &SideBySide::start(&sandbox, http),
        &[
            ("GET /rewrite", 401, 200),
            ("GET /error", 401, 200),
            ("GET /named", 401, 200),
            ("GET /if?a=1", 401, 200),
            ("GET /if?b=1", 401, 200),
            ("OPTIONS /if", 204, 204),
        ],
    );
}

#[test]
fn a_guard_beside_a_return_applies_and_an_inherited_one_is_warned_of() {
    let sandbox = Sandbox::new();
    sandbox.write("users", USERS);
    let server = "
        auth_basic shop;
        auth_basic_user_file users;
        location /own { auth_basic own; if ($arg_a) { set $a 1; } return 200 guarded; }
        location /request { auth_request /no; return 200 guarded; }
        location = /no { return 403; }
        location /either { satisfy any; deny all; return 204; }
        location /inherited { return 200 exposed; }
        location /off { auth_basic off; return 200 public; }";
    let _instance = sandbox.start(TestConf { server, ..DEFAULT_CONF });
    let login = basic("ann:sesame");

    for (target, anonymous, logged_in) in [
        ("/own", 401, 200),
        ("/own?a=1", 401, 200),
        ("/request", 403, 403),
        ("/either", 401, 204),
        ("/inherited", 200, 200),
    ] {
        assert_eq!(sandbox.get(target).status, anonymous, "{target}");
        let response = sandbox.client().get_with_headers(target, &[("Authorization", login.as_bytes())]);
        assert_eq!(response.status, logged_in, "{target}");
    }
    let warnings = String::from_utf8(sandbox.command(&["-t"]).output().unwrap().stderr).unwrap();
    assert_contains(&warnings, "sends \"exposed\" to anyone");
    assert_eq!(warnings.matches("to anyone").count(), 1, "{warnings}");
}

#[test]
fn under_satisfy_any_only_the_page_for_a_refusal_is_open_to_a_refused_client() {
    let sandbox = Sandbox::new();
    let server = "
        satisfy any;
        deny all;
        auth_request /no;
        location = /no { return 401; }
        location /named { error_page 401 = (at)login; proxy_pass http://app; }
        location /path { error_page 401 /login; proxy_pass http://app; }
        location (at)login { return 302 /sign-in; }
        location = /login { return 302 /sign-in; }
        location /open { allow all; error_page 404 /private; return 404; }
        location = /private { return 200 secret; }";
    let _instance = sandbox.start(TestConf { server, ..DEFAULT_CONF });

    for target in ["/named", "/path"] {
        let response = sandbox.get(target);
        assert_eq!((response.status, response.header("location")), (302, Some("/sign-in")), "{target}");
    }
    for target in ["/login", "/private", "/open"] {
        assert_eq!(sandbox.get(target).status, 401, "{target}");
    }
}

#[test]
fn a_conf_for_a_users_own_proxy_cannot_have_a_guard_that_it_would_ignore() {
    let sandbox = Sandbox::new();
    let load = |directives: &str| {
        sandbox.configure(TestConf { server: &format!("location /a {{ {directives} }}"), ..DEFAULT_CONF });
        Conf::load(sandbox.path("test.conf")).map(drop).map_err(|error| error.to_string())
    };
    for guard in ["auth_basic a;", "auth_request /b;", "limit_except GET { deny all; }", "internal;"] {
        assert_contains(&load(guard).unwrap_err(), "would protect nothing");
    }
    assert_eq!(load("deny all; auth_basic off;"), Ok(()));
}
