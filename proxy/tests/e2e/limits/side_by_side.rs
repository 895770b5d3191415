//! The same limits under nginx and under shmeter.

use std::net::SocketAddr;

use shmeter_test_kit::{Client, wait_until};

use crate::harness::{Sandbox, SideBySide};

/// Returns the status of the response to a `GET`, and its `X-Limit` header.
fn outcome(address: SocketAddr, target: &str) -> String {
    let response = Client::new(address).get(target);
    format!("{} {}", response.status, response.header("x-limit").unwrap_or("-"))
}

#[test]
fn limit_req_admits_and_refuses_the_same_requests_as_nginx() {
    let sandbox = Sandbox::new();
    let http = "
        limit_req_zone $arg_a zone=a:1m rate=1r/m;
        limit_req_zone $arg_b zone=b:1m rate=1r/m;
        server {
            listen @:PORT;
            add_header X-Limit $limit_req_status always;
            limit_req zone=a;
            location /inherit { proxy_pass http://@:18091; }
            location /burst { limit_req zone=a burst=2 nodelay; limit_req_status 429; proxy_pass http://@:18091; }
            location /both { limit_req zone=a burst=1 nodelay; limit_req zone=b; proxy_pass http://@:18091; }
            location /replace { limit_req zone=b; proxy_pass http://@:18091; }
            location /dry { limit_req zone=a burst=2 delay=1; limit_req_dry_run on; proxy_pass http://@:18091; }
            location /deny { deny all; proxy_pass http://@:18091; }
            location /move { error_page 502 = (at)moved; proxy_pass http://@:1; }
            location (at)moved { proxy_pass http://@:18091; }
            location /page { error_page 503 = (at)moved; proxy_pass http://@:18091; }
            location /auth { auth_request /inherit; proxy_pass http://@:18091; }
            location /return { return 204; }
        }";
    let cases = [
        ("/inherit?a=1", "200 PASSED"),
        ("/inherit?a=1", "503 REJECTED"),
        ("/inherit?a=2", "200 PASSED"),
        // An empty key is exempt.
        ("/inherit", "200 -"),
        ("/inherit", "200 -"),
        // Locations share a zone's keys, and the refused request above has not counted.
        ("/burst?a=1", "200 PASSED"),
        ("/burst?a=1", "200 PASSED"),
        ("/burst?a=1", "429 REJECTED"),
        // A request that one limit refuses is not charged to the other.
        ("/both?a=3&b=1", "200 PASSED"),
        ("/both?a=3&b=1", "503 REJECTED"),
        ("/both?a=3&b=2", "200 PASSED"),
        ("/both?a=3&b=3", "503 REJECTED"),
        ("/replace?a=3&b=3", "200 PASSED"),
        ("/dry?a=4", "200 PASSED"),
        ("/dry?a=4", "200 PASSED"),
        ("/dry?a=4", "200 DELAYED_DRY_RUN"),
        ("/dry?a=4", "200 REJECTED_DRY_RUN"),
        // Limits come before access rules.
        ("/deny?a=5", "403 PASSED"),
        ("/deny?a=5", "503 REJECTED"),
        // A request is limited once, wherever it moves.
        ("/move?a=6", "200 PASSED"),
        ("/page?a=6", "200 REJECTED"),
        ("/auth?a=7", "200 PASSED"),
        ("/return?a=1", "204 -"),
    ];
    let proxies = SideBySide::start(&sandbox, http);
    for (name, address) in proxies.names_and_addresses() {
        for (target, expected) in cases {
            assert_eq!(outcome(address, target), expected, "{name}: {target}");
        }
    }
}

#[test]
fn limit_conn_admits_and_refuses_the_same_requests_as_nginx() {
    let sandbox = Sandbox::new();
    let http = "
        limit_conn_zone $arg_a zone=a:1m;
        limit_conn_zone $arg_b zone=b:1m;
        server {
            listen @:PORT;
            add_header X-Limit $limit_conn_status always;
            limit_conn a 1;
            location /hold { limit_conn a 9; proxy_pass http://@:18081; }
            location /one { proxy_pass http://@:18091; }
            location /two { limit_conn a 2; proxy_pass http://@:18091; }
            location /both { limit_conn b 1; limit_conn a 1; limit_conn_status 429; proxy_pass http://@:18091; }
            location /dry { limit_conn_dry_run on; proxy_pass http://@:18091; }
            location /move { error_page 502 = (at)moved; proxy_pass http://@:1; }
            location (at)moved { proxy_pass http://@:18091; }
        }";
    let proxies = SideBySide::start(&sandbox, http);
    for (name, address) in proxies.names_and_addresses() {
        let open_request = Client::new(address).start_get("/hold/hang?a=1");
        wait_until("the open request counts", || outcome(address, "/one?a=1") == "503 REJECTED");
        for (target, expected) in [
            ("/one?a=2", "200 PASSED"),
            ("/one", "200 -"),
            ("/two?a=1", "200 PASSED"),
            ("/both?a=1&b=1", "429 REJECTED"),
            ("/both?a=3&b=1", "200 PASSED"),
            ("/dry?a=1", "200 REJECTED_DRY_RUN"),
            ("/move?a=4", "200 PASSED"),
        ] {
            assert_eq!(outcome(address, target), expected, "{name}: {target}");
        }
        drop(open_request);
        wait_until("the request stops counting", || outcome(address, "/one?a=1") == "200 PASSED");
    }
}
