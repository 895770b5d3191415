//! What clients and operators see of a quota: statuses, headers, `$quota_status`, and who is near a limit.

use serde_json::json;
use shmeter_test_kit::Response;

use super::wait_for_billed;
use crate::harness::{DEFAULT_CONF, Sandbox, TestConf, assert_contains, avoid_midnight};

/// The query gives a request's tenant, its limit of calls, and the tokens that it uses.
const CONF: TestConf = TestConf {
    top: "usage {
        tenant $arg_tenant;
        flow requests;
        flow tokens { value $arg_tokens; }
        quota calls { flow requests; limit $arg_limit; period month; }
        quota tokens { flow tokens; limit 100; period day; }
    }",
    metrics: "counter outcomes_total { label quota $quota_status; label status $status; }",
    server: "enforce_quota calls;
        location /both { enforce_quota calls tokens; proxy_pass http://app; }
        location /trial { enforce_quota calls dry_run; proxy_pass http://app; }
        location /free { enforce_quota off; proxy_pass http://app; }
        location /return { return 200 ok; }
        location /paged { error_page 429 = (at)over; proxy_pass http://app; }
        location (at)over { return 402 'pay up'; }
        location /moved { proxy_intercept_errors on; error_page 404 = (at)again; proxy_pass http://app/status/404; }
        location (at)again { proxy_pass http://app; }",
    ..DEFAULT_CONF
};

/// Returns the number that follows `prefix` in a header.
#[track_caller]
fn number_after(response: &Response, header: &str, prefix: &str) -> u64 {
    let value = response.header(header).unwrap();
    let (_, rest) = value.split_once(prefix).unwrap_or_else(|| panic!("{value}"));
    rest.split(',').next().unwrap().parse().unwrap()
}

#[test]
fn replies_say_what_is_left_and_a_refusal_says_when_to_come_back_and_is_not_billed() {
    avoid_midnight();
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(CONF);

    let first = sandbox.get("/?tenant=acme&limit=2");
    let month_seconds = number_after(&first, "ratelimit-policy", "\"calls\";q=2;w=");
    assert!([28, 29, 30, 31].map(|days| days * 86_400).contains(&month_seconds));
    assert!((1..=month_seconds).contains(&number_after(&first, "ratelimit", "\"calls\";r=1;t=")));
    assert_eq!(sandbox.get("/return?tenant=acme&limit=2").status, 200);

    for path in ["/", "/return"] {
        let refused = sandbox.get(&format!("{path}?tenant=acme&limit=2"));
        assert_eq!(refused.status, 429);
        assert_eq!(
            number_after(&refused, "retry-after", ""),
            number_after(&refused, "ratelimit", "\"calls\";r=0;t=")
        );
    }
    let page = sandbox.get("/paged?tenant=acme&limit=2");
    assert_eq!((page.status, page.text().as_str()), (402, "pay up"));
    assert_contains(page.header("ratelimit").unwrap(), "r=0");

    // A higher limit applies at once, and a request that moves to another location counts once.
    assert_contains(sandbox.get("/moved?tenant=acme&limit=4").header("ratelimit").unwrap(), "r=1;");
    let unlimited = sandbox.get("/?tenant=acme&limit=off");
    assert_eq!((unlimited.status, unlimited.header("ratelimit")), (200, None));
    assert_eq!(sandbox.get("/free?tenant=acme").status, 200);
    assert_eq!(sandbox.get("/trial?tenant=acme&limit=2").status, 200);

    let scrape = sandbox.wait_for_sum("outcomes_total", 9);
    assert_eq!(scrape.sum("outcomes_total{quota=\"PASSED\""), 4.0);
    assert_eq!(scrape.sum("outcomes_total{quota=\"REJECTED\""), 3.0);
    assert_eq!(scrape.sum("outcomes_total{quota=\"REJECTED_DRY_RUN\",status=\"200\""), 1.0);
    assert_eq!(scrape.get("shmeter_quota_rejections_total{quota=\"calls\"}"), 3.0);
    wait_for_billed(&sandbox, "acme", 6);
}

#[test]
fn a_request_with_no_tenant_or_no_valid_limit_is_refused_unless_it_is_a_dry_run() {
    avoid_midnight();
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(CONF);
    assert_eq!(sandbox.get("/?limit=5").status, 403);
    assert_eq!(sandbox.get("/?limit=off").status, 403);
    assert_eq!(sandbox.get("/?tenant=acme&limit=0").status, 429);
    for limit in ["", "many", "-1", "1.5"] {
        assert_eq!(sandbox.get(&format!("/?tenant=acme&limit={limit}")).status, 500);
    }
    sandbox.wait_for_log("quota calls: the limit for the tenant \"acme\" is \"many\"");

    assert_eq!(sandbox.get("/trial").status, 200);
    assert_eq!(sandbox.get("/trial?tenant=acme&limit=many").status, 200);
    wait_for_billed(&sandbox, "acme", 1);
}

#[test]
fn an_amount_is_checked_before_its_request_and_charged_after_and_the_tenants_near_a_limit_are_listed() {
    avoid_midnight();
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(CONF);
    // One connection's requests are served in turn, so each has been charged before the next is checked.
    let mut client = sandbox.client();
    for left in [100, 40] {
        let response = client.get("/both?tenant=acme&limit=1000&tokens=60");
        assert_contains(response.header("ratelimit-policy").unwrap(), ", \"tokens\";q=100;w=86400");
        assert!(number_after(&response, "ratelimit", &format!("\"tokens\";r={left};t=")) <= 86_400);
    }
    let refused = client.get("/both?tenant=acme&limit=1000&tokens=60");
    assert_eq!(refused.status, 429);
    assert!(number_after(&refused, "retry-after", "") <= 86_400);
    assert_contains(refused.header("ratelimit").unwrap(), "\"calls\";r=998;");

    client.get("/both?tenant=initech&limit=1&tokens=85");
    client.get("/both?tenant=small&limit=10&tokens=5");
    sandbox.wait_for_sum("outcomes_total", 5);
    wait_for_billed(&sandbox, "small", 1);
    let quotas = sandbox.api("quotas?limit=1")["quotas"].take();
    assert_eq!(quotas[0]["tenants"], json!([{"tenant": "initech", "used": 1, "limit": 1}]));
    assert_eq!(quotas[1]["tenants"], json!([{"tenant": "acme", "used": 120, "limit": 100}]));
    assert_eq!(quotas[1]["near_count"], 2);
    assert_eq!(sandbox.reader_get("/api/v1/quotas?near=101").status, 400);

    let words = |report: String| report.split_whitespace().collect::<Vec<_>>().join(" ");
    assert_contains(&words(sandbox.run(&["usage"])), "initech tokens day 85 100 85.0%");
    assert_contains(&words(sandbox.run(&["usage", "small"])), "small calls month 1 10 10.0%");
}
