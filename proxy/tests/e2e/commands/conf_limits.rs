//! Confs that reach or exceed the limits on size, nesting and the number of metrics.

use std::process::Command;

use shmeter_test_kit::stderr_of_failure;

use crate::harness::{DEFAULT_CONF, Sandbox, TestConf, assert_contains};

const MIB: usize = 1 << 20;

/// Joins the texts that `make_text` returns for the numbers from 0 up to, but not including, `count`.
fn numbered(count: usize, make_text: impl Fn(usize) -> String) -> String {
    (0..count).map(make_text).collect()
}

/// Returns a whole conf whose `metrics` block holds `directives`.
fn conf_with_metrics(directives: &str) -> String {
    format!("metrics {{ {directives} }} http {{ }}")
}

/// Runs `shmeter -t` with at most about 256 MB of memory and 20 seconds of processor time. Returns
/// its error, which must be an ordinary refusal and not a death at one of those limits.
fn check_with_capped_resources(sandbox: &Sandbox) -> String {
    let mut shell = Command::new("sh");
    // The final `sh` becomes the script's `$0`, so that `$@` is the whole command that follows.
    shell.args(["-c", "ulimit -d 262144 && ulimit -t 20 && exec \"$@\"", "sh"]);
    shell.args([env!("CARGO_BIN_EXE_shmeter"), "-t", "-c"]).arg(sandbox.path("test.conf"));
    stderr_of_failure(&mut shell)
}

#[test]
fn a_conf_past_a_limit_is_refused_by_name_in_bounded_memory_and_time() {
    let sandbox = Sandbox::new();
    sandbox.write("megabyte.conf", &"#".repeat(MIB));
    // Each of these files includes the next ten times, so `0.conf` expands to 10^15 includes.
    for level in 0..15 {
        sandbox.write(&format!("{level}.conf"), &format!("include {}.conf;", level + 1).repeat(10));
    }
    sandbox.write("15.conf", "");

    let many_counters = numbered(100_000, |index| format!("counter c{index} {{ }}"));
    let many_labels = numbered(100_000, |index| format!("label l{index} 1;"));
    let many_buckets = numbered(500_000, |index| format!(" {index}"));
    // Each map uses the one before it nine times, so evaluating the last would take 9^15 steps.
    let chained_maps = numbered(15, |index| {
        let value = format!("$m{index}").repeat(9);
        format!("map $uri $m{} {{ default {value}; }}", index + 1)
    });

    let confs_and_limits = [
        // The size of the conf with all that it includes.
        ("#".repeat(8 * MIB + 1), "limit of 8 MiB"),
        ("include /dev/zero;".into(), "limit of 8 MiB"),
        ("include megabyte.conf;".repeat(9), "limit of 8 MiB"),
        ("include 0.conf;".into(), "limit of 8 MiB"),
        // The nesting of blocks and of includes.
        ("a{".repeat(MIB), "limit of 16"),
        ("include test.conf;".into(), "limit of 16"),
        // Metrics.
        (conf_with_metrics(&many_counters), "limit of 4096 metrics"),
        (conf_with_metrics(&format!("counter c {{ {many_labels} }}")), "limit of 32 labels"),
        (
            conf_with_metrics(&format!("histogram h {{ value 1; buckets {many_buckets}; }}")),
            "limit of 128 buckets",
        ),
        // The number of writer threads in all processes together.
        ("worker_processes 1025; http { }".into(), "limit of 1024"),
        ("worker_processes 33; worker_threads 32; http { }".into(), "limit of 1024"),
        // The size of the zone.
        ("shm_zone size=1023k; http { }".into(), "1m to 64g"),
        ("shm_zone size=65g; http { }".into(), "1m to 64g"),
        // The number of variable reads that evaluating one variable may take.
        (format!("http {{ map $uri $m0 {{ }} {chained_maps} }}"), "limit of 10000"),
    ];
    for (conf, limit) in confs_and_limits {
        sandbox.write("test.conf", &conf);
        let error = check_with_capped_resources(&sandbox);
        assert_contains(&error, limit);
        // The error quotes the offending line, and must cut a huge one short.
        assert!(error.len() < 1000);
    }
}

#[test]
fn a_conf_with_the_most_metrics_labels_and_buckets_runs() {
    let labels = numbered(32, |index| format!("label l{index} $uri;"));
    let buckets = numbered(128, |index| format!(" {index}"));
    // With the histogram, these make 4096 metrics.
    let counters = numbered(4095, |index| format!("counter c{}_total {{ label uri $uri; }}", index + 1));
    let metrics = format!("histogram h {{ value 1; {labels} buckets {buckets}; }} {counters}");
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(TestConf { zone: "32m", metrics: &metrics, ..DEFAULT_CONF });

    // The path is longer than the limit of 256 bytes on a label value, so every series is as large as it
    // can be.
    sandbox.get(&format!("/{}", "x".repeat(300)));
    // The prefix `c` matches all 4095 counters, and each has counted the one request.
    let scrape = sandbox.wait_for_sum("c", 4095);
    // The `+Inf` bucket is added to the declared 128.
    assert_eq!(scrape.with_prefix("h_bucket").len(), 129);
}

#[test]
fn a_conf_of_millions_of_tiny_parts_is_refused_when_memory_is_short() {
    let sandbox = Sandbox::new();
    let almost_8_mib = |text: &str| text.repeat((8 * MIB - 100) / text.len());
    let confs = [
        almost_8_mib("a;"),
        format!("http {{ server {{ server_name {}; }} }}", almost_8_mib("a ")),
        format!("http {{ {} }}", almost_8_mib("server{}")),
    ];
    for conf in confs {
        sandbox.write("test.conf", &conf);
        assert_contains(
            &check_with_capped_resources(&sandbox),
            "too large for the limit on this process's memory",
        );
    }
}
