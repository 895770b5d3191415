//! What becomes of a request that a limit delays or refuses.

use std::time::{Duration, Instant};

use shmeter_test_kit::wait_until;

use crate::harness::{DEFAULT_CONF, Sandbox, TestConf, assert_contains};

const ZONES: &str = "
    limit_req_zone $arg_key zone=slow:1m rate=1r/m;
    limit_req_zone $arg_key zone=fast:1m rate=10r/s;
    limit_req_zone $arg_key zone=faster:1m rate=1000r/s;";

#[test]
fn delayed_requests_keep_to_the_slowest_rate_and_lose_none_of_their_bodies() {
    let sandbox = Sandbox::new();
    let server = "limit_req zone=faster burst=9; limit_req zone=fast burst=9;";
    let _instance = sandbox.start(TestConf { http: ZONES, server, ..DEFAULT_CONF });

    let began = Instant::now();
    let mut client = sandbox.client();
    for body in ["", "short", &"long".repeat(10_000), ""] {
        let response = client.request("POST", "/echo?key=1", &[], body.as_bytes());
        assert!(response.text().ends_with(&format!("\r\n\r\n{body}")));
    }
    assert!(began.elapsed() >= Duration::from_millis(299));
}

#[test]
fn a_delayed_request_ends_as_soon_as_its_client_leaves() {
    let sandbox = Sandbox::new();
    let _instance =
        sandbox.start(TestConf { http: ZONES, server: "limit_req zone=slow burst=9;", ..DEFAULT_CONF });
    assert_eq!(sandbox.get("/?key=1").status, 200);

    let waiting = sandbox.client().start_get("/?key=1");
    sandbox.wait_for_sum(r#"shmeter_limited_requests_total{zone="slow",status="DELAYED"}"#, 1);
    sandbox.wait_for_log("delaying request, excess: ");
    drop(waiting);
    let scrape = sandbox
        .wait_for_sum(r#"shmeter_http_requests_total{host="",route="/",method="GET",status="499"}"#, 1);
    assert_eq!(scrape.sum("shmeter_upstream_requests_total"), 1.0);
}

#[test]
fn a_refusal_is_counted_and_logged_without_its_key_or_its_query() {
    let sandbox = Sandbox::new();
    let server = "
        server_name shop.example;
        limit_req zone=slow;
        location /close { limit_req_status 444; proxy_pass http://app; }";
    let _instance = sandbox.start(TestConf { http: ZONES, server, ..DEFAULT_CONF });
    assert_eq!([(); 2].map(|()| sandbox.get("/cart?key=secret").status), [200, 503]);
    assert_eq!(sandbox.client().start_get("/close?key=secret").read_until_closed(), b"");

    sandbox.wait_for_sum(r#"shmeter_limited_requests_total{zone="slow",status="REJECTED"}"#, 2);
    sandbox.wait_for_log(r#", server: shop.example, request: GET "/cart""#);
    assert_contains(&sandbox.log(), "limiting requests, excess: ");
    assert_contains(&sandbox.log(), r#" by zone "slow", client: 127."#);
    assert!(!sandbox.log().contains("secret"));
}

#[test]
fn a_limit_beside_a_return_applies_before_the_password_is_checked() {
    let sandbox = Sandbox::new();
    sandbox.write("users", "ann:{PLAIN}sesame");
    let server = "
        location /open { limit_req zone=slow; return 200 ok; }
        location /closed { limit_req zone=slow; auth_basic a; auth_basic_user_file users; return 200 ok; }";
    let _instance = sandbox.start(TestConf { http: ZONES, server, ..DEFAULT_CONF });
    assert_eq!([(); 2].map(|()| sandbox.get("/open?key=1").status), [200, 503]);
    assert_eq!([(); 2].map(|()| sandbox.get("/closed?key=2").status), [401, 503]);
}

#[test]
fn the_keys_that_a_full_limit_zone_has_no_room_for_share_one_limit() {
    let sandbox = Sandbox::new();
    let http = "limit_req_zone $arg_key zone=small:32k rate=1r/m;";
    let _instance = sandbox.start(TestConf { http, server: "limit_req zone=small;", ..DEFAULT_CONF });

    let mut client = sandbox.client();
    let admitted = (0..520).filter(|key| client.get(&format!("/?key={key}")).status == 200).count();
    assert_eq!(admitted, 512 + 1);
    sandbox.wait_for_sum(r#"shmeter_limit_overflows_total{zone="small"}"#, 8);
    sandbox.wait_for_log("the limit \"small\" has all the 512 keys that its size allows");
    wait_until("the status lists the fault", || {
        client.get("/?key=new");
        sandbox.api("status")["faults"][0]["kind"] == "limit_zone_full"
    });
}
