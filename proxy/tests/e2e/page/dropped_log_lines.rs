//! The status page's alert about a log that is dropping lines.

use super::browser::Browser;
use crate::harness::{DEFAULT_CONF, METRICS_PORT, Sandbox, TestConf};

/// A script that makes each overview that the page fetches from now on seem a minute later than the last.
const SPEED_UP_TIME: &str = "
    const realFetch = fetch;
    let skipped = 0;
    window.fetch = async (url, options) => {
        const response = await realFetch(url, options);
        if (!url.includes('overview')) return response;
        const overview = await response.json();
        skipped += 60000;
        return Response.json({...overview, time_ms: overview.time_ms + skipped});
    };";

#[test]
fn dropped_log_lines_raise_an_alert_that_clears_by_itself() {
    let sandbox = Sandbox::new();
    let browser = Browser::start(&sandbox);
    let _instance = sandbox.start(TestConf { http: "access_log /dev/full;", ..DEFAULT_CONF });
    browser.open(&format!("http://{}/", sandbox.address(METRICS_PORT)));
    browser.wait_for_text("#workers", "writers");

    sandbox.get("/");
    browser.wait_for_text("#alerts", "Log lines are being dropped");
    assert_eq!(sandbox.api("overview")["dropped_log_lines"], 1);

    browser.run_script(SPEED_UP_TIME);
    browser.wait_until_text("#alerts", str::is_empty);
}
