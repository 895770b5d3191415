//! Shipping rows to an HTTP sink, and keeping the credentials of sinks and stores out of errors.
//!
//! In the text of a conf, `(at)` stands for a real `@`, because the harness replaces `@` itself with the
//! test's own loopback address.

use shmeter_test_kit::wait_until;

use crate::harness::{DEFAULT_CONF, MockSink, Sandbox, TestConf, assert_contains};

#[test]
fn the_http_sink_gets_the_configured_headers_and_a_change_that_the_store_refuses_is_logged() {
    let sandbox = Sandbox::new();
    let sink = MockSink::start();
    // This puts a user and a password in the URL. The conf will have `user:pass@`.
    let url = sink.url.replace("://", "://user:pass(at)");
    // The short times make a window end, and be shipped, within a fraction of a second.
    let _instance = sandbox.start(TestConf {
        top: &format!(
            "store {{ interval 10ms; grace 0; sink http {url}?a=b every=10ms \"header=X-Key: a b\"; }}"
        ),
        metrics: "counter c { value $arg_v; label l $arg_l; flush 100ms; }",
        ..DEFAULT_CONF
    });

    // The first two values go to one series. Each is a valid number, but their sum is too large for an
    // `f64` and becomes infinity. A store accepts only finite numbers, so it refuses that series' change.
    // The other series must still ship.
    for target in ["/?v=1e308", "/?v=1e308", "/?v=1&l=fine"] {
        sandbox.get(target);
    }
    wait_until("the other series is shipped", || {
        sink.rows().of_metric("c").iter().any(|row| row["labels"]["l"] == "fine")
    });
    sandbox.wait_for_sum("shmeter_metric_errors_total{metric=\"c\",reason=\"store_refused\"}", 1);
    sandbox.wait_for_log("metric c: the store refuses a change");

    let head = sink.last_request_head();
    assert_contains(&head, "POST /rows?a=b ");
    assert_contains(&head, "x-key: a b");
    assert_contains(&head, "content-type: application/x-ndjson");
    // This is `user:pass` in Base64.
    assert_contains(&head, "Basic dXNlcjpwYXNz");
}

#[test]
fn the_check_warns_of_a_file_sink_whose_folder_is_missing() {
    let sandbox = Sandbox::new();
    sandbox.configure(TestConf { top: "store { sink file missing/rows.jsonl; }", ..DEFAULT_CONF });
    let output = sandbox.command(&["-t"]).output().unwrap();
    assert!(output.status.success());
    assert_contains(&String::from_utf8_lossy(&output.stderr), "missing does not exist");
}

/// An error in a conf quotes the offending line, and must mask the secret `hunter2` in it.
#[test]
fn an_error_in_the_store_block_shows_no_secret() {
    let sandbox = Sandbox::new();
    for (directives, cause) in [
        ("url redis://user:hunter2(at)host:port;", "the Redis URL is invalid"),
        ("url redis+sentinel://a/b?sentinel_password=hunter2&what=1;", "the Redis URL is invalid"),
        ("url redis://:hunter2(at)host; grace soon;", "not a time"),
        ("url \"redis://:it's-hunter2(at)host\"; grace soon;", "not a time"),
        ("sink http ftp://host/?key=hunter2;", "its URL must be like"),
        ("sink http http://host \"header=Key hunter2\";", "NAME: VALUE"),
        // This directive has two mistakes, and the error may name either, so the expected text is empty.
        ("sink http http://host header=\"Key: hunter2\" every=0;", ""),
    ] {
        // The `\n` puts the `store` block on a line of its own, so that the error quotes only text from that
        // block.
        sandbox.configure(TestConf { top: &format!("\nstore {{ {directives} }}"), ..DEFAULT_CONF });
        let error = sandbox.run_failing(&["-t"]);
        assert_contains(&error, cause);
        assert!(!error.contains("hunter2"), "{error}");
    }
}
