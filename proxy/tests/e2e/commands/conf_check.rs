//! Tests that `shmeter -t` refuses what a start would refuse, and leaves a running instance alone.

use crate::harness::{DEFAULT_CONF, Sandbox, TestConf, assert_contains};

/// Asserts that both `shmeter -t` and a start fail with `expected` in their errors.
#[track_caller]
fn assert_check_and_start_fail(sandbox: &Sandbox, expected: &str) {
    assert_contains(&sandbox.run_failing(&["-t"]), expected);
    assert_contains(&sandbox.run_failing(&[]), expected);
}

#[test]
fn an_address_that_the_host_lacks_is_refused_along_with_the_other_mistakes() {
    let sandbox = Sandbox::new();
    // 203.0.113.0/24 is reserved for documentation, so no host has these addresses.
    let conf = TestConf {
        metrics: "listen 203.0.113.252:9145;",
        server: "listen 203.0.113.251:8080;",
        ..DEFAULT_CONF
    };
    sandbox.configure(conf);
    assert_check_and_start_fail(&sandbox, "cannot listen on 203.0.113.251:8080");

    sandbox.configure(TestConf { top: "wroker_threads 2;", ..conf });
    let report = sandbox.run_failing(&["-t"]);
    assert_contains(&report, "test.conf:1: unknown directive \"wroker_threads\"");
    assert_contains(&report, "test.conf:2: cannot listen on 203.0.113.252:9145");
    assert_contains(&report, "test.conf:5: cannot listen on 203.0.113.251:8080");
    assert_contains(&report, "the conf has 3 errors");
}

#[test]
fn a_file_at_the_zones_path_that_is_no_zone_is_refused_and_left_alone() {
    let sandbox = Sandbox::new();
    sandbox.configure(DEFAULT_CONF);
    sandbox.write("test.zone", "somebody's notes");
    assert_check_and_start_fail(&sandbox, "test.zone as a zone");
    assert_eq!(sandbox.read("test.zone"), "somebody's notes");
}

#[test]
fn metrics_that_do_not_fit_in_the_zone_are_refused() {
    let sandbox = Sandbox::new();
    let histograms: String =
        (0..1000).map(|index| format!("histogram h{index} {{ label a $uri; value 1; }}")).collect();
    sandbox.configure(TestConf { zone: "1m", metrics: &histograms, ..DEFAULT_CONF });
    assert_check_and_start_fail(&sandbox, "no room");
}

#[test]
fn checking_a_changed_conf_does_not_disturb_the_running_instance() {
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(TestConf { metrics: "counter hits_total { }", ..DEFAULT_CONF });
    sandbox.get("/");
    sandbox.wait_for_sum("hits_total", 1);

    // Declaring this metric in the instance's zone would replace the running one.
    sandbox.configure(TestConf { metrics: "counter hits_total { label uri $uri; }", ..DEFAULT_CONF });
    assert_contains(&sandbox.run(&["-t"]), "the conf is ok");
    sandbox.get("/");
    sandbox.wait_for_sum("hits_total", 2);
}
