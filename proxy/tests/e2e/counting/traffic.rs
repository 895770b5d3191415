//! Sending a known set of requests, and naming the built-in series that count them.

use crate::harness::Sandbox;

/// The built-in counter of requests.
pub const REQUESTS_TOTAL: &str = "shmeter_http_requests_total";

/// One writer serves all the requests of a connection. Each client reconnects after this many requests, so
/// that the requests spread over the writers.
const REQUESTS_PER_CONNECTION: usize = 200;

/// One request for [`send_in_parallel`] to send.
pub struct PlannedRequest {
    pub target: String,
    pub expected_status: u16,
}

/// Returns the series of [`REQUESTS_TOTAL`] as a scrape spells it. Its `host` label is empty, because the
/// server in the default conf has no `server_name`.
pub fn requests_series(route: &str, method: &str, status: u16) -> String {
    format!(r#"{REQUESTS_TOTAL}{{host="",route="{route}",method="{method}",status="{status}"}}"#)
}

/// Sends `request_count` requests from `client_count` threads, and checks the status of each. `plan` is
/// called with each number in `0..request_count`, and returns the request to send for that number.
pub fn send_in_parallel(
    sandbox: &Sandbox,
    client_count: u32,
    request_count: u32,
    plan: fn(u32) -> PlannedRequest,
) {
    std::thread::scope(|scope| {
        for first_number in 0..client_count {
            scope.spawn(move || {
                let numbers = (first_number..request_count).step_by(client_count as usize);
                let mut client = sandbox.client();
                for (sent, number) in numbers.enumerate() {
                    if sent % REQUESTS_PER_CONNECTION == 0 {
                        client = sandbox.client();
                    }
                    let PlannedRequest { target, expected_status } = plan(number);
                    assert_eq!(client.get(&target).status, expected_status, "{target}");
                }
            });
        }
    });
}
