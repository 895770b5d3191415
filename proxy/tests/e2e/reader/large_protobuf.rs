//! A protobuf scrape of a metric that is larger than the 16 MiB which the reader holds at a time.

use shmeter::{Metrics, Spec};
use shmeter_test_kit::wait_until;

use crate::harness::{DEFAULT_CONF, METRICS_PORT, Prometheus, Sandbox, TestConf};

#[test]
fn prometheus_gets_every_series_of_a_metric_that_is_streamed_as_protobuf() {
    // With eight labels of 256 bytes, these take about 19 MB.
    const SERIES_COUNT: u32 = 9000;
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(TestConf { zone: "64m", ..DEFAULT_CONF });
    // The flag makes Prometheus ask for protobuf.
    let job =
        format!("{{job_name: a, scrape_interval: 5s, static_configs: [{{targets: ['@:{METRICS_PORT}']}}]}}");
    let settings = format!("scrape_configs: [{job}]");
    let prometheus = Prometheus::with_settings(&sandbox, &settings, &["--enable-feature=native-histograms"]);

    let zone = Metrics::open(sandbox.path("test.zone"), 64 << 20).unwrap();
    let counter = zone.counter(Spec::new("wide_total").labels("abcdefgh".chars().map(String::from))).unwrap();
    for number in 0..SERIES_COUNT {
        counter.inc(vec![format!("{number:0256}"); 8]);
    }
    wait_until("Prometheus has every series", || {
        prometheus.value("sum(wide_total{overflow=''})") == Some(f64::from(SERIES_COUNT))
    });
    // This gauge comes after the large metric, and so shows that the scrape was read to its end.
    assert_eq!(prometheus.value("shmeter_series{metric='wide_total'}"), Some(f64::from(SERIES_COUNT)));
}
