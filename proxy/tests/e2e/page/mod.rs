//! Tests of the status page that the reader serves at `/`, and of the API that the page is drawn from.

mod browser;
mod description;
mod faults;
mod firefox;
mod history;
mod in_firefox;
mod incidents;
mod routes;
mod trouble;
mod viewer;
mod viewing;

use crate::harness::{METRICS_PORT, Sandbox};

/// A `usage` block for these tests. A request names its tenant in the query argument `tenant` or in the
/// header `X-Tenant`. The flow `requests` counts requests, and the query argument `held` sets the stock.
const USAGE_BLOCK: &str =
    "usage { tenant $arg_tenant$http_x_tenant; stock held { value $arg_held; } flow requests; }";

fn page_url(sandbox: &Sandbox) -> String {
    format!("http://{}/", sandbox.address(METRICS_PORT))
}
