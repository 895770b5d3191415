//! `shmeter status`, and how it and the other commands find the instance to ask.
//!
//! In the text of a conf, `@` stands for the test's own loopback address. Nothing listens on its port 1. The
//! field `top` of a `TestConf` holds directives for the conf's top level, and is unrelated to `shmeter top`
//! and `--top`.

use serde_json::Value;
use shmeter_test_kit::{wait_for, wait_until};

use super::table::numeric_cell;
use crate::harness::{DEFAULT_CONF, METRICS_PORT, Sandbox, TestConf, assert_contains};

#[test]
fn status_shows_how_full_the_zone_is_the_largest_metric_and_the_label_behind_it() {
    let sandbox = Sandbox::new();
    let metrics = "counter hits_total { label method $request_method; label user $arg_u; max_series 40; }";
    let _instance = sandbox.start(TestConf { metrics, ..DEFAULT_CONF });
    // The last 10 of these 50 users exceed `max_series`.
    let mut client = sandbox.client();
    for user in 0..50 {
        client.get(&format!("/?u={user}"));
    }
    sandbox.wait_for_sum("hits_total", 50);

    let summary = wait_for("the writes past max_series are shown", || {
        let summary = sandbox.run(&["status"]);
        summary.contains("  10 series_limit\n").then_some(summary)
    });
    let [first_pid, second_pid] = sandbox.worker_pids("writer")[..] else {
        panic!("there are not two writers:\n{summary}")
    };
    assert_contains(&summary, &format!("writers   2 (pid {first_pid}, {second_pid})\n"));
    assert_contains(&summary, &format!(" of 8.00 MiB, at {}\n", sandbox.path("test.zone").display()));
    assert_contains(&summary, "store     memory, up");
    // `ERRORS` ends the header of the table of metrics, so `hits_total` is its first row.
    assert_contains(&summary, "ERRORS\nhits_total ");

    // Given a metric, the command lists its labels and their commonest values.
    let labels = sandbox.run(&["status", "hits_total", "--top", "2"]);
    assert_eq!(numeric_cell(&labels, "user", "VALUES"), Some(40.0));
    assert_eq!(numeric_cell(&labels, "method", "VALUES"), Some(1.0));
    assert!(labels.ends_with("40  \"GET\"\n"), "{labels}");
    // The 6 lines are a heading, a blank line, the table's header, 2 of the 40 values of `user` (because of
    // `--top 2`), and the one value of `method`.
    assert_eq!(labels.lines().count(), 6, "{labels}");

    // With `--json`, the command prints the API's answer.
    assert_eq!(
        sandbox.run(&["status", "hits_total", "--top", "40", "--json"]),
        sandbox.reader_get("/api/v1/labels?metric=hits_total&top=40").text()
    );
    let status: Value = serde_json::from_str(&sandbox.run(&["status", "--json"])).unwrap();
    assert_eq!(status["zone"]["size_bytes"], 8 << 20);

    assert_contains(&sandbox.run_failing(&["status", "misses_total"]), "misses_total");
    // Each scrape computes this metric, so the zone has no series of it whose labels could be counted.
    let error = sandbox.run_failing(&["status", "shmeter_zone_size_bytes"]);
    assert_contains(&error, "worked out by each scrape");
}

#[test]
fn status_reports_a_store_that_is_down_and_a_reload_that_failed() {
    let sandbox = Sandbox::new();
    let conf = TestConf {
        top: "store { url redis://@:1; }",
        metrics: "counter hits_total { flush 1s; }",
        ..DEFAULT_CONF
    };
    let _instance = sandbox.start(conf);
    sandbox.get("/");
    sandbox.configure(TestConf { server: "mistake;", ..conf });
    sandbox.run_failing(&["-s", "reload"]);

    // The store is down because nothing listens on port 1. The reload failed on the unknown `mistake`.
    let expected_lines = ["reload    FAILED", "store     redis, DOWN", "\nerror     "];
    wait_until("both problems are shown", || {
        let summary = sandbox.run(&["status"]);
        expected_lines.iter().all(|line| summary.contains(line))
    });
}

/// Another Pingora proxy can use shmeter as a library, on its own (*embedded*) or under shmeter's master
/// (*supervised*). Its conf is one that `shmeter` could not run: it may use variables that only that
/// program defines, such as `$plan`, and may have no `http` block. The commands need only the reader's
/// address and token from it.
#[test]
fn the_commands_accept_the_conf_of_an_embedded_or_supervised_proxy() {
    let sandbox = Sandbox::new();
    sandbox.write("token", "sesame\n");
    let _instance = sandbox.start(TestConf {
        top: "usage { tenant $host; flow requests; }",
        metrics: "api_token_file token; counter hits_total { flush 1m; }",
        ..DEFAULT_CONF
    });

    let embedded_conf = format!(
        "metrics {{
            listen @:{METRICS_PORT};
            api_token_file token;
            counter hits_total {{ label plan $plan; }}
        }}
        usage {{ tenant $plan; flow requests; }}"
    );
    // The commands must work with no `http` block, with one, and with a block that they could not load
    // because its environment variable is not set.
    for other_block in ["", "http { server { listen 8080; } }", "store { url ${env:SHMETER_NOT_SET}; }"] {
        sandbox.write("test.conf", &format!("{embedded_conf} {other_block}"));
        assert_contains(&sandbox.run(&["status"]), "hits_total");
        assert_contains(&sandbox.run(&["top", "-i", "100ms"]), "No requests yet.");
        assert_contains(&sandbox.run(&["query", "hits_total"]), "no rows");
        assert_contains(&sandbox.run(&["usage"]), "no tenants");
    }

    // A syntax error is still reported.
    sandbox.write("test.conf", &format!("}} {embedded_conf}"));
    assert_contains(&sandbox.run_failing(&["status"]), "closes no block");
}
