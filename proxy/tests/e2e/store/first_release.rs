//! Tests that this version takes over what the first release (commit 0f8a08c) wrote, and can share a Redis with
//! hosts that still run it.
//!
//! The files in `fixtures/first-release/` came from that release's program, and must never change. The program
//! and Redis ran with their clocks set to 2024-05-01. Each host had `host.conf`, and reached Redis through a
//! relay. Of each run of requests below, the first was for the tenant `initech` and the others for `acme`.
//!
//! 1. The hosts `edge-1` and `edge-2` each flushed 10 requests that cost 1. `edge-1` then claimed a window of
//!    `spent_total`, and its sink hung, so that claim was never settled.
//! 2. Each host got 5 requests that cost 2. In the flush that followed, Redis applied a write, and the relay lost
//!    the reply and let nothing more through. For `edge-1` that write was the counter's, and for `edge-2` the
//!    events'. So each zone has a batch that it will send again, although Redis has some or all of it.
//! 3. Each host got 4 and then 3 requests that cost 3, which went into its journal, and one that cost 4, which
//!    stayed in its series. Both hosts were then killed with `SIGKILL`.
//!
//! | File | Contents |
//! |---|---|
//! | `edge-1.zone.gz`, `edge-2.zone.gz` | The zones after step 3 |
//! | `namespace.redis` | Redis after step 3, as input for `redis-cli`. Each TTL starts afresh when it is loaded. |
//! | `namespace-flushed.redis` | Redis after the first release had been started on each zone in turn, with no sink |
//! | `edge-3.calls.gz` | Every call that a third host made to flush 4 requests that cost 5, with its scripts |

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use flate2::read::GzDecoder;
use serde_json::{Value, json};
use shmeter_test_kit::{Redis, wait_until};

use crate::harness::{Instance, MockSink, Sandbox, assert_contains};

/// The number of requests that each of `edge-1` and `edge-2` got, and what they cost together.
const REQUESTS_PER_HOST: u32 = 10 + 5 + 7 + 1;
const COST_PER_HOST: u32 = 10 + 5 * 2 + 7 * 3 + 4;

/// The route for the usage of the day on which the fixtures were made.
const USAGE_ROUTE: &str = "usage?day=2024-05-01";
/// The route for the usage of that day's month.
const MONTH_ROUTE: &str = "usage?month=2024-05";

fn fixture_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/e2e/fixtures/first-release").join(name)
}

fn unzip_fixture(name: &str) -> Vec<u8> {
    let mut bytes = Vec::new();
    GzDecoder::new(File::open(fixture_path(name)).unwrap()).read_to_end(&mut bytes).unwrap();
    bytes
}

/// Returns the hosts' conf, with a `keep_months` that reaches back to the fixtures' month.
fn host_conf() -> String {
    let conf = std::fs::read_to_string(fixture_path("host.conf")).unwrap();
    conf.replace("usage {", "usage { keep_months 1200;")
}

/// Starts a Redis that holds the namespace in the fixture `name`.
fn start_redis_with(name: &str) -> Redis {
    let redis = Redis::start("enable-debug-command local");
    redis.run_cli(&[], &std::fs::read(fixture_path(name)).unwrap());
    redis
}

/// Starts this version as the host `name`, on the zone that the first release left. Waits until it has flushed.
fn start_host<'a>(sandbox: &'a Sandbox, name: &str, redis: &Redis, sink: Option<&MockSink>) -> Instance<'a> {
    std::fs::write(sandbox.path("test.zone"), unzip_fixture(&format!("{name}.zone.gz"))).unwrap();
    let conf = host_conf();
    let url = redis.url();
    let sink = sink.map(|sink| format!("sink http {} every=100ms;", sink.url)).unwrap_or_default();
    let store = format!("store {{ url {url}; instance {name}; interval 100ms; keep 36500d; {sink} }}");
    sandbox.write("test.conf", &format!("{conf}{store}"));

    let instance = sandbox.start_configured();
    // The zone remembers its last flush by the first release, so the test waits for one in a later year.
    let start_of_2025 = 1_735_689_600_000;
    wait_until("the host has flushed its backlog", || {
        sandbox.api("status")["store"]["flushed_through"].as_i64().is_some_and(|time| time > start_of_2025)
    });
    instance
}

/// Waits until the sink has exactly `requests` requests of each metric, which together cost `cost`.
#[track_caller]
fn wait_for_rows(sink: &MockSink, requests: u32, cost: u32) {
    sink.wait_for_exactly("the counter", cost, |rows| rows.sum("spent_total", "value"));
    for metric in ["costs", "cost_range"] {
        sink.wait_for_exactly(metric, requests, |rows| rows.sum(metric, "count"));
        sink.wait_for_exactly(metric, cost, |rows| rows.sum(metric, "sum"));
    }
    sink.wait_for_exactly("the events", requests, |rows| rows.count("purchases"));
}

/// Returns the value of the gauge's oldest row for the host `instance`.
fn oldest_gauge_value(sink: &MockSink, instance: &str) -> Option<f64> {
    let rows = sink.rows().of_metric("last_cost");
    let rows_of_host = rows.iter().filter(|row| row["labels"]["instance"] == instance);
    rows_of_host.min_by_key(|row| row["window"].as_i64())?["value"].as_f64()
}

#[test]
fn the_zones_and_the_namespace_of_the_first_release_deliver_exact_totals() {
    let redis = start_redis_with("namespace.redis");
    let sink = MockSink::start();
    let sandboxes = [Sandbox::new(), Sandbox::new()];
    // The first host has no sink, so that no window ships before the second host has sent its part of it.
    let _first = start_host(&sandboxes[0], "edge-1", &redis, None);
    let _second = start_host(&sandboxes[1], "edge-2", &redis, Some(&sink));

    wait_for_rows(&sink, 2 * REQUESTS_PER_HOST, 2 * COST_PER_HOST);
    let in_bucket = |bound: &str| -> u64 {
        sink.rows().of_metric("costs").iter().map(|row| row["buckets"][bound].as_u64().unwrap()).sum()
    };
    assert_eq!(["1", "2", "+Inf"].map(in_bucket), [20, 30, 46]);
    // This is the last value in each journal. The 4 that stayed in the series belongs to the current window.
    for instance in ["edge-1", "edge-2"] {
        wait_until("the gauge has shipped", || oldest_gauge_value(&sink, instance) == Some(3.0));
    }

    let expected_usage = json!([
        {"tenant": "acme", "resources": 2, "stocks": {"held": 6}, "flows": {"requests": 36, "spent": 64}},
        {"tenant": "initech", "resources": 2, "stocks": {"held": 8}, "flows": {"requests": 10, "spent": 26}},
    ]);
    for sandbox in &sandboxes {
        assert_eq!(sandbox.api(USAGE_ROUTE)["tenants"], expected_usage);
        // The ledger still has the day on which it was begun, so its first month lacks nothing.
        let month = sandbox.api(MONTH_ROUTE);
        assert_eq!(month["tenants"], expected_usage);
        assert_eq!(month.get("incomplete_before"), None);
        let scrape = sandbox.scrape();
        assert_eq!(scrape.sum("spent_total{"), f64::from(COST_PER_HOST));
        assert_eq!(scrape.get("last_cost"), 4.0);
        assert_eq!(scrape.sum("shmeter_metric_errors_total"), 0.0);
        assert_eq!(scrape.get("shmeter_usage_drift_corrections_total"), 0.0);
    }
}

#[test]
fn a_month_from_which_the_first_release_had_dropped_days_is_said_to_be_incomplete() {
    let redis = start_redis_with("namespace-flushed.redis");
    // These edits leave the ledger as if its first day had expired, and only the next day were left.
    for tenant in ["acme", "initech"] {
        let prefix = "shmeter:{usage}:";
        redis.execute(&format!("RENAME {prefix}flows:19844:{tenant} {prefix}flows:19845:{tenant}"));
        for meter in ["requests", "spent"] {
            let total: u32 = redis.query(&format!("HGET {prefix}totals:{tenant} flow:19844:{meter}"));
            redis.execute(&format!("HDEL {prefix}totals:{tenant} flow:19844:{meter}"));
            redis.execute(&format!("HSET {prefix}totals:{tenant} flow:19845:{meter} {total}"));
        }
    }
    let sandbox = Sandbox::new();
    sandbox.write("test.conf", &format!("{}store {{ url {}; }}", host_conf(), redis.url()));
    let _instance = sandbox.start_configured();

    let month = sandbox.api(MONTH_ROUTE);
    assert_eq!(month["tenants"][0]["flows"]["requests"], 36);
    assert_eq!(month["incomplete_before"], "2024-05-02");
    assert_eq!(sandbox.api("usage/acme?month=2024-05")["incomplete_before"], "2024-05-02");
    assert_eq!(sandbox.api("usage?month=2024-06").get("incomplete_before"), None);

    let warning = "INCOMPLETE, an earlier release may have dropped usage from before 2024-05-02";
    assert_contains(&sandbox.run(&["usage", "--month", "2024-05"]), warning);
    let with_csv = sandbox.command(&["usage", "--month", "2024-05", "--csv"]).output().unwrap();
    assert_contains(&String::from_utf8_lossy(&with_csv.stderr), warning);
}

/// Returns a hash of the contents of each key that holds counts, by the key's name. The gauge and the stock of
/// `initech` are left out, because their last values are dated by when the host starts.
///
/// Beside each flow `METER` of a day, this version keeps a flow `+METER` for the sake of the months. The
/// first release takes it for a flow that its conf does not declare, so it is left out too.
fn digests_of_counts(redis: &Redis) -> BTreeMap<String, Vec<String>> {
    let kinds_of_key =
        [":window", ":records", ":claim", ":names", ":tenants", ":totals:acme", ":flows:", ":stocks:acme"];
    let mut digests = BTreeMap::new();
    for key in redis.query::<Vec<String>>("KEYS *") {
        if kinds_of_key.iter().any(|kind| key.contains(kind)) && !key.contains("last_cost") {
            let digest = if key.contains(":totals:") || key.contains(":flows:") {
                let fields: BTreeMap<String, String> = redis.query(&format!("HGETALL {key}"));
                let released_fields = fields.into_iter().filter(|(name, _)| !name.contains('+'));
                released_fields.map(|(name, value)| format!("{name}={value}")).collect()
            } else {
                redis.query(&format!("DEBUG DIGEST-VALUE {key}"))
            };
            digests.insert(key, digest);
        }
    }
    digests
}

/// A host of the first release can read and ship whatever it would have written itself.
#[test]
fn this_version_leaves_the_same_counts_in_redis_as_the_first_release_byte_for_byte() {
    let redis = start_redis_with("namespace.redis");
    let sandboxes = [Sandbox::new(), Sandbox::new()];
    let _first = start_host(&sandboxes[0], "edge-1", &redis, None);
    let _second = start_host(&sandboxes[1], "edge-2", &redis, None);
    wait_until("the unsettled claim is put back", || redis.query::<Vec<String>>("KEYS *:claim*").is_empty());

    assert_eq!(digests_of_counts(&redis), digests_of_counts(&start_redis_with("namespace-flushed.redis")));
    assert_eq!(redis.query::<String>("GET shmeter:format"), "1");
}

#[test]
fn a_host_of_the_first_release_can_flush_and_resend_to_keys_that_this_version_has_written_and_shipped() {
    let redis = Redis::start("");
    let sink = MockSink::start();
    let sandbox = Sandbox::new();
    let conf = host_conf();
    let store = format!("url {}; interval 100ms; grace 0; sink http {} every=100ms;", redis.url(), sink.url);
    sandbox.write("test.conf", &format!("{conf}store {{ {store} }}"));
    let _instance = sandbox.start_configured();
    assert_eq!(sandbox.get("/?tenant=acme&cost=1").status, 200);
    wait_for_rows(&sink, 1, 1);

    // Sending every call again is what the old host would do if each reply were lost.
    for _ in 0..2 {
        redis.run_cli(&["--pipe"], &unzip_fixture("edge-3.calls.gz"));
    }
    assert_eq!(sandbox.get("/?tenant=acme&cost=1").status, 200);
    wait_for_rows(&sink, 1 + 4 + 1, 1 + 4 * 5 + 1);
    wait_until("the gauge has shipped", || oldest_gauge_value(&sink, "edge-3") == Some(5.0));

    let usage = sandbox.api(USAGE_ROUTE);
    let flows: Vec<&Value> =
        usage["tenants"].as_array().unwrap().iter().map(|tenant| &tenant["flows"]).collect();
    assert_eq!(flows, [&json!({"requests": 3, "spent": 15}), &json!({"requests": 1, "spent": 5})]);
    assert_eq!(sandbox.api(MONTH_ROUTE)["tenants"], usage["tenants"]);
    assert_eq!(sandbox.api("status")["store"]["warnings"], json!([]));
}
