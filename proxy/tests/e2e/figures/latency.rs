//! The built-in histograms: latency by upstream server, and `builtin_buckets`.
//!
//! In the text of a conf, `@` stands for the test's own loopback address.

use shmeter_test_kit::{MockUpstream, ParsedScrape, wait_until};

use crate::harness::{DEFAULT_CONF, Sandbox, TestConf, UPSTREAM_PORT, assert_contains};

const BY_SERVER: &str = "shmeter_upstream_server_duration_seconds";
const HISTOGRAMS: [&str; 3] =
    ["shmeter_http_request_duration_seconds", "shmeter_upstream_duration_seconds", BY_SERVER];

#[test]
fn each_server_has_its_own_latency_until_it_leaves_the_conf() {
    let sandbox = Sandbox::new();
    let _second_server = MockUpstream::start(sandbox.address(18082));
    let conf = |http| TestConf {
        writers: 1,
        http,
        server: "location /pair { proxy_pass http://pair; }",
        ..DEFAULT_CONF
    };
    let _instance = sandbox.start(conf("upstream pair { server @:18081; server @:18082; }"));
    let series = |suffix, port| {
        format!("{BY_SERVER}_{suffix}{{upstream=\"pair\",server=\"{}\"}}", sandbox.address(port))
    };

    // The two servers take turns, so one of them gets every slow request.
    for _ in 0..2 {
        sandbox.get("/pair/slow/200");
        sandbox.get("/pair/");
    }
    let scrape = sandbox.wait_for_sum(&format!("{BY_SERVER}_count"), 4);
    let ports = [UPSTREAM_PORT, 18082];
    assert_eq!(ports.map(|port| scrape.get(&series("count", port))), [2.0, 2.0]);
    let [first, second] = ports.map(|port| scrape.get(&series("sum", port)));
    assert!(first.max(second) >= 0.4, "{first} {second}");
    let of_upstream = scrape.get("shmeter_upstream_duration_seconds_sum{upstream=\"pair\"}");
    assert!((first + second - of_upstream).abs() < 1e-6, "{first} {second} {of_upstream}");

    sandbox.reload(conf("upstream pair { server @:18081; }"));
    assert_eq!(
        sandbox.scrape().with_prefix(&format!("{BY_SERVER}_count")),
        [(&*series("count", UPSTREAM_PORT), 2.0)]
    );
}

/// Returns the finite bounds of `histogram`, in ascending order.
fn bounds(scrape: &ParsedScrape, histogram: &str) -> Vec<f64> {
    let buckets = scrape.with_prefix(&format!("{histogram}_bucket"));
    let bound_of = |series: &str| series.rsplit('"').nth(1).unwrap().parse::<f64>().unwrap();
    let mut bounds: Vec<f64> = buckets.iter().map(|(series, _)| bound_of(series)).collect();
    bounds.retain(|bound| bound.is_finite());
    bounds.sort_by(f64::total_cmp);
    bounds
}

/// Waits until every built-in histogram has `count` observations, and asserts that each has `expected` bounds.
#[track_caller]
fn assert_histograms(sandbox: &Sandbox, count: u32, expected: &[f64]) {
    for histogram in HISTOGRAMS {
        let scrape = sandbox.wait_for_sum(&format!("{histogram}_count"), count);
        assert_eq!(bounds(&scrape, histogram), expected, "{histogram}");
    }
}

#[test]
fn builtin_buckets_apply_to_every_histogram_and_only_a_reload_that_changes_them_resets_it() {
    let sandbox = Sandbox::new();
    let conf = |metrics| TestConf { writers: 1, metrics, ..DEFAULT_CONF };
    let instance = sandbox.start(conf("builtin_buckets 0.1 1 60;"));
    sandbox.get("/");
    assert_histograms(&sandbox, 1, &[0.1, 1.0, 60.0]);

    sandbox.reload(conf("builtin_buckets 0.1 1 60;"));
    // This reload fails only once its workers start, by when it has declared its histograms.
    sandbox
        .configure(TestConf { top: "working_directory /proc/self/nowhere;", ..conf("builtin_buckets 7;") });
    sandbox.run_failing(&["-s", "reload"]);
    sandbox.get("/");
    assert_histograms(&sandbox, 2, &[0.1, 1.0, 60.0]);

    // A request that is open during the reload ends in a writer that has the old buckets.
    let mut open_request = sandbox.client().start_get("/gate");
    sandbox.wait_for_in_flight(1);
    sandbox.reload(conf("builtin_buckets 5 600;"));
    sandbox.get("/open");
    assert_eq!(open_request.receive().status, 200);
    drop(open_request);
    wait_until("the old workers have exited", || instance.children().len() == 2);
    assert_histograms(&sandbox, 1, &[5.0, 600.0]);
    sandbox.wait_for_sum("shmeter_http_requests_total", 4);
}

#[test]
fn buckets_that_no_histogram_can_have_are_refused() {
    let sandbox = Sandbox::new();
    for (metrics, cause) in [("builtin_buckets 2 1;", "must ascend"), ("builtin_buckets 1s;", "number")] {
        sandbox.configure(TestConf { metrics, ..DEFAULT_CONF });
        let message = sandbox.run_failing(&["-t"]);
        assert_contains(&message, cause);
        assert_contains(&message, "test.conf:2");
    }
}
