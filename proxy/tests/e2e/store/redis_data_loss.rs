//! Tests of an instance whose Redis evicts keys, is emptied, or goes back to an earlier state.
//!
//! The argument of `Redis::start` is extra lines for the server's `redis.conf`.

use serde_json::json;
use shmeter_test_kit::{Delivery, FaultyRelay, Redis, RedisCluster, wait_until};

use super::tenant_counter::{TENANT_COUNTER, send_requests, stored_total};
use crate::harness::{DEFAULT_CONF, Instance, MockSink, Sandbox, TestConf, assert_contains, avoid_midnight};

const DATA_LOST: &str = r#"shmeter_metric_errors_total{metric="store",reason="data_lost"}"#;
const KEYS_EVICTED: &str = r#"shmeter_metric_errors_total{metric="store",reason="keys_evicted"}"#;

/// Starts an instance that flushes [`TENANT_COUNTER`] and usage to the Redis at `url`.
fn start_with_redis<'a>(sandbox: &'a Sandbox, url: &str) -> Instance<'a> {
    let top = format!("store {{ url {url}; interval 20ms; }} usage {{ tenant acme; flow requests; }}");
    sandbox.start(TestConf { top: &top, metrics: TENANT_COUNTER, ..DEFAULT_CONF })
}

fn wait_until_stored(sandbox: &Sandbox, total: u32) {
    wait_until("the requests are in the store", || stored_total(sandbox) == Some(f64::from(total)));
}

/// Waits until the host has had the reply to a new one of the calls with which it checks for lost data.
fn wait_for_checks(redis: &Redis) {
    let latest_check = || -> Option<String> {
        let key = redis.query::<Vec<String>>("KEYS shmeter:{metrics}:writer:*").pop()?;
        redis.query(&format!("HGET {key} sequence"))
    };
    // The host makes the second call only after it has had the reply to the first.
    for _ in 0..2 {
        let previous = latest_check();
        wait_until("the host checks for lost data", || latest_check() != previous);
    }
}

/// Returns the status's warnings about Redis's data, as JSON. A warning that shipping has failed is left out,
/// because any break in the connection may cause one.
fn warnings(sandbox: &Sandbox) -> String {
    let status = sandbox.api("status");
    let mut warnings = status["store"]["warnings"].as_array().unwrap().clone();
    warnings.retain(|warning| !warning.as_str().unwrap().starts_with("cannot ship"));
    json!(warnings).to_string()
}

#[test]
fn a_lost_reply_is_not_billed_twice_when_redis_evicts_keys_under_volatile_lru() {
    avoid_midnight();
    let sandbox = Sandbox::new();
    let redis = Redis::start("maxmemory-policy volatile-lru");
    let relay = FaultyRelay::start(redis.port);
    let _instance = start_with_redis(&sandbox, &relay.url);
    send_requests(&sandbox, 5);
    wait_until_stored(&sandbox, 5);

    // Replies get through until the sixth request is in the ledger. The reply to that write is the first to be
    // lost, so the host has to send the write again.
    let port = redis.port;
    relay.lose_replies_while(move || {
        let totals: Vec<i64> = Redis::query_port(port, "HVALS shmeter:{usage}:totals:acme");
        totals.contains(&6)
    });
    send_requests(&sandbox, 1);
    sandbox.wait_for_sum("shmeter_store_up", 0);
    redis.execute("SET cached 1 EX 1000");
    redis.evict_all_that_policy_allows();
    assert!(!redis.query::<bool>("EXISTS cached"));

    relay.set_policy(|| Delivery::Normal);
    wait_until_stored(&sandbox, 6);
    sandbox.wait_for_sum("shmeter_flush_backlog_bytes", 0);
    assert_eq!(sandbox.api("usage/acme")["flows"]["requests"], 6);
    assert_eq!(stored_total(&sandbox), Some(6.0));
    // A lost reply can also have failed a shipment, which is a warning until the next attempt.
    wait_until("no warning is left", || warnings(&sandbox) == "[]");
}

#[test]
fn a_policy_that_can_evict_counts_is_a_warning_and_an_eviction_is_a_counted_fault() {
    let sandbox = Sandbox::new();
    let redis = Redis::start("maxmemory 3mb\nmaxmemory-policy allkeys-lru");
    let _instance = start_with_redis(&sandbox, &redis.url());
    sandbox.wait_for_log("has maxmemory-policy allkeys-lru");
    wait_until("the status has the warning", || warnings(&sandbox).contains("allkeys-lru"));
    assert_contains(&sandbox.run(&["status"]), "warning   Redis has maxmemory-policy allkeys-lru");
    send_requests(&sandbox, 3);
    wait_until_stored(&sandbox, 3);
    assert_eq!(sandbox.scrape().sum(KEYS_EVICTED), 0.0);
    let cursor = sandbox.api("usage")["cursor"].take();

    // Another user of the same Redis fills it.
    for index in 0..100 {
        let _ = redis.try_query::<()>(&format!("SETRANGE filler{index} 50000 x"));
    }
    sandbox.wait_for_log("has evicted");
    wait_until("the evictions are counted", || sandbox.scrape().sum(KEYS_EVICTED) > 0.0);
    assert_contains(&warnings(&sandbox), "has evicted keys");
    // The ledger may have lost history, so a poller is given every tenant again.
    let poll = sandbox.api(&format!("usage?changed_since={}", cursor.as_str().unwrap()));
    assert_eq!(poll["changed_since_honoured"], false);

    redis.execute("CONFIG SET maxmemory 0 maxmemory-policy noeviction");
    wait_until("the warning about the policy clears", || !warnings(&sandbox).contains("allkeys-lru"));
}

#[test]
fn evictions_are_noticed_on_every_node_of_a_cluster_that_has_counts() {
    let sandbox = Sandbox::new();
    let cluster = RedisCluster::start_with("maxmemory-policy allkeys-random");
    let metrics: String = (0..20).map(|index| format!("counter c{index} {{ flush 1s; }}")).collect();
    let top = format!("store {{ url {}; interval 20ms; }}", cluster.url());
    let _instance = sandbox.start(TestConf { top: &top, metrics: &metrics, ..DEFAULT_CONF });
    for node in &cluster.nodes {
        wait_until("the node's policy is logged", || {
            send_requests(&sandbox, 1);
            sandbox.log().contains(&format!("Redis at {} has maxmemory-policy", node.address()))
        });
    }

    // Only calls for metrics reach this node, since it does not have the list of metrics.
    let node = cluster.nodes.iter().find(|node| node.try_query::<()>("GET {metrics}").is_err()).unwrap();
    node.execute("CONFIG SET maxmemory 1");
    wait_until("the evictions are logged", || {
        send_requests(&sandbox, 1);
        sandbox.log().contains(&format!("Redis at {} has evicted", node.address()))
    });
}

#[test]
fn an_emptied_redis_is_reported_once_and_shipping_goes_on() {
    let sandbox = Sandbox::new();
    let redis = Redis::start("");
    let sink = MockSink::start();
    // With this `recover_after`, the host's routine renewal of its metrics is a minute away.
    let top = format!(
        "store {{ url {}; interval 20ms; grace 0; recover_after 1h; sink http {} every=100ms; }}",
        redis.url(),
        sink.url
    );
    let metrics = "counter c { flush 100ms; } gauge level { value $arg_level; flush 100ms; }";
    let _instance = sandbox.start(TestConf { top: &top, metrics, ..DEFAULT_CONF });
    sandbox.get("/?level=7");
    sink.wait_for_exactly("the counter", 1, |rows| rows.sum("c", "value"));
    wait_for_checks(&redis);

    // The host has no traffic, so nothing but its own checks can show it the loss.
    redis.execute("FLUSHALL");
    let emptied_at = redis.query::<(i64, i64)>("TIME").0 * 1000 + 1000;
    sandbox.wait_for_log("Redis has lost data");
    sandbox.wait_for_sum(DATA_LOST, 1);
    assert_contains(&warnings(&sandbox), "has lost data");

    // The gauge ships again, although no request has set it since.
    wait_until("the gauge ships again", || {
        sink.rows().of_metric("level").iter().any(|row| row["window"].as_i64().unwrap() > emptied_at)
    });
    send_requests(&sandbox, 2);
    sink.wait_for_exactly("the counter", 3, |rows| rows.sum("c", "value"));
    assert_eq!(sandbox.scrape().sum(DATA_LOST), 1.0);
}

#[test]
fn a_restart_is_reported_only_if_redis_has_lost_writes() {
    let sandbox = Sandbox::new();
    let mut durable = Redis::start("appendonly yes\nappendfsync always");
    let instance = start_with_redis(&sandbox, &durable.url());
    send_requests(&sandbox, 3);
    wait_until_stored(&sandbox, 3);
    durable.restart();
    send_requests(&sandbox, 1);
    wait_until_stored(&sandbox, 4);
    assert!(!sandbox.log().contains("has lost data"));
    assert_eq!(warnings(&sandbox), "[]");
    instance.quit();

    // This Redis comes back with its snapshot, which lacks the last request.
    let mut with_snapshots = Redis::start("");
    let _instance = start_with_redis(&sandbox, &with_snapshots.url());
    send_requests(&sandbox, 3);
    wait_until_stored(&sandbox, 3);
    with_snapshots.execute("SAVE");
    send_requests(&sandbox, 1);
    wait_until_stored(&sandbox, 4);
    wait_for_checks(&with_snapshots);
    with_snapshots.restart();
    sandbox.wait_for_log("Redis has lost data");
    sandbox.wait_for_sum(DATA_LOST, 1);
}

#[test]
fn a_user_that_may_not_run_info_flushes_and_is_told_that_evictions_go_unseen() {
    let sandbox = Sandbox::new();
    let redis =
        Redis::start("user ann on >pw ~shmeter:* +eval +evalsha +select +time +@read +@write -@dangerous");
    // The harness turns `(at)` into `@`.
    let top = format!("store {{ url redis://ann:pw(at){}; interval 20ms; }}", redis.address());
    let _instance = sandbox.start(TestConf { top: &top, metrics: TENANT_COUNTER, ..DEFAULT_CONF });
    send_requests(&sandbox, 3);
    wait_until_stored(&sandbox, 3);
    sandbox.wait_for_log("give its user +info");
}
