//! What the status page shows of the traffic, in a real browser, at a desktop's width and a phone's.
//!
//! A test starts its browser before it starts shmeter, because it may have to wait for another test's browser
//! to close. The mock upstream answers a path that ends in `/status/N` with the status N.

use serde_json::json;

use super::browser::{Browser, Screen};
use super::history::wait_for_recorded_requests;
use super::page_url;
use super::viewer::Viewer;
use crate::harness::{DEFAULT_CONF, Sandbox, TestConf};

/// What the names of all the routes start with.
const PREFIX: &str = "/api/v2/organisations/members/subscriptions/invoices/";

/// A script after which the page gets made-up answers: those of `window.fakes`, which has a function for each
/// route of the API to fake. Each function is given the real answer.
const INSTALL_FAKES: &str = "
    const realFetch = fetch;
    window.fakes = {};
    window.fetch = async (url, options) => {
        const response = await realFetch(url, options);
        const fake = window.fakes[new URL(url).pathname.split('/').at(-1)];
        return fake ? Response.json(fake(await response.json())) : response;
    };";

/// A script that makes up overviews, from which the page takes its live figures. Each is 20 seconds after the
/// last, so that a single step fills the period over which the page takes a rate.
///
/// In each step, every route gains 2000 requests. From the step after `window.removeServer` is set, the upstream
/// lacks a server that has served millions.
const FAKE_OVERVIEWS: &str = "
    let steps = 1000;
    window.fakes.overview = (real) => {
        steps += 1;
        const total = (perStep) => perStep * steps;
        const route = (name, seconds, buckets) => ({
            host: '',
            route: name,
            requests: total(2000),
            client_errors: total(100),
            server_errors: total(20),
            sent_bytes: total(40960),
            seconds: total(seconds * 2000),
            buckets: buckets.map(total),
        });
        const routes = [
            route('quick', 0.0001, [2000, 2000, 2000, 2000]),
            route('middling', 0.25, [0, 1800, 2000, 2000]),
            route('slow', 15, [0, 0, 0, 2000]),
        ];
        const server = (name, requests) => ({server: name, up: true, requests, errors: 0});
        const servers = [server('new', total(2000)), ...(window.removeServer ? [] : [server('old', 5e6)])];
        const requests = servers.reduce((sum, {requests}) => sum + requests, 0);
        const upstreams = [{upstream: 'pool', requests, errors: 0, seconds: 0, buckets: [], servers, server_durations: []}];
        return {...real, time_ms: steps * 20000, traffic: {in_flight: 0, bounds: [0.005, 0.905, 10], routes, upstreams}};
    };";

/// A script that makes up a history of 5 minutes, whose middle minute has no points.
const FAKE_HISTORY_WITH_GAP: &str = "
    window.fakes.history = (real) => {
        const end = 1800000000000;
        const point = (step) => ({...real.points[0], time_ms: end - 300000 + step * 10000, covered_ms: 10000, requests: 50});
        const points = [...Array(31).keys()].filter((step) => step < 12 || step >= 18).map(point);
        return {from_ms: end - 300000, time_ms: end, step_ms: 10000, points, events: []};
    };";

#[test]
fn a_page_that_opens_after_an_incident_shows_it_and_its_figures_claim_no_more_than_is_known() {
    let sandbox = Sandbox::new();
    let browser = Browser::start(&sandbox);
    let names = (1..=11).map(|number| format!("list-{number}")).chain(["refund".to_owned()]);
    let locations: String =
        names.map(|name| format!("location {PREFIX}{name}/ {{ proxy_pass http://app; }}")).collect();
    let conf = TestConf { server: &locations, ..DEFAULT_CONF };
    let instance = sandbox.start(conf);

    // The route that fails is the quietest, and the incident is over before the instance restarts.
    let mut client = sandbox.client();
    for number in 1..=11 {
        for _ in 0..2 + number {
            client.get(&format!("{PREFIX}list-{number}/"));
        }
    }
    for _ in 0..2 {
        client.get(&format!("{PREFIX}refund/status/503"));
    }
    wait_for_recorded_requests(&sandbox, 90);
    sandbox.reload(conf);
    instance.crash();
    let _instance = sandbox.start(conf);

    browser.open(&page_url(&sandbox));
    browser.at_both_widths(|| {
        assert_incident_is_shown(&browser);
        assert_routes_can_be_told_apart_and_sorted(&browser);
    });
    browser.run_script(INSTALL_FAKES);
    assert_gap_is_not_zero_and_a_tap_holds_a_reading(&browser);
    browser.run_script(FAKE_OVERVIEWS);
    assert_bounds_and_estimates_are_marked(&browser);
    assert_removing_a_server_causes_no_dip(&browser);
    browser.assert_console_is_clean();
}

fn assert_incident_is_shown(browser: &Browser<'_>) {
    browser.wait_for_text("#events", &format!("2 requests failed on {PREFIX}refund/"));
    browser.wait_for_text("#errors", "2 failed in the last 5 min");
    browser.wait_for_text("#rate", "90 requests in the last 5 min");
    // The 5xx curve rises above the axis.
    browser.wait_until_true("document.querySelector('#errors .plot svg .red').getBBox().y < 90");
    let marks = browser.visible_text("#errors .mark");
    assert_eq!((marks.matches("Started.").count(), marks.matches("Reloaded").count()), (2, 1), "{marks}");
}

fn assert_routes_can_be_told_apart_and_sorted(browser: &Browser<'_>) {
    let first_route = || browser.visible_text("#routes tbody tr:first-child th").replace(PREFIX, "");
    assert_eq!(first_route(), "refund/");
    assert!(browser.visible_text("#routes thead").starts_with("Route"));
    assert!(browser.visible_text("#routes thead").contains("4xx 5xx Failed"));
    let cut_off_cells = browser.run_script(
        "return [...document.querySelectorAll('#routes th, #routes td')]
            .filter((cell) => cell.scrollWidth > cell.clientWidth + 1)
            .map((cell) => cell.textContent)",
    );
    assert_eq!(cut_off_cells, json!([]));

    // The failing route sorts last by name, beyond the rows that are shown at first, and still stays in view.
    browser.click("#routes th:first-child button");
    assert_eq!(first_route(), "list-1/");
    assert!(browser.visible_text("#routes tbody th").ends_with(&format!("list-10/ {PREFIX}refund/")));
    browser.click("#routes th:first-child button");
    assert_eq!(first_route(), "refund/");

    // Each column that the screen has room for sorts in both directions, and then stops sorting.
    let orders = browser.run_script(
        "const buttons = [...document.querySelectorAll('#routes thead button')];
        return buttons.slice(1).filter((button) => button.checkVisibility()).map((button) =>
            [1, 2, 3].map(() => (button.click(), button.parentElement.getAttribute('aria-sort'))))",
    );
    let orders = orders.as_array().unwrap();
    assert!(
        orders.len() >= 6 && orders.iter().all(|order| *order == json!(["descending", "ascending", null]))
    );
    browser.click("#routes [data-column='5']");
    browser.click("#routes [data-column='5']");
    assert_ne!(first_route(), "refund/", "the route with the most failures is last");
    browser.click("#routes [data-column='5']");
}

fn assert_gap_is_not_zero_and_a_tap_holds_a_reading(browser: &Browser<'_>) {
    browser.run_script(FAKE_HISTORY_WITH_GAP);
    browser.wait_for_text("#rate", "1,250 requests");
    browser.at_both_widths(|| {
        // The curve is in two pieces, and the gap between them is shaded.
        let drawing = browser.run_script(
            "const pieces = document.querySelector('#rate .curve.solid').getAttribute('d').split('M').length - 1;
            const gaps = [...document.querySelectorAll('#rate .gap')].map((gap) => gap.getAttribute('x'));
            return {pieces, gaps}",
        );
        assert_eq!(drawing, json!({"pieces": 2, "gaps": ["40%"]}));

        browser.tap("#rate .plot", 0.2);
        browser.wait_for_text("#rate", "per second 5 ");
        browser.tap("#errors .plot", 0.5);
        browser.wait_for_text("#rate", "per second – ");
        browser.wait_for_text("#rate", "Nothing was recorded then.");
        browser.click("#release");
        browser.wait_for_text("#errors-note", "last 10 seconds");
    });
}

fn assert_bounds_and_estimates_are_marked(browser: &Browser<'_>) {
    // A row has the requests a second, the shares of 4xx and 5xx, the failures in the history, the mean, the
    // median and the 99th percentile. A phone has no room for the median.
    browser.use_screen(Screen::Desktop);
    browser.wait_for_text("#routes tbody", "quick 100 5% 1%");
    let rows = browser.visible_text("#routes tbody");
    for latencies in ["0.1 ms ≤5 ms ≤5 ms 2 KiB", "250 ms ≈510 ms ≈9.1 s 2 KiB", "15 s >10 s >10 s 2 KiB"]
    {
        assert!(rows.contains(latencies), "{latencies} is not in {rows}");
    }
    browser.wait_for_text_at_both_widths("#routes tbody", "15 s >10 s");
    browser.wait_for_text_at_both_widths("#latency dl", "mean 5.08s p50 ≈510ms p90 >10s p99 >10s");
}

fn assert_removing_a_server_causes_no_dip(browser: &Browser<'_>) {
    browser.wait_for_text("#upstreams .upstream", "pool 100 ");
    // The rate is read in the very redraw that drops the server's row.
    browser.run_script(
        "window.removeServer = true;
        new MutationObserver(() => {
            if (upstreams.textContent.includes('old')) return;
            window.rateAtRemoval ??= upstreams.querySelector('.upstream td').textContent;
        }).observe(upstreams, {childList: true, subtree: true});",
    );
    browser.wait_until_true("window.rateAtRemoval");
    assert_eq!(browser.run_script("return window.rateAtRemoval"), "100");
    browser.wait_for_text_at_both_widths("#upstreams .upstream", "pool 100 ");
}
