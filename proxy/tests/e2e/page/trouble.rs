//! What the status page shows when the instance is in trouble, in a real browser, at a desktop's width and a
//! phone's.
//!
//! A test starts its browser before it starts shmeter, because it may have to wait for another test's browser
//! to close. In the text of a conf, `@` stands for the test's own loopback address.

use shmeter_test_kit::{Redis, Signal, send_signal, wait_until};

use super::browser::Browser;
use super::viewer::Viewer;
use super::{USAGE_BLOCK, page_url};
use crate::harness::{DEFAULT_CONF, METRICS_PORT, MockSink, Sandbox, SinkReply, TestConf, avoid_midnight};

/// A script that notes the delay of the timer that makes the page stale. A measured time would also depend on
/// how much CPU the browser gets.
const TIME_STALENESS: &str = "
    const realFetch = fetch;
    window.fetch = (url, options) => realFetch(url, options).then((response) => {
        window.hasBeenAnswered ||= url.includes('status');
        return response;
    });
    const realSetTimeout = setTimeout;
    window.setTimeout = (callback, delay) => realSetTimeout(() => {
        const wasLive = link.textContent === 'Live';
        callback();
        if (wasLive && link.textContent === 'Stale') window.staleAfter = delay;
    }, delay);";

#[test]
fn faults_show_with_advice_and_clear_and_the_page_never_passes_old_figures_off_as_current() {
    let sandbox = Sandbox::new();
    let browser = Browser::start(&sandbox);
    // The tenants' request counts start again from zero at midnight UTC.
    avoid_midnight();
    sandbox.write("api_token", "s3cret");
    sandbox.write("scrape_token", "other");
    let sink = MockSink::start();
    let top = format!("{USAGE_BLOCK} store {{ interval 20ms; grace 0; sink http {} every=20ms; }}", sink.url);
    let metrics = |label: &str| {
        format!(
            "api_token_file api_token; auth_token_file scrape_token; event hit {{ field path $uri; }}
            counter few_total {{ label {label}; max_series 2; }}"
        )
    };
    let http = "upstream spare { server @:1 down; server @:18081; }";
    let server = "location /spare { proxy_pass http://spare; }";
    let conf = TestConf { top: &top, http, server, ..DEFAULT_CONF };
    let instance = sandbox.start(TestConf { metrics: &metrics("user $arg_id"), ..conf });
    // The page takes the API's token as the password of any user. The `@` here is a real one.
    browser.open(&format!("http://anyone:s3cret@{}/", sandbox.address(METRICS_PORT)));

    // A server that is marked down is no fault, and a link that would be refused is left out.
    browser.at_both_widths(|| {
        browser.wait_for_text("#upstreams", &format!("{} marked down", sandbox.address(1)));
        browser.wait_until_text("#alerts", str::is_empty);
        assert_eq!(browser.visible_text("#footer a"), "API");
    });

    sink.set_reply(SinkReply::Fail);
    for id in 0..5 {
        sandbox.get(&format!("/?tenant=acme&id={id}"));
    }
    browser.at_both_widths(|| {
        browser.wait_for_text("[data-fault=sink_failing]", "Check the sink");
        browser.wait_for_text("[data-fault=series_limit]", "few_total overflow its max_series of 2. Raise");
        browser.click("[data-fault=series_limit] button");
        browser.wait_for_text("#labels", "few_total Count again It has reached its max_series of 2");
        browser.wait_for_text("#labels", "user 2 values");
    });

    // The operator mends the sink and the label.
    sink.set_reply(SinkReply::Accept);
    sandbox.reload(TestConf { metrics: &metrics("method $request_method"), ..conf });
    browser.at_both_widths(|| {
        browser.wait_for_text("#labels", "few_total Count again method 0 values");
        browser.wait_until_text("#alerts", str::is_empty);
        browser.wait_for_text("#tenants", "acme 5");
    });

    // The master is stopped too, so that it does not replace the reader meanwhile.
    wait_until("only the new workers run", || instance.children().len() == 3);
    browser.run_script(TIME_STALENESS);
    browser.wait_until_true("window.hasBeenAnswered && link.textContent === 'Live'");
    instance.signal(Signal::STOP);
    let workers = instance.children();
    for &pid in &workers {
        send_signal(pid, Signal::STOP);
    }
    browser.wait_for_text_at_both_widths("#link", "Stale");
    browser.wait_for_text_at_both_widths("#alerts", "This is how it stood at");
    assert!(browser.run_script("return window.staleAfter").as_u64().unwrap() < 3000);

    // Every worker dies, and the memory store with the reader.
    let since = browser.visible_text("#tenants .caveat");
    for pid in workers {
        send_signal(pid, Signal::KILL);
    }
    instance.signal(Signal::CONT);
    browser.at_both_widths(|| {
        browser.wait_for_text("#alerts", "A writer has failed");
        browser.wait_for_text("#alerts", "the memory store may have been lost");
        browser.wait_until_text("#tenants", |text| {
            text.contains("has counted only since") && !text.contains(&since) && !text.contains("acme")
        });
    });
    browser.assert_console_is_clean();
}

#[test]
fn redis_faults_clear_and_the_tenants_figures_are_whole_as_soon_as_redis_is_back() {
    let sandbox = Sandbox::new();
    let browser = Browser::start(&sandbox);
    avoid_midnight();
    let mut redis = Redis::start("maxmemory-policy allkeys-lru");
    let top = format!(
        "store {{ url {}; interval 100ms; }} usage {{ tenant acme; flow requests; expect_instances edge-2; }}",
        redis.url()
    );
    let _instance = sandbox.start(TestConf { top: &top, ..DEFAULT_CONF });
    sandbox.get("/");
    browser.open(&page_url(&sandbox));
    browser.at_both_widths(|| {
        browser.wait_for_text("#alerts", "maxmemory-policy allkeys-lru");
        browser.wait_for_text("#alerts", "lacks expected hosts: edge-2");
        browser.wait_for_text("#tenants", "acme 1 100%");
        browser.wait_for_text("#tenants", "The usage of edge-2 is missing.");
    });

    // This is what that host's first flush does.
    redis.execute(&format!("HSET shmeter:{{usage}}:instances edge-2 {}", i64::MAX));
    redis.execute("SAVE");
    redis.kill();
    let outage_began = std::time::Instant::now();
    for _ in 0..20 {
        sandbox.get("/");
    }
    browser.wait_for_text_at_both_widths("[data-fault=store_down]", "Check Redis");
    browser.wait_for_text_at_both_widths("#tenants", "The reader says");

    // The page says that a host's usage is missing only once that host has not flushed for 5 seconds.
    let shortest_outage = std::time::Duration::from_secs(10);
    std::thread::sleep(shortest_outage.saturating_sub(outage_began.elapsed()));
    redis.restart();
    redis.execute("CONFIG SET maxmemory-policy noeviction");
    browser.wait_until_text("#tenants", |text| {
        let is_low = text.contains("acme") && !text.contains("acme 21 ");
        assert!(!is_low || text.contains("is missing"), "{text}");
        text.contains("acme 21 ") && !text.contains("is missing")
    });
    browser.at_both_widths(|| {
        browser.wait_for_text("#tenants", "acme 21 ");
        browser.wait_until_text("#alerts", |text| {
            ["down", "allkeys-lru", "edge-2"].iter().all(|word| !text.contains(word))
        });
    });
    browser.assert_console_is_clean();
}
