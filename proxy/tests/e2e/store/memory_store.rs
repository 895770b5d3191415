//! The store that lives in a reader's memory when the conf names no Redis. Its contents must survive
//! the replacement of that reader, and be shipped to the sink before the instance exits.
//!
//! `TENANT_COUNTER` declares the flushed counter `c`, to which `send_requests` adds under three tenants.

use shmeter_test_kit::{Signal, is_alive, send_signal, wait_until};

use super::tenant_counter::{TENANT_COUNTER, TENANT_COUNTER_SERIES, send_requests, stored_total};
use crate::harness::{DEFAULT_CONF, Sandbox, ShippedRows, TestConf, assert_contains};

#[test]
fn the_memory_store_survives_reloads_and_ships_everything_at_shutdown() {
    for signal_name in ["quit", "stop"] {
        let sandbox = Sandbox::new();
        let mut instance = sandbox.start(TestConf {
            // `flush` sends `s` to the store, here in windows of 366 days, the longest allowed. The shutdown
            // therefore has to ship a window that is still open.
            metrics: &format!(
                "{TENANT_COUNTER} event e {{ field uri $uri; }} summary s {{ value 2; flush 366d; }}"
            ),
            // No timer fires during the test, so flushes and shipments happen only at a reload or the
            // shutdown. The sink is a file named `rows`.
            top: "store { interval 1h; sink file rows every=1h; }",
            ..DEFAULT_CONF
        });
        // The log warns that a store in memory is lost if the reader crashes.
        assert_contains(&sandbox.log(), "not durable");

        for total in [10, 20, 30] {
            send_requests(&sandbox, 10);
            sandbox.wait_for_sum(TENANT_COUNTER_SERIES, total);
            // A reload replaces the reader, and the new reader's store must have all the counts so far.
            sandbox.run(&["-s", "reload"]);
            assert_eq!(stored_total(&sandbox), Some(f64::from(total)));
        }

        // These five are still unflushed when the shutdown begins.
        send_requests(&sandbox, 5);
        assert_contains(&sandbox.wait_for_sum("s_count", 35).text, "# TYPE s summary\ns_sum 70\n");
        sandbox.run(&["-s", signal_name]);
        assert!(instance.wait_for_exit().success());

        let rows = ShippedRows::from_file(&sandbox.path("rows"));
        assert_eq!(rows.sum("c", "value"), 35.0);
        assert_eq!(rows.count("c"), 3.0, "there is one row for each tenant");
        assert_eq!(rows.count("e"), 35.0);
        assert_eq!(rows.sum("s", "sum"), 70.0);
    }
}

#[test]
fn the_memory_store_is_shipped_even_if_its_reader_is_terminated_before_the_master() {
    let sandbox = Sandbox::new();
    let mut instance =
        sandbox.start(TestConf { metrics: TENANT_COUNTER, top: "store { sink file rows; }", ..DEFAULT_CONF });
    send_requests(&sandbox, 10);
    sandbox.wait_for_sum(TENANT_COUNTER_SERIES, 10);

    let reader = sandbox.worker_pids("reader")[0];
    send_signal(reader, Signal::TERM);
    wait_until("the reader has exited", || !is_alive(reader));
    instance.signal(Signal::TERM);
    assert!(instance.wait_for_exit().success());
    assert_eq!(ShippedRows::from_file(&sandbox.path("rows")).sum("c", "value"), 10.0);
}
