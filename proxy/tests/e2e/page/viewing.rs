//! The page in a real browser.

use super::USAGE_BLOCK;
use super::browser::Browser;
use crate::harness::*;

const MARKUP: &str = "<script>window.ran=1</script><img/src=x/onerror=window.ran=1>";

fn page_of(sandbox: &Sandbox) -> String {
    format!("http://{}/", sandbox.address(METRICS_PORT))
}

#[test]
fn the_page_may_load_nothing_and_run_only_its_own_script() {
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(DEFAULT_CONF);
    let page = sandbox.ask("GET", "/");
    assert_eq!((page.status, page.header("content-type")), (200, Some("text/html; charset=utf-8")));
    let policy = page.header("content-security-policy").unwrap();
    assert!(policy.starts_with("default-src 'none'; script-src 'sha256-") && !policy.contains("unsafe"));
    assert!(!page.text().replace("http://www.w3.org/", "").contains("://"));
}

#[test]
fn the_numbers_move_with_traffic_and_what_clients_send_stays_text() {
    let sandbox = Sandbox::new();
    let browser = Browser::start(&sandbox);
    avoid_midnight();
    let metrics = "counter ids_total { label id $arg_id; label tenant $arg_tenant$http_x_tenant; }
        counter few_total { label id $arg_id; max_series 2; }";
    let _instance =
        sandbox.start(TestConf { top: USAGE_BLOCK, metrics, server: "route shop;", ..DEFAULT_CONF });
    let mut client = sandbox.client();
    for id in 0..20 {
        client.request("GET", &format!("/?id={id}"), &[("X-Tenant", MARKUP.as_bytes())], b"");
    }
    client.get("/?tenant=hoarder&held=77");
    sandbox.expect("ids_total", 21);

    browser.open(&page_of(&sandbox));
    browser.expect("#routes tbody", "shop 0 ");
    browser.expect("#labels", "ids_total Count again id 21 values");
    browser.expect("#labels", &format!("tenant 2 values {MARKUP} ×20 hoarder ×1"));
    browser.expect("#tenants", &format!("{MARKUP} 20 95.2% hoarder 1 4.8%"));
    let mut under_errors = |selector: &str, holds: &mut dyn FnMut(&str) -> bool| {
        browser.expect_that(selector, |text| client.get("/status/503?id=late").status == 503 && holds(text));
    };
    let mut rates = Vec::new();
    under_errors("#rate dl div:first-child dd", &mut |rate| {
        rates.extend(rate.parse::<f64>().ok().filter(|&rate| rate > 0.0));
        rates.first() != rates.last()
    });
    under_errors("#errors dl", &mut |text| text == "5xx 100% 4xx 0%");
    under_errors("#alerts", &mut |text| text.contains("few_total (series_limit)"));
    browser.expect("#upstreams", &sandbox.address(UPSTREAM_PORT).to_string());
    browser.expect("#workers", "writers 2 readers 1");
    browser.expect("#store", "in memory Up");
    browser.expect("#zone", "of 8 MiB");

    browser.click("[data-metric=few_total]");
    browser.expect("#labels", "few_total Count again id 2 values");
    browser.run("meter.value = 'held'; meter.dispatchEvent(new Event('change'))");
    browser.expect("#tenants", "hoarder 77 100%");
    assert_eq!(
        browser.run("return [window.ran ?? 0, document.scripts.length, document.images.length]").to_string(),
        "[0,1,0]"
    );
    browser.assert_no_complaints();
}

#[test]
fn the_page_opens_on_bookkeeping_only_if_there_is_nothing_else() {
    let sandbox = Sandbox::new();
    let browser = Browser::start(&sandbox);
    let metrics = "prefix edge_; builtin off; counter edge_few_total { label id $arg_id; }";
    let instance = sandbox.start(TestConf { metrics, ..DEFAULT_CONF });
    sandbox.client().get("/?id=1");
    sandbox.expect("edge_few_total", 1);
    browser.open(&page_of(&sandbox));
    browser.expect("#metrics tbody tr:first-child", "edge_http_connections");
    browser.expect("#labels", "edge_few_total Count again");
    let errors = "return fetch('api/v1/status').then((response) => response.json())
        .then(({metrics}) => metrics.find(({name}) => name === 'edge_metric_errors_total'))";
    assert_eq!(browser.run(errors)["bookkeeping"], true);

    instance.crash();
    std::fs::remove_file(sandbox.path("test.zone")).unwrap();
    let _instance = sandbox.start(TestConf { metrics: "builtin off;", ..DEFAULT_CONF });
    browser.open(&page_of(&sandbox));
    browser.expect("#labels h3", "shmeter_");
    browser.assert_no_complaints();
}

#[test]
fn rates_and_quantiles_are_exact_and_a_counter_that_falls_gains_nothing() {
    let sandbox = Sandbox::new();
    let browser = Browser::start(&sandbox);
    let _instance = sandbox.start(DEFAULT_CONF);
    browser.open(&page_of(&sandbox));
    browser.expect("#routes", "No request has ended yet.");
    // Each overview is 20 seconds after the last, so that one step fills the window of a rate.
    browser.run(
        "const real = fetch;
        let time = 0, steps = 1000;
        window.step = 1;
        window.fetch = async (url, options) => {
            if (!url.includes('overview')) return real(url, options);
            const of = (count) => count * steps;
            steps += window.step;
            const route = {host: '', route: 'made-up', requests: of(2000), client_errors: of(100),
                server_errors: of(20), sent_bytes: of(40960), seconds: of(300), buckets: [1000, 1900, 2000].map(of)};
            return Response.json({time_ms: time += 20000, connections: {}, errors: [],
                traffic: {in_flight: 0, bounds: [0.1, 1], routes: [route], upstreams: []}});
        };",
    );
    browser.expect("#routes tbody", "made-up 100 5% 1% 100 ms 1 s 2 KiB");
    browser.expect("#latency dl", "p50 100ms p90 900ms p99 1s");
    browser.run("window.step = -1");
    browser.expect("#routes tbody", "made-up 0 – – – – 0 B");
    browser.assert_no_complaints();
}

#[test]
fn a_guarded_page_under_a_prefix_outlasts_a_restart_into_a_barer_conf() {
    let sandbox = Sandbox::new();
    let browser = Browser::start(&sandbox);
    sandbox.write("token", "s3cret");
    let server = format!("location /ops/status/ {{ proxy_pass http://@:{METRICS_PORT}/; }}");
    let parts = TestConf { metrics: "api_token_file token;", server: &server, ..DEFAULT_CONF };
    let instance = sandbox.start(TestConf { top: USAGE_BLOCK, ..parts });
    browser.open(&format!("http://anyone:s3cret@{}/ops/status/", sandbox.address(PROXY_PORT)));
    browser.expect("#routes", "/ops/status/");
    browser.expect("#usage", "There are none yet.");

    instance.crash();
    browser.expect("#link", "Reconnecting");
    browser.expect("#alerts", "This is how it stood at");
    std::fs::remove_file(sandbox.path("test.zone")).unwrap();
    let _instance = sandbox.start(TestConf { metrics: "api_token_file token; builtin off;", ..parts });
    browser.expect("#link", "Live");
    browser.expect("#no-traffic", "builtin off");
    browser.expect_that("#alerts, #charts, #routes, #usage", str::is_empty);
    browser.assert_no_complaints();
}
