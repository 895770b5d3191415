//! The status page and the routes behind it.

mod browser;
mod description;
mod routes;
mod viewing;

use crate::harness::*;

const USAGE: &str =
    "usage { tenant $arg_tenant$http_x_tenant; stock held { value $arg_held; } flow requests; }";

/// Flows count by the day, so a test of them keeps clear of midnight.
fn wait_for_a_long_day() {
    while jiff::Timestamp::now().as_second() % 86_400 > 86_400 - 150 {
        std::thread::sleep(Duration::from_secs(1));
    }
}
