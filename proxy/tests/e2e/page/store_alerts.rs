//! The status page's alerts about the data in Redis, in a real browser.

use shmeter_test_kit::Redis;

use super::browser::Browser;
use crate::harness::{DEFAULT_CONF, METRICS_PORT, Sandbox, TestConf};

#[test]
fn an_unsafe_eviction_policy_and_a_missing_instance_are_alerts_until_they_are_over() {
    let sandbox = Sandbox::new();
    let browser = Browser::start(&sandbox);
    let redis = Redis::start("maxmemory-policy allkeys-lru");
    let top = format!(
        "store {{ url {}; interval 100ms; }} usage {{ tenant a; flow requests; expect_instances edge-2; }}",
        redis.url()
    );
    let _instance = sandbox.start(TestConf { top: &top, ..DEFAULT_CONF });
    browser.open(&format!("http://{}/", sandbox.address(METRICS_PORT)));
    browser.wait_for_text("#alerts", "maxmemory-policy allkeys-lru");
    browser.wait_for_text("#alerts", "lacks expected hosts: edge-2");

    redis.execute("CONFIG SET maxmemory-policy noeviction");
    // This is what that host's first flush does.
    redis.execute(&format!("HSET shmeter:{{usage}}:instances edge-2 {}", i64::MAX));
    browser.wait_until_text("#alerts", |text| !text.contains("allkeys-lru") && !text.contains("edge-2"));
    browser.assert_console_is_clean();
}
