//! Reading the totals that a soak has left in the zone, and checking the copies of them that are elsewhere.

use serde_json::Value;
use shmeter_test_kit::{MOCK_LLM_TOKENS, wait_until};

use super::testbed::Testbed;
use crate::harness::{Prometheus, Sandbox};

/// The numbers of requests, by the proxy and nginx together, according to different features.
#[derive(Debug)]
pub(super) struct Totals {
    /// According to a counter, a histogram, a built-in metric and the usage ledger.
    pub(super) requests: [u32; 4],
    /// According to the quota. This is `None` if a month has ended during the soak, since the quota then starts again.
    pub(super) quota_used: Option<u32>,
    /// The requests to the LLM API alone, according to a built-in metric and to the tokens in the ledger.
    pub(super) llm_requests: [u32; 2],
}

/// Waits until the instance is at rest, and reads its totals. Asserts that the sink and Prometheus receive exactly
/// what the zone has counted. The soak began on `first_day`.
pub(super) fn collect(testbed: &Testbed, prometheus: &Prometheus, first_day: &str) -> Totals {
    let sandbox = &testbed.sandbox;
    // A dump has the metrics as `shmeter dump` reads them from the zone's file, so it needs no reader.
    wait_until("the expiring series are reclaimed, and no connection is left", || {
        let dump = sandbox.dump();
        dump.with_prefix("brief_total").is_empty()
            && dump.with_prefix("open").is_empty()
            && dump.sum("shmeter_http_connections") == 0.0
    });
    let dump = sandbox.dump();
    let counter = dump.sum("lasting_total") as u32;
    testbed.sink.wait_for_exactly("the counter's rows", counter, |rows| rows.sum("lasting_total", "value"));
    let histogram = dump.sum("sizes_count") as u32;
    testbed.sink.wait_for_exactly("the histogram's rows", histogram, |rows| rows.sum("sizes", "count"));
    wait_until("the counter has been pushed", || {
        prometheus.value("sum(lasting_total)") == Some(counter.into())
    });

    let built_in = dump.sum("shmeter_http_requests_total") as u32;
    let mut llm_series = dump.with_prefix("shmeter_http_requests_total");
    llm_series.retain(|(series, _)| series.contains(r#"route="llm""#));
    let built_in_llm = llm_series.iter().map(|&(_, count)| count as u32).sum();
    check_history(sandbox, built_in);

    // The instance flushes its pending usage before it answers.
    let usage = sandbox.api(&format!("usage?from={first_day}&to={}", today()));
    let in_ledger = |flow: &str| sum(&usage["tenants"], |tenant| &tenant["flows"][flow]);
    let requests = in_ledger("requests");
    Totals {
        requests: [counter, histogram, built_in, requests],
        quota_used: quota_used(sandbox, first_day),
        llm_requests: [built_in_llm, in_ledger("tokens") / MOCK_LLM_TOKENS],
    }
}

/// The history leaves out the requests that end while one reader takes over from another, but has none twice.
fn check_history(sandbox: &Sandbox, requests: u32) {
    let history = sandbox.api("history?range=1d");
    let recorded = sum(&history["points"], |point| &point["requests"]);
    assert!((1..=requests).contains(&recorded), "the history has {recorded} of {requests} requests");
    let events = history["events"].as_array().unwrap();
    for kind in ["reload", "upgrade"] {
        assert!(events.iter().any(|event| event["kind"] == kind), "the history has no {kind}: {events:?}");
    }
    println!("the history has {recorded} of {requests} requests");
}

fn quota_used(sandbox: &Sandbox, first_day: &str) -> Option<u32> {
    let quotas = sandbox.api("quotas?near=0&limit=1000");
    let used = sum(&quotas["quotas"][0]["tenants"], |tenant| &tenant["used"]);
    let month_length = "YYYY-MM".len();
    (today()[..month_length] == first_day[..month_length]).then_some(used)
}

/// Adds up one number from each item of a JSON array.
fn sum(items: &Value, number: impl Fn(&Value) -> &Value) -> u32 {
    items.as_array().unwrap().iter().map(|item| number(item).as_u64().unwrap() as u32).sum()
}

/// Returns the UTC day, as `YYYY-MM-DD`.
pub(super) fn today() -> String {
    jiff::Timestamp::now().strftime("%Y-%m-%d").to_string()
}
