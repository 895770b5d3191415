//! Mistakes in the directives of limits.

use shmeter_proxy::Conf;

use crate::harness::{DEFAULT_CONF, Sandbox, TestConf, assert_contains};

const ZONES: &str = "limit_req_zone $uri zone=rate:1m rate=1r/s; limit_conn_zone $uri zone=open:1m;";

#[test]
fn a_mistake_in_a_limit_is_refused_with_its_cause() {
    let sandbox = Sandbox::new();
    for (directives, cause) in [
        ("limit_req_zone $uri rate=1r/s;", "needs zone=NAME:SIZE"),
        ("limit_req_zone $uri zone=a:1m;", "needs a rate"),
        ("limit_req_zone $uri zone=a rate=1r/s;", "a name and a size"),
        ("limit_req_zone $uri zone=a:1k rate=1r/s;", "at least 32k"),
        ("limit_req_zone $uri zone=a:1m rate=0r/s;", "such as 10r/s"),
        ("limit_req_zone $uri zone=a:1m rate=1r/h;", "such as 10r/s"),
        ("limit_req_zone $uri zone=a:1m rate=1r/s sync;", "\"sync\" is not supported"),
        ("limit_req_zone $status zone=a:1m rate=1r/s;", "is not known when a request starts"),
        ("limit_conn_zone $uri zone=rate:1m;", "declared twice"),
        ("limit_req burst=1;", "needs zone=NAME"),
        ("limit_req zone=rote;", "did you mean \"rate\"?"),
        ("limit_req zone=open;", "no \"limit_req_zone\" declares"),
        ("limit_req zone=rate; limit_req zone=rate;", "two limits with the zone"),
        ("limit_req zone=rate burst=-1;", "a whole number"),
        ("limit_conn open 0;", "a whole number from 1"),
        ("limit_conn_status 200;", "from 400 to 599"),
        ("limit_req_log_level debug;", "info, notice, warn or error"),
    ] {
        sandbox.configure(TestConf { http: &format!("{ZONES} {directives}"), ..DEFAULT_CONF });
        assert_contains(&sandbox.run_failing(&["-t"]), cause);
    }
}

#[test]
fn a_conf_for_a_users_own_proxy_cannot_have_a_limit_that_it_would_ignore() {
    let sandbox = Sandbox::new();
    for server in ["limit_req zone=rate;", "limit_conn open 1;"] {
        sandbox.configure(TestConf { http: ZONES, server, ..DEFAULT_CONF });
        let error = Conf::load(sandbox.path("test.conf")).map(drop).unwrap_err();
        assert_contains(&error.to_string(), "would protect nothing");
    }
}
