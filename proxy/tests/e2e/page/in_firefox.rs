//! The status page's main paths in Firefox, with its own sign-in dialog and a real background tab.

use super::firefox::Firefox;
use super::viewer::Viewer;
use super::{USAGE_BLOCK, page_url};
use crate::harness::{DEFAULT_CONF, Sandbox, TestConf};

#[test]
fn the_page_signs_in_once_and_catches_up_after_a_time_in_the_background() {
    let sandbox = Sandbox::new();
    let firefox = Firefox::start(&sandbox);
    sandbox.write("api_token", "s3cret");
    sandbox.write("scrape_token", "other");
    let _instance = sandbox.start(TestConf {
        top: USAGE_BLOCK,
        metrics: "api_token_file api_token; auth_token_file scrape_token;
            counter few_total { label id $arg_id; max_series 1; }",
        server: "location /pay/ { proxy_pass http://app; }",
        ..DEFAULT_CONF
    });
    sandbox.get("/?tenant=acme&id=1");

    firefox.open_and_sign_in(&page_url(&sandbox), "s3cret");
    firefox.wait_for_text("#link", "Live");
    firefox.wait_for_text("#tenants", "acme");
    firefox.wait_for_text("#events", "Started.");
    // The API's token is not good for `/metrics`, so there is no link to it.
    assert!(firefox.visible_text("#footer").ends_with(" API"));
    assert_eq!(firefox.visible_text("#footer a"), "API");

    // A hidden page stops polling, and so does not claim to be live.
    firefox.cover_page();
    firefox.wait_until_true("document.hidden && document.getElementById('link').textContent === 'Stale'");
    for _ in 0..3 {
        sandbox.get("/pay/status/503?id=2");
    }

    firefox.uncover_page();
    firefox.wait_for_text("#link", "Live");
    firefox.wait_for_text("#events", "3 requests failed on /pay/");
    firefox.wait_for_text("#alerts", "few_total overflow");
    firefox.click("#alerts [data-metric]");
    firefox.wait_for_text("#labels", "max_series of 1");
    firefox.click("[data-range='24h']");
    firefox.wait_for_text("#errors", "3 failed in the last 24 h");
    firefox.click("[data-sort=routes]");
    firefox.wait_until_text("#routes tbody th", |names| names == "/ /pay/");
    firefox.wait_until_true("document.querySelector('#errors .red').getBoundingClientRect().height > 0");
    assert_eq!(firefox.sign_in_count(), 1);
}
