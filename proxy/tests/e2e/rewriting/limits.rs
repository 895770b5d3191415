//! Requests and confs that would make a script run away, or reach what it should not.

use crate::harness::{DEFAULT_CONF, Sandbox, TestConf};

#[test]
fn a_runaway_script_ends_with_500_and_a_reason_in_the_log() {
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(TestConf {
        server: "location /cycle { rewrite ^ /cycle last; }
            location /path { rewrite (.*) $1$1$1$1$1$1$1$1$1 last; }
            location /value { set $a x$a$a$a$a$a$a$a$a$a; rewrite ^ /value last; }",
        ..DEFAULT_CONF
    });
    let cases = [
        ("/cycle", "\"/cycle\" was rewritten or redirected internally more than 10 times"),
        ("/path", "\"/path\" is refused: its rewritten path and query are longer than the limit"),
        ("/value", "\"/value\" sets \"$a\" to more than the limit"),
    ];
    for (target, reason) in cases {
        assert_eq!(sandbox.get(target).status, 500, "{target}");
        sandbox.wait_for_log(reason);
    }
}

#[test]
fn a_client_cannot_put_dot_segments_into_a_rewritten_path() {
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(TestConf {
        server: "location /get { rewrite ^ /public/$arg_file? last; }
            location /tail { rewrite ^/tail(.*) /public/$1 last; }",
        ..DEFAULT_CONF
    });
    assert_eq!(sandbox.get("/get?file=a").status, 200);
    assert_eq!(sandbox.get("/get?file=../private").status, 400);
    assert_eq!(sandbox.get("/tail%2e%2e/private").status, 400);
}
