//! Pushing metrics by Prometheus remote write and by OTLP.
//!
//! In the text of a conf, `@` stands for the test's own loopback address.

mod lifecycle;
mod otlp;
pub mod receiver;
mod remote_write;
mod retries;
mod settings;

use crate::harness::Sandbox;

const TRACE_ID: &str = "4bf92f3577b34da6a3ce929d0e0e4736";

/// A metric of every kind. The label `Zone` sorts before `__name__`, and `who` after it.
const EVERY_KIND: &str = r#"
    counter t_hits_total { help "Hits."; label who $arg_who; label Zone a; exemplar trace_id $trace_id; }
    counter t_capped_total { label who $arg_who; max_series 1; }
    gauge t_last { value $arg_n; }
    gauge t_open { in_flight; }
    summary t_spread { label who $arg_who; value $arg_n; }
    histogram t_sizes { label who $arg_who; value $arg_n; buckets 1 10; exemplar request $arg_who; }
    histogram t_fine { label who $arg_who; value $arg_n; buckets -1 1; native factor=2; exemplar trace_id $trace_id; }
    event t_event { field who $arg_who; }"#;

/// Sends five requests from `ann` and one from `bob`, and waits until the metrics show `total` requests in all.
fn send_requests(sandbox: &Sandbox, total: u32) {
    let traceparent = format!("00-{TRACE_ID}-00f067aa0ba902b7-01");
    let mut client = sandbox.client();
    for query in ["ann&n=-3", "ann&n=0", "ann&n=1.5", "ann&n=12", "ann&n=16", "bob&n=0.25"] {
        client.get_with_headers(&format!("/?who={query}"), &[("traceparent", traceparent.as_bytes())]);
    }
    sandbox.wait_for_sum("t_fine_count", total);
    sandbox.wait_for_in_flight(0);
}

/// Waits until the target on `port` is shown as up (1) or as down (0).
#[track_caller]
fn wait_for_push_up(sandbox: &Sandbox, port: u16, expected: f64) {
    let series = format!("shmeter_push_up{{target=\"{}\"}}", sandbox.address(port));
    shmeter_test_kit::wait_until(&format!("{series} is {expected}"), || {
        sandbox.scrape().samples.get(&series) == Some(&expected)
    });
}
