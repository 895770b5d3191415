//! Tests of `expect_instances`, which keeps a day from looking complete while a host is not in the usage ledger.

use serde_json::json;
use shmeter_test_kit::{Delivery, FaultyRelay, Redis, wait_until};

use crate::harness::{DEFAULT_CONF, Instance, Sandbox, TestConf, assert_contains, avoid_midnight};

const MISSING_GAUGE: &str = "shmeter_usage_missing_instances";

fn start_host<'a>(sandbox: &'a Sandbox, name: &str, url: &str) -> Instance<'a> {
    let top = format!(
        "store {{ url {url}; instance '{name}'; interval 20ms; }}
        usage {{ tenant acme; flow requests; expect_instances edge-1; expect_instances 'edge 2' edge-1; }}"
    );
    sandbox.start(TestConf { top: &top, ..DEFAULT_CONF })
}

fn missing_in_csv(sandbox: &Sandbox) -> String {
    sandbox.reader_get("/api/v1/usage?format=csv").header("x-usage-missing-instances").unwrap().to_owned()
}

#[test]
fn a_host_that_starts_while_it_cannot_reach_redis_shows_as_missing_until_it_has_flushed() {
    avoid_midnight();
    let redis = Redis::start("");
    let relay = FaultyRelay::start(redis.port);
    relay.set_policy(|| Delivery::CloseBeforeRequest);
    let polled = Sandbox::new();
    let cut_off = Sandbox::new();
    let _polled_instance = start_host(&polled, "edge-1", &redis.url());
    let cut_off_instance = start_host(&cut_off, "edge 2", &relay.url);
    cut_off.get("/");

    wait_until("the polled host is in the ledger", || {
        polled.api("usage")["instances"][1]["missing"].is_null()
    });
    let instances = polled.api("usage")["instances"].take();
    assert_eq!(instances.as_array().unwrap().len(), 2);
    assert_eq!(instances[0], json!({"name": "edge 2", "flushed_through": 0, "missing": true}));
    assert_eq!(missing_in_csv(&polled), "edge%202");
    assert_contains(&polled.run(&["usage"]), "INCOMPLETE, missing instances: edge 2");
    polled.wait_for_sum(MISSING_GAUGE, 1);
    assert_contains(&polled.run(&["status"]), "INCOMPLETE, missing instances: edge 2");
    polled.wait_for_log("the expected instances [\"edge 2\"] are not in the ledger");

    relay.set_policy(|| Delivery::Normal);
    polled.wait_for_sum(MISSING_GAUGE, 0);
    polled.wait_for_log("every expected instance is in the ledger");
    wait_until("the usage has arrived", || polled.api("usage")["tenants"][0]["flows"]["requests"] == 1);
    assert!(polled.api("usage")["instances"][0]["flushed_through"].as_i64().unwrap() > 0);
    assert_eq!(missing_in_csv(&polled), "");
    assert!(!polled.run(&["usage"]).contains("INCOMPLETE"));

    // A host that has stopped may start again unseen, so it is missing for as long as it is expected.
    cut_off_instance.quit();
    polled.wait_for_sum(MISSING_GAUGE, 1);
}

#[test]
fn a_usage_block_that_cannot_work_is_refused() {
    let sandbox = Sandbox::new();
    let configure = |directives: &str| {
        sandbox.configure(TestConf { top: &format!("usage {{ tenant a; {directives} }}"), ..DEFAULT_CONF });
    };
    for (directives, cause) in [
        ("flow f; expect_instances;", "expect_instances"),
        ("flow f; expect_instances a '';", "a name of 1 to"),
        ("flow f { value 9007199254740992; }", "at most 2^53 - 1"),
        ("stock s { value 1e10 scale=1e10; }", "at most 2^53 - 1"),
    ] {
        configure(directives);
        assert_contains(&sandbox.run_failing(&["-t"]), cause);
    }
    configure("flow f { value 9007199254740991; }");
    sandbox.run(&["-t"]);
}
