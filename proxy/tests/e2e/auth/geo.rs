//! `geo` and `split_clients`.

use std::collections::BTreeSet;

use super::compare;
use crate::harness::{DEFAULT_CONF, Sandbox, SideBySide, TestConf, assert_contains};

#[test]
fn geo_and_split_clients_give_the_values_that_nginx_gives() {
    let sandbox = Sandbox::new();
    sandbox.write("offices.conf", "10.1.0.0/16 office; 2001:db8::/32 six;");
    let http = r#"
        map $network $mapped { default far; office near; }
        geo $arg_ip $network {
            default none;
            include offices.conf;
            10.0.0.0/8 wide;
            10.1.2.3 host;
            10.2.0.0/16 gone;
            delete 10.2.0.0/16;
        }
        geo $arg_ip $range {
            ranges;
            default none;
            10.0.0.0-10.1.2.255 outer;
            10.1.2.3-10.1.2.4 inner;
            10.2.0.0-10.2.0.9 gone;
            delete 10.2.0.0-10.2.0.9;
        }
        geo $last { proxy 127.0.0.0/8; 127.0.0.0/8 local; 10.0.0.0/8 ten; }
        geo $first { proxy 127.0.0.0/8; proxy_recursive; 127.0.0.0/8 local; 10.0.0.0/8 ten; }
        split_clients "${arg_user}salt" $group { 0.5% rare; 30.25% some; * rest; }
        split_clients $arg_user $partial { 50% half; }
        server {
            listen @:PORT;
            location /geo { add_header X-Seen $network|$range|$mapped; return 204; }
            location /proxy { add_header X-Seen $last|$first; return 204; }
            location /split { add_header X-Seen $group|$partial; return 204; }
        }"#;
    let proxies = SideBySide::start(&sandbox, http);

    assert_eq!(compare(&proxies, "GET /geo?ip=10.1.2.4", &[]), "204 office|inner|near");
    for ip in
        ["10.1.2.3", "10.1.2.5", "10.1.3.0", "10.2.0.1", "::ffff:10.1.2.3", "2001:db8::1", "::2", "x", ""]
    {
        compare(&proxies, &format!("GET /geo?ip={ip}"), &[]);
    }
    assert_eq!(compare(&proxies, "GET /proxy", &[]), "204 local|local");
    for forwarded in ["10.0.0.1", "10.0.0.1, 127.0.0.9", "10.0.0.1:80", "192.0.2.1", "10.0.0.1, x"] {
        compare(&proxies, "GET /proxy", &[("X-Forwarded-For", forwarded)]);
    }
    let groups: BTreeSet<String> = (0..60)
        .map(|user| compare(&proxies, &format!("GET /split?user={}", user * user * 37), &[]))
        .collect();
    assert!(groups.len() >= 4, "{groups:?}");
}

#[test]
fn a_mistake_in_geo_or_split_clients_is_explained() {
    let sandbox = Sandbox::new();
    for (http, message) in [
        ("geo $a { 10.0.0.0/33 x; }", "is not an address"),
        ("geo $a { ranges; 10.0.0.2-10.0.0.1 x; }", "is not a range"),
        ("geo $a $a { }", "depends on itself"),
        ("geo $a { } map $host $a { }", "already defined"),
        ("split_clients $host $a { 60% x; 41% y; }", "more than 100%"),
        ("split_clients $host $a { 5 x; }", "is not a percentage"),
    ] {
        sandbox.configure(TestConf { http, ..DEFAULT_CONF });
        assert_contains(&sandbox.run_failing(&["-t"]), message);
    }
}
