//! The demo conf, `conf/shmeter.conf`, which is the first thing that a new user runs.
//!
//! The test puts `@` in place of `127.0.0.1`, and `Sandbox::write` turns each `@` into the test's own
//! loopback address.

use shmeter_test_kit::{Client, ParsedScrape, wait_until};

use super::repository::read_repo_file;
use crate::harness::{Sandbox, assert_contains};

#[test]
fn the_demo_conf_serves_and_counts_a_request_with_no_other_server() {
    // Only the address and the paths of files are changed. The demo keeps its own ports.
    let sandbox = Sandbox::new();
    let conf = read_repo_file("conf/shmeter.conf")
        .replace("127.0.0.1", "@")
        .replace("size=32m;", "size=32m path=test.zone; pid test.pid;");
    sandbox.write("test.conf", &conf);
    let _instance = sandbox.start_configured();

    let response =
        Client::new(sandbox.address(8080)).get_with_headers("/api/orders", &[("X-Tenant", b"acme")]);
    assert_contains(&response.text(), "You asked for /api/orders");

    // The demo's upstream is a second `server` in the same conf. It reports a queue depth of 3 in a response
    // header, which the demo records in the gauge `api_queue_depth`.
    let scrape = || ParsedScrape::parse(&Client::new(sandbox.address(9145)).get("/metrics").text());
    wait_until("the request is counted", || scrape().sum("api_queue_depth") == 3.0);
    assert_eq!(scrape().get("api_requests_total{tenant=\"acme\",status=\"200\"}"), 1.0);
    scrape().assert_promtool_accepts();
}
