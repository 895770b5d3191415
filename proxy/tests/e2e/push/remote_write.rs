//! Remote write to a real Prometheus and a real VictoriaMetrics.

use std::collections::BTreeMap;
use std::process::Stdio;
use std::time::{Instant, SystemTime};

use serde_json::Value;
use shmeter_test_kit::{Client, KillOnDrop, WAIT_TIMEOUT, required_program, wait_until};

use super::{EVERY_KIND, TRACE_ID, send_requests, wait_for_push_up};
use crate::harness::{DEFAULT_CONF, Prometheus, Sandbox, TestConf, assert_contains};

const PROMETHEUS_PORT: u16 = 19090;
const VICTORIA_PORT: u16 = 18428;

const TARGETS: &str = "
    push remote_write http://@:19090/api/v1/write every=200ms label.job=edge;
    push remote_write http://@:18428/api/v1/write every=200ms label.job=edge;";

/// The prefixes of the metrics that are compared. They include gauges that each scrape computes.
const COMPARED: [&str; 3] = ["t_", "shmeter_http_request", "shmeter_zone_size"];

const RECEIVER_FLAG: &str = "--web.enable-remote-write-receiver";

fn start_prometheus(sandbox: &Sandbox) -> Prometheus<'_> {
    let features = "--enable-feature=native-histograms,exemplar-storage";
    Prometheus::with_settings(sandbox, "", &[RECEIVER_FLAG, features])
}

fn start_victoria_metrics(sandbox: &Sandbox) -> KillOnDrop {
    KillOnDrop::spawn(
        required_program("victoria-metrics", "victoria-metrics")
            .arg(format!("-httpListenAddr={}", sandbox.address(VICTORIA_PORT)))
            .args(["-storageDataPath=victoria", "-memory.allowedBytes=64MB"])
            // By default, a query leaves out the last 30 seconds.
            .args(["-search.latencyOffset=1ms", "-search.disableCache"])
            .current_dir(sandbox.folder())
            .stderr(Stdio::null()),
    )
}

/// Spells a series so that the order of its labels does not matter. No label value in these tests has a comma.
fn canonical(series: &str) -> String {
    let (name, labels) = series.trim_end_matches('}').split_once('{').unwrap_or((series, ""));
    // To Prometheus an empty label is the same as none.
    let mut labels: Vec<&str> = labels.split(',').filter(|label| !label.ends_with("=\"\"")).collect();
    labels.sort_unstable();
    format!("{name} {}", labels.join(","))
}

/// Returns the current float samples of the compared metrics in the database on `port`.
fn stored_samples(sandbox: &Sandbox, port: u16) -> BTreeMap<String, f64> {
    let mut client = Client::new(sandbox.address(port));
    if port == VICTORIA_PORT {
        // This makes new samples visible to queries.
        client.get("/internal/force_flush");
    }
    // VictoriaMetrics remembers for some seconds which series a selector matches, so each selector is new.
    let unique = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_nanos();
    let names = COMPARED.join("%7C");
    let selector = format!("%7B__name__=~'({names}).*',job='edge',instance!='',job!='{unique}'%7D");
    let mut reply = client.get(&format!("/api/v1/query?step=5m&query={selector}")).json();

    let mut samples = BTreeMap::new();
    for series in reply["data"]["result"].as_array_mut().unwrap() {
        // A native histogram has no `value`.
        let Some(value) = series["value"][1].as_str().map(|value| value.parse().unwrap()) else { continue };
        let labels = series["metric"].as_object_mut().unwrap();
        let name = labels.remove("__name__").unwrap();
        labels.retain(|name, _| name != "job" && name != "instance");
        let labels: Vec<String> = labels.iter().map(|(name, value)| format!("{name}={value}")).collect();
        samples.insert(canonical(&format!("{}{{{}}}", name.as_str().unwrap(), labels.join(","))), value);
    }
    samples
}

/// Waits until both databases have exactly the series of a scrape, with the same values. Returns their number.
#[track_caller]
fn wait_for_same_values_as_scrape(sandbox: &Sandbox) -> usize {
    let started = Instant::now();
    loop {
        let scrape = sandbox.scrape();
        let compared = COMPARED.iter().flat_map(|prefix| scrape.with_prefix(prefix));
        let scraped: BTreeMap<String, f64> =
            compared.map(|(series, value)| (canonical(series), value)).collect();
        let prometheus = stored_samples(sandbox, PROMETHEUS_PORT);
        let victoria = stored_samples(sandbox, VICTORIA_PORT);
        // VictoriaMetrics stores decimal fractions, and rounds them to about 12 digits.
        let is_close = |(stored, scraped): (&f64, &f64)| (stored - scraped).abs() <= scraped.abs() * 1e-10;
        let victoria_agrees =
            victoria.keys().eq(scraped.keys()) && victoria.values().zip(scraped.values()).all(is_close);
        if prometheus == scraped && victoria_agrees {
            return scraped.len();
        }
        assert!(started.elapsed() < WAIT_TIMEOUT, "{scraped:#?}\n{prometheus:#?}\n{victoria:#?}");
        std::thread::sleep(std::time::Duration::from_millis(100));
    }
}

fn wait_for_both(sandbox: &Sandbox, push_up: f64) {
    wait_for_push_up(sandbox, PROMETHEUS_PORT, push_up);
    wait_for_push_up(sandbox, VICTORIA_PORT, push_up);
}

fn exemplar_labels(prometheus: &Prometheus, series: &str) -> Value {
    prometheus.api("query_exemplars", series)[0]["exemplars"][0]["labels"].take()
}

#[test]
fn prometheus_and_victoria_metrics_get_the_values_of_a_scrape_also_after_an_outage() {
    let sandbox = Sandbox::new();
    let prometheus = start_prometheus(&sandbox);
    let victoria = start_victoria_metrics(&sandbox);
    let metrics = format!("{TARGETS} {EVERY_KIND} reclaim_interval 100ms; admin on;");
    let _instance = sandbox.start(TestConf { metrics: &metrics, ..DEFAULT_CONF });
    send_requests(&sandbox, 6);
    wait_for_both(&sandbox, 1.0);
    let series_count = wait_for_same_values_as_scrape(&sandbox);
    assert!(series_count > 45, "{series_count}");

    // The values of `ann` are -3, 0, 1.5, 12 and 16, and the native bounds are the powers of two.
    wait_until("the native histogram is stored", || {
        prometheus.value("histogram_count(t_fine{who='ann'})") == Some(5.0)
    });
    assert_eq!(prometheus.value("histogram_sum(t_fine{who='ann'})"), Some(26.5));
    for (range, fraction) in [("-4, -2", 0.2), ("1, 2", 0.2), ("8, 16", 0.4)] {
        assert_eq!(
            prometheus.value(&format!("histogram_fraction({range}, t_fine{{who='ann'}})")),
            Some(fraction)
        );
    }
    assert_eq!(exemplar_labels(&prometheus, "t_hits_total")["trace_id"], TRACE_ID);
    assert_eq!(exemplar_labels(&prometheus, "t_sizes_bucket{le='+Inf'}")["request"], "ann");
    wait_until("the native histogram has an exemplar", || {
        exemplar_labels(&prometheus, "t_fine")["trace_id"] == TRACE_ID
    });

    drop((prometheus, victoria));
    wait_for_both(&sandbox, 0.0);
    sandbox.wait_for_log("cannot push to");
    send_requests(&sandbox, 12);
    let prometheus = start_prometheus(&sandbox);
    let _victoria = start_victoria_metrics(&sandbox);
    wait_for_both(&sandbox, 1.0);
    assert_eq!(wait_for_same_values_as_scrape(&sandbox), series_count);
    // The samples of the outage have been kept for the target, and those say that the target was down.
    let was_down = "min_over_time(shmeter_push_up{target=~'.*:19090'}[5m])";
    assert_eq!(prometheus.value(was_down), Some(0.0));

    // Without marks, both databases would show a deleted series for five minutes more.
    for metric in ["t_hits_total", "t_spread", "t_sizes", "t_fine"] {
        let deleted =
            sandbox.reader_request("DELETE", &format!("/api/v1/series?metric={metric}&label.who=bob"));
        assert_eq!(deleted.status, 200, "{}", deleted.text());
    }
    assert!(wait_for_same_values_as_scrape(&sandbox) < series_count);
    wait_until("the native histogram has ended", || {
        prometheus.value("count(histogram_count(t_fine))") == Some(1.0)
    });
    let scrape = sandbox.scrape();
    let mut outcomes = scrape.with_prefix("shmeter_push_samples_total");
    outcomes.retain(|&(series, count)| count > 0.0 && !series.contains("sent"));
    assert_eq!(outcomes, []);
}

#[test]
fn a_prometheus_without_native_histograms_gets_all_else_and_the_log_says_what_to_do() {
    let sandbox = Sandbox::new();
    let prometheus = Prometheus::with_settings(&sandbox, "", &[RECEIVER_FLAG]);
    wait_until("Prometheus is up", || prometheus.value("vector(1)").is_some());
    let target = "push remote_write http://@:19090/api/v1/write every=200ms";
    let _instance = sandbox.start(TestConf { metrics: &format!("{target}; {EVERY_KIND}"), ..DEFAULT_CONF });
    send_requests(&sandbox, 6);
    wait_for_push_up(&sandbox, PROMETHEUS_PORT, 0.0);
    wait_until("the classic buckets arrive", || prometheus.value("sum(t_fine_count)") == Some(6.0));
    assert_contains(&sandbox.log(), "turn native_histograms off");

    sandbox.reload(TestConf {
        metrics: &format!("{target} native_histograms=off; {EVERY_KIND}"),
        ..DEFAULT_CONF
    });
    wait_for_push_up(&sandbox, PROMETHEUS_PORT, 1.0);
}
