//! The gauges of what is open right now: requests in flight, and connections by state.
//!
//! As in nginx, a connection is `reading` until its request's head has arrived, `writing` until the
//! response is sent, and `waiting` between requests.
//!
//! In the text of a conf, `@` stands for the test's own loopback address. Nothing listens on its port 1.
//! The mock upstream acts on the end of a request's path: `/hang` is never answered, and `/drop` closes the
//! connection.

use shmeter_test_kit::{Client, wait_until};

use crate::harness::{DEFAULT_CONF, Sandbox, TestConf};

#[test]
fn in_flight_gauges_return_to_zero_however_a_request_ends() {
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(TestConf {
        metrics: "gauge open { in_flight; label route $route; when $request_method = GET; }",
        server: "
            location /refused { proxy_pass http://@:1; }
            location /late { proxy_pass http://app; proxy_read_timeout 50ms; }",
        ..DEFAULT_CONF
    });
    let hanging_clients: Vec<Client> = (0..5).map(|_| sandbox.client().start_get("/hang")).collect();
    sandbox.wait_for_sum("open{route=\"/\"}", 5);
    sandbox.wait_for_sum("shmeter_http_connections{state=\"writing\"}", 5);

    // Requests end because the upstream is down, is too slow or hangs up, or because the client leaves.
    assert_eq!(sandbox.get("/refused").status, 502);
    assert_eq!(sandbox.get("/late/hang").status, 504);
    assert_eq!(sandbox.get("/drop").status, 502);
    drop(hanging_clients);

    let scrape = sandbox.wait_for_sum("open", 0);
    // The three routes are `/`, `/refused` and `/late`.
    assert_eq!(scrape.with_prefix("open").len(), 3, "each route keeps its series, at zero");
    sandbox.wait_for_in_flight(0);
    sandbox.wait_for_sum("shmeter_http_connections", 0);
}

#[test]
fn connections_are_counted_by_state() {
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(DEFAULT_CONF);
    let _writing = sandbox.client().start_get("/hang");
    let mut waiting = sandbox.client();
    waiting.get("/");
    let mut reading = sandbox.client();
    reading.send("GET / HTTP/1.1\r\nHo");
    wait_until("each state has one connection", || {
        sandbox.scrape().with_prefix("shmeter_http_connections").iter().all(|(_, count)| *count == 1.0)
    });

    assert_eq!(reading.send("st: test\r\n\r\n").receive().status, 200);
    sandbox.wait_for_sum("shmeter_http_connections{state=\"waiting\"}", 2);
}
