//! The status page, as a user sees it in a real browser.
//!
//! A test starts its browser before it starts shmeter, because it may have to wait for another test's browser
//! to close.
//!
//! In the text of a conf, `@` stands for the test's own loopback address. The mock upstream acts on the end
//! of a request's path: `/status/N` gets status N.

use serde_json::json;

use super::browser::Browser;
use super::viewer::Viewer;
use super::{USAGE_BLOCK, page_url};
use crate::harness::{
    DEFAULT_CONF, METRICS_PORT, PROXY_PORT, Sandbox, TestConf, UPSTREAM_PORT, avoid_midnight,
};

/// A tenant's name that would set `window.ran`, if the page ever treated it as HTML.
const HOSTILE_MARKUP: &str = "<script>window.ran=1</script><img/src=x/onerror=window.ran=1>";

#[test]
fn the_page_loads_nothing_from_elsewhere_and_may_run_only_its_own_script() {
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(DEFAULT_CONF);
    let page = sandbox.reader_get("/");
    assert_eq!(page.status, 200);
    assert_eq!(page.header("content-type"), Some("text/html; charset=utf-8"));

    let policy = page.header("content-security-policy").unwrap();
    assert!(policy.starts_with("default-src 'none'; script-src 'sha256-"), "{policy}");
    assert!(!policy.contains("unsafe"), "{policy}");
    // The only URLs in the page are the names of XML namespaces, which nothing fetches.
    assert!(!page.text().replace("http://www.w3.org/", "").contains("://"));
}

#[test]
fn the_numbers_move_with_traffic_and_what_clients_send_stays_text() {
    let sandbox = Sandbox::new();
    let browser = Browser::start(&sandbox);
    // The tenants' request counts start again from zero at midnight UTC.
    avoid_midnight();
    sandbox.create_certificate("site", "site.test");
    let _instance = sandbox.start(TestConf {
        top: &USAGE_BLOCK
            .replace("flow requests;", "flow requests; quota calls { flow requests; limit 24; period day; }"),
        metrics: "
            builtin_buckets 30 60;
            counter ids_total { label id $arg_id; label tenant $arg_tenant$http_x_tenant; }
            counter few_total { label id $arg_id; max_series 2; }",
        server: "route shop; listen @:18082 ssl; ssl_certificate site.pem; ssl_certificate_key site.key;
            location /paid { enforce_quota calls; proxy_pass http://app; }",
        ..DEFAULT_CONF
    });
    let mut client = sandbox.client();
    for id in 0..20 {
        client.get_with_headers(&format!("/paid?id={id}"), &[("X-Tenant", HOSTILE_MARKUP.as_bytes())]);
    }
    // `USAGE_BLOCK` takes the tenant from `tenant=` or `X-Tenant`, and the stock `held` from `held=`.
    client.get("/?tenant=hoarder&held=77");
    sandbox.wait_for_sum("ids_total", 21);

    // The page opens with a rate of 0, and with the labels of the metric that has the most series.
    // "Count again" is the button beside that metric's name.
    browser.open(&page_url(&sandbox));
    browser.wait_for_text("#routes tbody", "shop 0 ");
    browser.wait_for_text("#labels", "ids_total Count again id 21 values");
    browser.wait_for_text("#labels", &format!("tenant 2 values {HOSTILE_MARKUP} ×20 hoarder ×1"));
    browser.wait_for_text("#tenants", &format!("{HOSTILE_MARKUP} 20 95.2% hoarder 1 4.8%"));

    // Each reading of the page now comes with a request that fails.
    let mut send_failing_request = || client.get("/status/503?id=late").status == 503;
    let mut first_rate = None;
    browser.wait_until_text("#rate dl div:first-child dd", |text| {
        if !send_failing_request() {
            return false;
        }
        // The wait ends once the page has shown two different rates above zero.
        match text.parse::<f64>() {
            Ok(rate) if rate > 0.0 => rate != *first_rate.get_or_insert(rate),
            _ => false,
        }
    });
    browser.wait_until_text("#errors dl", |text| send_failing_request() && text == "5xx 100% 4xx 0%");

    browser.wait_until_text("#latency dl", |text| send_failing_request() && text.contains("p50 ≤30s"));
    browser.at_both_widths(|| {
        browser.wait_for_text("#quotas", &format!("{HOSTILE_MARKUP} calls a day 20 24 83.3%"));
        browser.wait_for_text("#certificates", "site.test");
        browser.wait_until_text("#processes tbody tr:last-child", |row| {
            row.starts_with("writer ×2") && row.contains("iB")
        });
    });
    // The server's row has its own latency.
    let server = sandbox.address(UPSTREAM_PORT).to_string();
    browser.wait_until_text("#upstreams .server", |row| {
        send_failing_request() && row.starts_with(&server) && row.ends_with('s')
    });
    browser.wait_for_text("#workers", "writers 2 readers 1");
    browser.wait_for_text("#store", "in memory Up");
    browser.wait_for_text("#zone", "of 8 MiB");

    // The user picks another metric, and ranks the tenants by the stock `held`. `meter` is the id of the
    // page's menu of flows and stocks.
    browser.click("[data-metric=few_total]");
    browser.wait_for_text("#labels", "max_series of 2, so new label values overflow. id 2 values");
    browser.run_script("meter.value = 'held'; meter.dispatchEvent(new Event('change'))");
    browser.wait_for_text("#tenants", "hoarder 77 100%");

    // The hostile markup has not run, and has added no element beside the page's own script.
    let effects = browser.run_script(
        "return {ran: window.ran ?? 0, scripts: document.scripts.length, images: document.images.length}",
    );
    assert_eq!(effects, json!({"ran": 0, "scripts": 1, "images": 0}));
    browser.assert_console_is_clean();
}

/// *Bookkeeping* metrics are those that shmeter keeps about itself, whatever the conf declares.
#[test]
fn the_page_opens_on_a_bookkeeping_metric_only_if_there_is_no_other() {
    let sandbox = Sandbox::new();
    let browser = Browser::start(&sandbox);
    // With this prefix, the names alone cannot tell the declared metric from the bookkeeping ones.
    let metrics = "prefix edge_; builtin off; counter edge_few_total { label id $arg_id; }";
    let instance = sandbox.start(TestConf { metrics, ..DEFAULT_CONF });
    sandbox.get("/?id=1");
    sandbox.wait_for_sum("edge_few_total", 1);

    // A bookkeeping metric has the most series, yet the labels shown are those of the declared one.
    browser.open(&page_url(&sandbox));
    browser.wait_for_text("#metrics tbody tr:first-child", "edge_worker_faults_total");
    browser.wait_for_text("#labels", "edge_few_total Count again");
    let errors_metric = browser.run_script(
        "return fetch('api/v1/status')
            .then((response) => response.json())
            .then(({metrics}) => metrics.find(({name}) => name === 'edge_metric_errors_total'))",
    );
    assert_eq!(errors_metric["bookkeeping"], true);

    instance.crash();
    std::fs::remove_file(sandbox.path("test.zone")).unwrap();
    // This conf declares no metric, so the page must open on a bookkeeping one.
    let _instance = sandbox.start(TestConf { metrics: "builtin off;", ..DEFAULT_CONF });
    browser.open(&page_url(&sandbox));
    browser.wait_for_text("#labels h3", "shmeter_");
    browser.assert_console_is_clean();
}

#[test]
fn a_page_with_a_password_under_a_path_prefix_survives_a_restart_with_fewer_features() {
    let sandbox = Sandbox::new();
    let browser = Browser::start(&sandbox);
    sandbox.write("token", "s3cret");
    // The browser reaches the reader through the proxy, so the page must use only relative URLs.
    let server = format!("location /ops/status/ {{ proxy_pass http://@:{METRICS_PORT}/; }}");
    let conf = TestConf { metrics: "api_token_file token;", server: &server, ..DEFAULT_CONF };
    let instance = sandbox.start(TestConf { top: USAGE_BLOCK, ..conf });
    // The page takes the API's token as the password of any user. The `@` here is a real one.
    browser.open(&format!("http://anyone:s3cret@{}/ops/status/", sandbox.address(PROXY_PORT)));
    browser.wait_for_text("#routes", "/ops/status/");
    browser.wait_for_text("#usage", "There are none yet.");
    browser.wait_for_text("#footer", "Metrics API");

    instance.crash();
    // `#link` shows the state of the page's connection to the reader.
    browser.wait_for_text("#link", "Reconnecting");
    browser.wait_for_text("#alerts", "This is how it stood at");

    // The new instance has neither the built-in traffic metrics nor a ledger, so their parts are hidden.
    std::fs::remove_file(sandbox.path("test.zone")).unwrap();
    let _instance = sandbox.start(TestConf { metrics: "api_token_file token; builtin off;", ..conf });
    browser.wait_for_text("#link", "Live");
    browser.wait_for_text("#no-traffic", "builtin off");
    browser.wait_until_text("#alerts, #charts, #routes, #usage", str::is_empty);
    browser.assert_console_is_clean();
}
