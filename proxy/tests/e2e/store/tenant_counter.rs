//! The flushed counter that several tests of the store use, and the way to add to it and read it back.

use crate::harness::Sandbox;

/// A counter named `c`, with one label. Its windows are 366 days long, the most that `flush` allows, so a
/// test almost never crosses from one window into the next.
pub const TENANT_COUNTER: &str = "counter c { label tenant $arg_t; flush 366d; }";

/// The start of the counter's series in a scrape. The brace keeps out other names that start with `c`.
pub const TENANT_COUNTER_SERIES: &str = "c{";

/// Sends `count` requests, for the tenants 0, 1 and 2 in turn.
pub fn send_requests(sandbox: &Sandbox, count: u32) {
    let mut client = sandbox.client();
    for index in 0..count {
        assert_eq!(client.get(&format!("/?t={}", index % 3)).status, 200);
    }
}

/// Returns the counter's total in the store, over all tenants and windows, or `None` if the API
/// answers with an error.
pub fn stored_total(sandbox: &Sandbox) -> Option<f64> {
    // An empty `by` groups by no label, which adds up all series. `step=all` adds up all windows.
    let answer = sandbox.api("query?metric=c&by=&step=all");
    let rows = answer["rows"].as_array()?;
    Some(rows.iter().map(|row| row["value"].as_f64().unwrap()).sum())
}
