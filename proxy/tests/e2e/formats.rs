//! The three formats of a scrape, as a real Prometheus reads them.

use std::collections::BTreeMap;

use shmeter_test_kit::*;

use crate::harness::*;

const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";

/// Prometheus asks for protobuf first. Two of its jobs go through the proxy, which asks for less.
const ASKING_FOR_LESS: &str = r#"record off;
    server { listen @:18090; location / { proxy_pass http://@:19145; proxy_set_header Accept text/plain; } }
    server {
        listen @:18091;
        location / { proxy_pass http://@:19145; proxy_set_header Accept application/openmetrics-text; }
    }"#;

/// The job's samples, with each bound written one way.
fn samples(prometheus: &Prometheus, job: &str) -> BTreeMap<String, String> {
    let mut data =
        prometheus.ask("query", &format!("{{job='{job}',__name__=~'t_.*|shmeter_http_request.*'}}"));
    let results = data["result"].as_array_mut().into_iter().flatten();
    let sample = |result: &mut serde_json::Value| {
        let labels = result["metric"].as_object_mut().unwrap();
        labels.retain(|name, _| name != "job" && name != "instance");
        if let Some(bound) = labels.get_mut("le") {
            *bound = bound.as_str().unwrap().parse::<f64>().unwrap().to_string().into();
        }
        (result["metric"].to_string(), result["value"][1].to_string())
    };
    results.map(sample).collect()
}

#[test]
fn prometheus_gets_the_same_samples_from_each_and_keeps_exemplars_and_native_buckets() {
    let sandbox = Sandbox::new();
    let metrics = r#"counter t_hits_total { label who $http_who; exemplar trace_id $trace_id; }
        counter t_plain { value $arg_n; }
        gauge t_last { help "A \"quoted\" \\ line."; value $arg_n; }
        summary t_spread { value $arg_n; }
        histogram t_sizes { value $arg_n; buckets 1 10 100; exemplar trace_id $trace_id; }
        histogram fine { value $arg_n; native factor=1.1; }"#;
    let _instance =
        sandbox.start(TestConf { metrics, http: ASKING_FOR_LESS, server: "record on;", ..DEFAULT_CONF });
    let (mut client, parent) = (sandbox.client(), format!("00-{TRACE}-00f067aa0ba902b7-01"));
    for number in 0..1000 {
        let headers = [("Who", "é \"x\" \\".as_bytes()), ("traceparent", parent.as_bytes())];
        client.request(
            "GET",
            &format!("/?n={}", f64::from(number) / 2.0),
            &headers[..number as usize % 3],
            b"",
        );
    }
    sandbox.expect("t_hits_total", 1000);
    for (port, kind) in [(18090, "text/plain"), (18091, "application/openmetrics-text")] {
        let said = stdout_of(&mut sandbox.curl(&[
            "-o",
            "reply",
            "-w",
            "%{content_type}",
            &format!("http://a:{port}/metrics"),
        ]));
        assert!(said.starts_with(kind), "{said}");
    }

    let jobs = [("text", 18090), ("open", 18091), ("proto", METRICS_PORT)];
    let prometheus =
        Prometheus::start(&sandbox, &jobs, &["--enable-feature=native-histograms,exemplar-storage"]);
    wait_until("all three are scraped", || prometheus.value("sum(up)") == Some(3.0));
    let text = samples(&prometheus, "text");
    assert!(text.len() > 25, "{text:?}");
    assert_eq!(samples(&prometheus, "open"), text);
    assert_eq!(samples(&prometheus, "proto"), text);

    for series in ["t_hits_total{job='open'}", "t_sizes_bucket{job='open'}", "t_hits_total{job='proto'}"] {
        wait_until(series, || {
            prometheus.ask("query_exemplars", series)[0]["exemplars"][0]["labels"]["trace_id"] == TRACE
        });
    }
    // Only protobuf carries native buckets.
    assert_eq!(prometheus.value("histogram_count(fine{job='proto'})"), Some(1000.0));
    for quantile in [0.1, 0.5, 0.9, 0.99] {
        let found =
            prometheus.value(&format!("histogram_quantile({quantile}, fine{{job='proto'}})")).unwrap();
        assert!((1.0 / 1.1..1.1).contains(&(found / (500.0 * quantile))), "{quantile}: {found}");
    }
}
