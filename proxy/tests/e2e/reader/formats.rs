//! The three formats of a scrape (text, OpenMetrics and protobuf), as a real Prometheus reads them.
//!
//! In the text of a conf, `@` stands for the test's own loopback address. The reader listens on port
//! 19145 of that address.

use std::collections::BTreeMap;

use shmeter_test_kit::{stdout_of, wait_until};

use crate::harness::{DEFAULT_CONF, METRICS_PORT, Prometheus, Sandbox, TestConf};

const TRACE_ID: &str = "4bf92f3577b34da6a3ce929d0e0e4736";

/// The ports of the two servers in `FORMAT_SERVERS`.
const TEXT_PORT: u16 = 18090;
const OPENMETRICS_PORT: u16 = 18091;

/// With native histograms on, Prometheus always asks for protobuf first. To make it read the other
/// formats, two of its jobs scrape through these servers, which replace its `Accept` header. The third
/// job scrapes the reader directly. `record off` keeps the scrapes through these servers out of the metrics,
/// so all three jobs see the same values. The test turns recording on again for the main server.
const FORMAT_SERVERS: &str = "
    record off;
    server {
        listen @:18090;
        location / { proxy_pass http://@:19145; proxy_set_header Accept text/plain; }
    }
    server {
        listen @:18091;
        location / { proxy_pass http://@:19145; proxy_set_header Accept application/openmetrics-text; }
    }";

/// The metrics under test. The samples of those whose names start with `t_` are compared between the
/// formats. `fine` has native buckets, and is checked in protobuf only.
const METRICS: &str = r#"
    counter t_hits_total { label who $http_who; exemplar trace_id $trace_id; }
    counter t_plain { value $arg_n; }
    gauge t_last { help "A \"quoted\" \\ line."; value $arg_n; }
    summary t_spread { value $arg_n; }
    histogram t_sizes { value $arg_n; buckets 1 10 100; exemplar trace_id $trace_id; }
    histogram fine { value $arg_n; native factor=1.1; }"#;

/// Sends 1000 requests, whose values go from 0 to 499.5 in steps of 0.5. A third have no extra
/// header, a third have a label value that needs escaping, and a third have a trace id as well.
fn send_requests(sandbox: &Sandbox) {
    let traceparent = format!("00-{TRACE_ID}-00f067aa0ba902b7-01");
    let headers = [("Who", "é \"x\" \\".as_bytes()), ("traceparent", traceparent.as_bytes())];
    let mut client = sandbox.client();
    for number in 0..1000 {
        let value = number as f64 / 2.0;
        client.get_with_headers(&format!("/?n={value}"), &headers[..number % 3]);
    }
}

/// Returns the value of each series that Prometheus has from `job`, in a form that can be compared
/// between jobs.
fn samples_of_job(prometheus: &Prometheus, job: &str) -> BTreeMap<String, String> {
    let query = format!("{{job='{job}',__name__=~'t_.*|shmeter_http_request.*'}}");
    let mut data = prometheus.api("query", &query);
    let mut samples = BTreeMap::new();
    for series in data["result"].as_array_mut().expect("Prometheus answers the query") {
        let labels = series["metric"].as_object_mut().unwrap();
        labels.remove("job");
        labels.remove("instance");
        // A bucket's bound may be `1` in one format and `1.0` in another.
        if let Some(bound) = labels.get_mut("le") {
            let number: f64 = bound.as_str().unwrap().parse().unwrap();
            *bound = number.to_string().into();
        }
        samples.insert(series["metric"].to_string(), series["value"][1].to_string());
    }
    samples
}

#[test]
fn prometheus_gets_the_same_samples_from_each_format_with_exemplars_and_native_buckets() {
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(TestConf {
        metrics: METRICS,
        http: FORMAT_SERVERS,
        server: "record on;",
        ..DEFAULT_CONF
    });
    send_requests(&sandbox);
    sandbox.wait_for_sum("t_hits_total", 1000);
    for (port, media_type) in [(TEXT_PORT, "text/plain"), (OPENMETRICS_PORT, "application/openmetrics-text")]
    {
        // The host's name does not matter, since this curl always connects to the sandbox.
        let url = format!("http://a:{port}/metrics");
        let content_type = stdout_of(&mut sandbox.curl(&["-o", "reply", "-w", "%{content_type}", &url]));
        assert!(content_type.starts_with(media_type), "{content_type}");
    }

    let jobs = [("text", TEXT_PORT), ("open", OPENMETRICS_PORT), ("proto", METRICS_PORT)];
    let prometheus =
        Prometheus::start(&sandbox, &jobs, &["--enable-feature=native-histograms,exemplar-storage"]);
    wait_until("all three jobs have scraped", || prometheus.value("sum(up)") == Some(3.0));
    let text_samples = samples_of_job(&prometheus, "text");
    // This guards against comparing sets that are nearly empty.
    assert!(text_samples.len() > 25, "{text_samples:?}");
    assert_eq!(samples_of_job(&prometheus, "open"), text_samples);
    assert_eq!(samples_of_job(&prometheus, "proto"), text_samples);

    // The text format cannot carry exemplars.
    for series in ["t_hits_total{job='open'}", "t_sizes_bucket{job='open'}", "t_hits_total{job='proto'}"] {
        wait_until(&format!("{series} has an exemplar"), || {
            prometheus.api("query_exemplars", series)[0]["exemplars"][0]["labels"]["trace_id"] == TRACE_ID
        });
    }

    // Only protobuf carries native buckets. The values are spread evenly up to 500, and each
    // quantile must be right to within a factor of 1.1, which is the `factor` that `fine` declares.
    assert_eq!(prometheus.value("histogram_count(fine{job='proto'})"), Some(1000.0));
    for quantile in [0.1, 0.5, 0.9, 0.99] {
        let estimate =
            prometheus.value(&format!("histogram_quantile({quantile}, fine{{job='proto'}})")).unwrap();
        let ratio = estimate / (500.0 * quantile);
        assert!((1.0 / 1.1..1.1).contains(&ratio), "{quantile}: {estimate}");
    }
}
