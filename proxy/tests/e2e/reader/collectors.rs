//! Scrapes that include a registry of the `prometheus` crate, whose collectors are a user's own code. The
//! reader runs in the test's own process, as it does in a user's Pingora server.

use std::net::TcpStream;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use pingora::services::Service;
use prometheus::core::{Collector, Desc};
use prometheus::proto::MetricFamily;
use prometheus::{Gauge, Histogram, HistogramOpts, IntCounter, Registry};
use shmeter_proxy::{Conf, Embedded};
use shmeter_test_kit::wait_until;
use tokio::runtime::Runtime;

use super::awkward_metrics::parse_strictly;
use crate::harness::{DEFAULT_CONF, METRICS_PORT, Sandbox, TestConf, assert_contains};

/// Serves the metrics of `declarations` and of `registry`, until the returned runtime is dropped.
fn serve(sandbox: &Sandbox, declarations: &str, registry: Registry) -> Runtime {
    sandbox.configure(TestConf { metrics: declarations, ..DEFAULT_CONF });
    let embedded = Embedded::open(Conf::load(sandbox.path("test.conf")).unwrap()).unwrap();
    let mut reader = embedded.reader_with(embedded.metrics().scraper().include(registry));
    let runtime = Runtime::new().unwrap();
    runtime.spawn(async move {
        // Pingora wants a channel that announces a shutdown. Nothing is ever sent on this one.
        let (_shutdown_sender, shutdown) = tokio::sync::watch::channel(false);
        let inherited_sockets = None;
        let listeners_per_socket = 1;
        Service::start_service(&mut reader, inherited_sockets, shutdown, listeners_per_socket).await;
    });
    wait_until("the reader listens", || TcpStream::connect(sandbox.address(METRICS_PORT)).is_ok());
    runtime
}

/// A counter that panics the first time that it is collected.
struct PanicsOnce {
    counter: IntCounter,
    has_panicked: AtomicBool,
}

impl Collector for PanicsOnce {
    fn desc(&self) -> Vec<&Desc> {
        self.counter.desc()
    }

    fn collect(&self) -> Vec<MetricFamily> {
        assert!(self.has_panicked.swap(true, Relaxed), "a bug in a collector");
        self.counter.collect()
    }
}

#[test]
fn a_collector_that_panics_fails_one_scrape_and_is_a_fault() {
    let sandbox = Sandbox::new();
    let registry = Registry::new();
    let counter = IntCounter::new("own_total", "Help.").unwrap();
    registry.register(Box::new(PanicsOnce { counter, has_panicked: AtomicBool::new(false) })).unwrap();
    let _runtime = serve(&sandbox, "", registry);

    assert_eq!(sandbox.reader_get("/metrics").status, 503);
    assert_eq!(sandbox.scrape().get("own_total"), 0.0);
    sandbox.wait_for_sum("shmeter_worker_faults_total{role=\"reader\",fault=\"panic\"}", 1);
    assert_eq!(sandbox.api("status")["faults"][0]["kind"], "worker_panicked");
    assert_eq!(sandbox.reader_get("/-/healthy").status, 200);
}

#[test]
fn a_registrys_metrics_and_the_zones_together_are_valid_open_metrics() {
    let sandbox = Sandbox::new();
    let registry = Registry::new();
    let register_histogram = |name: &str, value: f64| {
        let histogram = Histogram::with_opts(HistogramOpts::new(name, "Help.").buckets(vec![1.0])).unwrap();
        histogram.observe(value);
        registry.register(Box::new(histogram)).unwrap();
    };
    register_histogram("below_zero", -2.0);
    register_histogram("taken", 1.0);
    for name in ["job_created", "task"] {
        registry.register(Box::new(Gauge::new(name, "Help.").unwrap())).unwrap();
    }
    let declarations = "counter job_total { } counter task_total { } counter taken_count { }";
    let _runtime = serve(&sandbox, declarations, registry);

    let accept = [("Accept", b"application/openmetrics-text".as_slice())];
    let text = sandbox.reader_client().get_with_headers("/metrics", &accept).text();
    parse_strictly(&sandbox, text.as_bytes());
    for sample in ["below_zero_sum -2", "job_created 0", "job_total 0", "task 0", "taken_count 0"] {
        assert_contains(&text, &format!("\n{sample}\n"));
    }
    assert!(!text.contains("taken_bucket"), "{text}");
}
