//! Regular expressions that need PCRE's syntax, in each place where a conf has one.
//!
//! In the text of a conf, `@` stands for the test's own loopback address.

use super::assert_both_answer;
use crate::harness::{DEFAULT_CONF, Sandbox, SideBySide, TestConf};

#[test]
fn lookaround_and_backreferences_match_as_in_nginx() {
    let sandbox = Sandbox::new();
    let proxies = SideBySide::start(
        &sandbox,
        r#"map $arg_v $version { ~^(?!old)(\w+)(?<!beta)$ v-$1; default refused; }
        server { listen @:PORT default_server; return 418; }
        server {
            listen @:PORT;
            server_name ~^(?!www\.)(?<site>[a-z]+)\Q.test\E$;
            location ~* /\.(?!well-known\/) { return 403; }
            location ~ ^/twice/(\w+)/\1$ { return 200 twice-$1; }
            location ~ ^/atomic/(?>a+)a { return 200 never; }
            location ~ "^/braces/{id}/\p{N}{2}\Z" { return 200 braces; }
            location /docker { if ($arg_a ~ "^docker\/1\.(3|5(?!\.[0-9]-dev))") { return 404; } return 204; }
            location /pages/ { rewrite ^/pages/((?!index).*)(?<=\.htm)$ /$1l last; return 410; }
            location / { return 200 "$site $uri $version"; }
        }"#,
    );
    assert_both_answer(
        &proxies,
        "/.git/config => 403
        /.WELL-KNOWN/a?v=1 => 200 shop /.WELL-KNOWN/a v-1
        /?v=older => 200 shop / refused
        /?v=2beta => 200 shop / refused
        /twice/ab/ab => 200 twice-ab
        /twice/ab/ba => 200 shop /twice/ab/ba refused
        /atomic/aa => 200 shop /atomic/aa refused
        /braces/{id}/12 => 200 braces
        /docker?a=docker/1.5.0 => 404
        /docker?a=docker/1.5.0-dev => 204
        /pages/caf%C3%A9.htm => 200 shop /café.html refused
        /pages/index.htm => 410",
    );
}

#[test]
fn a_costly_match_ends_the_request_with_500_and_never_lets_it_past_a_guard() {
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(TestConf {
        http: r"map $arg_a $is_blocked { ~^(a|aa)+\1(?=b) 1; }",
        server: r"location ~ ^/(a|aa)+\1(?=b) { deny all; }
            location /if { if ($arg_a ~ ^(a|aa)+\1(?=b)) { return 403; } return 204; }
            location /map { if ($is_blocked) { return 403; } return 204; }",
        ..DEFAULT_CONF
    });
    for start in ["/", "/if?a=", "/map?a="] {
        assert_eq!(sandbox.get(&format!("{start}aaab")).status, 403, "{start}");
        assert_eq!(sandbox.get(&format!("{start}{}", "a".repeat(2000))).status, 500, "{start}");
    }
    sandbox.wait_for_log(r#""^/(a|aa)+\1(?=b)" is too costly to match against a text of 2001 bytes"#);
}
