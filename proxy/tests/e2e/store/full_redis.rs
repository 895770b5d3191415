//! A Redis that fills up while the sink fails, as the operator sees it.

use shmeter_test_kit::{Redis, wait_until};

use crate::harness::{DEFAULT_CONF, MockSink, Sandbox, SinkReply, TestConf, assert_contains};

#[test]
fn a_failing_sink_and_the_full_redis_behind_it_show_until_every_row_has_shipped() {
    let sandbox = Sandbox::new();
    let redis = Redis::start("maxmemory 3mb");
    let sink = MockSink::start();
    sink.set_reply(SinkReply::Fail);
    let _instance = sandbox.start(TestConf {
        top: &format!(
            "store {{ url {}; interval 20ms; grace 0; sink http {} every=200ms; }}",
            redis.url(),
            sink.url
        ),
        // Many long labels fill Redis with few requests.
        metrics: "counter c { label a $arg_a; label b $arg_a; label c $arg_a; label d $arg_a; flush 200ms; }",
        zone: "32m",
        ..DEFAULT_CONF
    });
    let store_status = || sandbox.api("status")["store"].take();

    let load = sandbox.start_load(2, |number| format!("/?a={number:0200}"));
    wait_until("Redis is full", || store_status()["error"].to_string().contains("maxmemory"));
    let totals = load.finish();
    assert_eq!(totals.failed, 0);
    wait_until("the sink's failure shows", || {
        store_status()["warnings"].to_string().contains("cannot ship the rows of c")
    });
    sandbox.wait_for_log("cannot flush the metric c");
    assert_contains(&sandbox.log(), "it answers 500");

    sink.set_reply(SinkReply::Accept);
    sandbox.wait_for_sum("shmeter_shipped_rows_total", totals.succeeded);
    assert_eq!(sink.rows().sum("c", "value"), f64::from(totals.succeeded));
    wait_until("the faults have cleared", || {
        let status = store_status();
        status["up"] == true && status["warnings"].as_array().unwrap().is_empty()
    });
}
