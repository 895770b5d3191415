//! Reading flushed metrics and events back from the store, through the API and `shmeter query`.
//!
//! The mock upstream acts on the end of a request's path: `/status/N` gets status N.
//! `TENANT_COUNTER` declares the counter `c`, whose label `tenant` is the query parameter `t`. Its windows
//! are 366 days long, so that a test almost never crosses into a second one.

use serde_json::json;
use shmeter_test_kit::wait_until;

use super::tenant_counter::{TENANT_COUNTER, send_requests, stored_total};
use crate::harness::{DEFAULT_CONF, Instance, Sandbox, TestConf, assert_bad_request, assert_contains};

/// Starts an instance, and waits until its store has these:
///
/// - The counter `c`, with 4 for the tenant 0, 3 each for the tenants 1 and 2, and 1 for a tenant
///   whose name would clear a terminal's screen.
/// - One event of `errors`, from that last tenant.
fn start_with_stored_data(sandbox: &Sandbox) -> Instance<'_> {
    let metrics = format!(
        "{TENANT_COUNTER}
        event errors {{ field level error; field message \"$status at $arg_t\"; when $status >= 500; }}"
    );
    let top = "store { interval 20ms; instance edge; }";
    let instance = sandbox.start(TestConf { metrics: &metrics, top, ..DEFAULT_CONF });
    // These requests go to the tenants 0, 1 and 2 in turn.
    send_requests(sandbox, 10);
    // U+009B followed by `2J` is the control sequence that clears a screen.
    sandbox.get("/status/503?t=\u{9b}2J");

    wait_until("the counter is flushed", || stored_total(sandbox) == Some(11.0));
    // `pending` counts the events that are in the store and not yet shipped, even if none is listed.
    wait_until("the event is flushed", || {
        sandbox.api("events?metric=errors&limit=0") == json!({ "pending": 1, "events": [] })
    });
    instance
}

#[test]
fn the_api_answers_queries_from_the_store() {
    let sandbox = Sandbox::new();
    let _instance = start_with_stored_data(&sandbox);

    // A time is either RFC 3339 or Unix milliseconds.
    let top = sandbox.api("query?metric=c&top=1&from=2020-01-01T00:00:00+01:00&to=99999999999999");
    assert_eq!(top["rows"].as_array().unwrap().len(), 1);
    assert_eq!(top["rows"][0]["labels"], json!({ "tenant": "0" }));
    assert_eq!(top["rows"][0]["value"], json!(4));

    assert_eq!(sandbox.api("query?metric=c&label.tenant=1")["rows"][0]["value"], 3);
    // No window starts before this time, which is one second into 1970.
    assert_eq!(sandbox.api("query?metric=c&to=1000")["rows"], json!([]));
    assert_eq!(
        sandbox.api("events?metric=errors")["events"][0]["fields"],
        json!({ "level": "error", "message": "503 at \u{9b}2J" })
    );

    let store = &sandbox.api("status")["store"];
    assert_eq!(store["kind"], "memory");
    assert_eq!(store["up"], true);
    assert_eq!(store["instance"], "edge");
}

#[test]
fn the_api_refuses_an_invalid_query_and_names_the_cause() {
    let sandbox = Sandbox::new();
    let _instance = start_with_stored_data(&sandbox);
    for (route, cause) in [
        ("query", "\"metric\" is missing"),
        ("query?metric=c&metric=c", "given twice"),
        ("query?metric=nope", "no metric of this name"),
        ("query?metric=c&from=yesterday", "RFC 3339"),
        ("query?metric=c&from=2&to=1", "is after"),
        // A step must be a multiple of the metric's window, which is 366 days for `c`.
        ("query?metric=c&step=1h", "multiple"),
        ("query?metric=c&top=0", "from 1 to"),
        ("query?metric=c&lable.tenant=1", "unexpected parameter"),
        ("events?metric=c", "not an event"),
        ("events?metric=errors&limit=100001", "limit of 100000"),
    ] {
        assert_bad_request(&sandbox.reader_get(&format!("/api/v1/{route}")), cause);
    }
}

#[test]
fn the_query_command_prints_the_apis_answers() {
    let sandbox = Sandbox::new();
    let _instance = start_with_stored_data(&sandbox);

    // The first column is the window's start, which depends on the date.
    let table = sandbox.run(&["query", "c", "--top", "4"]);
    let cells: Vec<Vec<&str>> = table.lines().map(|line| line.split_whitespace().skip(1).collect()).collect();
    assert_eq!(cells, [["TENANT", "VALUE"], ["0", "4"], ["1", "3"], ["2", "3"], ["\\u{9b}2J", "1"]]);

    // `--by` with no label names adds all the series together, as does the API's empty `by=`.
    assert_eq!(
        sandbox.run(&["query", "c", "--json", "--by"]),
        sandbox.reader_get("/api/v1/query?metric=c&by=").text()
    );
    assert_contains(&sandbox.run(&["query", "errors", "--events"]), "503 at \\u{9b}2J\n1 pending");
    assert_contains(&sandbox.run_failing(&["query", "c", "--label", "x=1"]), "no label \"x\"");
}
