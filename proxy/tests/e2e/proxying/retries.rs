//! When a request that failed on one upstream server is tried again on another.
//!
//! In the text of a conf, `@` stands for the test's own loopback address. Nothing listens on its ports 1, 2
//! and 3. The mock upstream listens on its port 18081. It acts on the end of a request's path: `/echo`
//! returns the request as the body, and `/drop` closes the connection.
//!
//! The arguments of a client's `request` are the method, the target, the extra headers and the body.

use shmeter_test_kit::MockUpstream;

use crate::harness::{DEFAULT_CONF, Sandbox, TestConf, UPSTREAM_PORT};

#[test]
fn only_errors_are_retried_once_per_server_and_never_a_post_that_was_sent() {
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(TestConf {
        // Each writer has its own round robin, so with a single writer the order in which servers are tried
        // is known.
        writers: 1,
        metrics: "counter tries_total { label route $route; label status $status; value $upstream_tries; }",
        // In `half` one server is down, and in `dead` all are. The servers of `rude` are the proxy itself,
        // which reads a request and then hangs up, or answers 500. `max_fails=0` keeps a server in use
        // however often it fails.
        http: "
            upstream half { server @:1; server @:18081; }
            upstream dead { server @:1 max_fails=0; server @:2 max_fails=0; server @:3 max_fails=0; }
            upstream rude { server @:18083 max_fails=0; server @:18084 max_fails=0; }
            server {
                listen @:18083;
                listen @:18084;
                record off;
                location / { return 444; }
                location ~ 500 { return 500; }
            }",
        server: "
            location /half { proxy_pass http://half; }
            location /dead { proxy_pass http://dead; }
            location /capped { proxy_pass http://dead; proxy_next_upstream_tries 2; }
            location /get { proxy_pass http://rude; }
            location /post { proxy_pass http://rude; }
            location /500 { proxy_pass http://rude; }",
        ..DEFAULT_CONF
    });

    // A POST that could not even connect is safe to retry, and keeps its body. The second request is there to
    // show that the server which failed is then skipped.
    for _ in 0..2 {
        let response = sandbox.client().request("POST", "/half/echo", &[], b"body");
        assert!(response.text().ends_with("\r\n\r\nbody"));
    }
    sandbox.client().request("POST", "/post", &[], b"body");
    for target in ["/dead?token=hush", "/capped", "/get", "/500"] {
        sandbox.get(target);
    }

    // 12 is the sum of the tries in `expected_tries`.
    let scrape = sandbox.wait_for_sum("tries_total", 12);
    // Each entry is a route, its status, and the tries of all its requests together.
    let expected_tries = [
        // The first request tries both servers. The second skips the one that failed.
        ("/half", 200, 3.0),
        ("/dead", 502, 3.0),
        ("/capped", 502, 2.0),
        ("/get", 502, 2.0),
        // The first server may have acted on the POST before it hung up.
        ("/post", 502, 1.0),
        // A response, even one with status 500, is passed on.
        ("/500", 500, 1.0),
    ];
    for (route, status, tries) in expected_tries {
        let series = format!("tries_total{{route=\"{route}\",status=\"{status}\"}}");
        assert_eq!(scrape.get(&series), tries, "{route}");
    }

    let down = format!("upstream=\"half\",server=\"{}\"", sandbox.address(1));
    let working = format!("upstream=\"half\",server=\"{}\"", sandbox.address(UPSTREAM_PORT));
    assert_eq!(scrape.get(&format!("shmeter_upstream_requests_total{{{down},status=\"error\"}}")), 1.0);
    assert_eq!(scrape.get(&format!("shmeter_upstream_server_up{{{down}}}")), 0.0);
    assert_eq!(scrape.get(&format!("shmeter_upstream_server_up{{{working}}}")), 1.0);
    // The log names the request without its query, which may hold a secret.
    sandbox.wait_for_log(", for GET /dead\n");
}

#[test]
fn only_an_idempotent_request_is_sent_to_a_second_server() {
    let sandbox = Sandbox::new();
    let _second_server = MockUpstream::start(sandbox.address(18082));
    let _instance = sandbox.start(TestConf {
        writers: 1,
        http: "upstream pool { server @:18081 max_fails=0; server @:18082 max_fails=0; }",
        server: "location /pool/ { proxy_pass http://pool; }",
        ..DEFAULT_CONF
    });

    // Both servers read the whole request, and then hang up.
    let mut total_tries = 0;
    for (method, tries) in [("POST", 1), ("PATCH", 1), ("PUT", 2), ("GET", 2)] {
        assert_eq!(sandbox.client().request(method, "/pool/drop", &[], b"body").status, 502);
        total_tries += tries;
        sandbox.wait_for_sum("shmeter_upstream_requests_total", total_tries);
    }
}
