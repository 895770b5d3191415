//! The scrape settings, the alerts and the dashboard, as a real Prometheus takes them.

use std::collections::BTreeSet;

use regex::Regex;
use serde_json::Value;

use super::{first_captures, read_repo_file, repo_path, start_demo};
use shmeter_test_kit::*;

use crate::harness::*;

fn promtool(args: [&str; 3]) -> String {
    stdout_of(required_program("promtool", "prometheus").args(args).current_dir(repo_path("")))
}

fn alerts() -> BTreeSet<String> {
    let rules = read_repo_file("conf/alerts.yml");
    let names: BTreeSet<_> =
        first_captures(r"- alert: (\w+)", &rules).into_iter().map(String::from).collect();
    assert!(!names.is_empty());
    names
}

#[test]
fn promtool_accepts_the_scrape_settings_and_finds_the_alerts_through_them() {
    let said = promtool(["check", "config", "conf/prometheus.yml"]);
    assert_contains(&said, &format!("SUCCESS: {} rules found", alerts().len()));
}

#[test]
fn every_alert_fires_when_it_should_and_is_otherwise_quiet() {
    promtool(["test", "rules", "conf/alerts.test.yml"]);
    let cases = read_repo_file("conf/alerts.test.yml");
    let tested =
        |pattern| first_captures(pattern, &cases).into_iter().map(String::from).collect::<BTreeSet<_>>();
    assert_eq!(tested(r"alertname: (\w+)\s+eval_time: \w+\s+exp_alerts:\s+- "), alerts(), "firing");
    assert_eq!(tested(r"alertname: (\w+), eval_time: \w+, exp_alerts: \[\]"), alerts(), "quiet");
}

#[test]
fn the_manual_says_what_to_do_for_every_alert() {
    let page = read_repo_file("docs/guides/monitor-and-alert.md");
    let explained = first_captures(r"(?m)^\| `(Shmeter\w+)` \|", &page).into_iter().map(String::from);
    assert_eq!(explained.collect::<BTreeSet<_>>(), alerts());
}

/// Runs the shipped settings, at the sandbox's address and twice a second.
fn start_prometheus(sandbox: &Sandbox) -> Prometheus<'_> {
    std::fs::copy(repo_path("conf/alerts.yml"), sandbox.path("alerts.yml")).unwrap();
    let settings =
        read_repo_file("conf/prometheus.yml").replace("127.0.0.1:9145", &format!("@:{METRICS_PORT}"));
    Prometheus::with_settings(sandbox, &settings.replace("15s", "500ms"), &[])
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The metrics in a query. Of its other words, only functions have underscores.
fn metrics_in(query: &str) -> Vec<String> {
    let bare = Regex::new(r#""[^"]*"|\w+\("#).unwrap().replace_all(query, " ");
    first_captures(r"(\w+_\w+)", &bare).into_iter().map(String::from).collect()
}

/// A query as Grafana would send it.
fn filled_in(query: &str, sandbox: &Sandbox) -> String {
    let instance = sandbox.address(METRICS_PORT).to_string();
    query.replace("$job", "shmeter").replace("$instance", &instance).replace("$__rate_interval", "5m")
}

#[test]
fn every_dashboard_query_has_data_from_the_demo_and_every_metric_of_an_alert_exists() {
    let sandbox = Sandbox::new();
    let _instance = start_demo(&sandbox);
    let prometheus = start_prometheus(&sandbox);
    let mut client = sandbox.client();
    client.request("GET", "/", &[("X-Tenant", b"goes quiet")], b"");
    // A rate needs traffic between two scrapes.
    let mut expect_data = |query: &str, labels: &[&str]| {
        wait_until(&format!("there is a number, with the labels {labels:?}, for {query}"), || {
            assert_eq!(client.request("GET", "/api/orders", &[("X-Tenant", b"acme")], b"").status, 200);
            assert_eq!(client.get("/broken").status, 500);
            list(&prometheus.ask("query", query)["result"]).iter().any(|series| {
                series["value"][1] != "NaN" && labels.iter().all(|&label| series["metric"][label].is_string())
            })
        })
    };

    let dashboard: Value = serde_json::from_str(&read_repo_file("conf/grafana.json")).unwrap();
    let mut metrics = BTreeSet::new();
    for panel in list(&dashboard["panels"]) {
        // A collapsed row would hide its panels from this loop.
        assert!(list(&panel["panels"]).is_empty(), "{}", panel["title"]);
        assert_eq!(list(&panel["targets"]).is_empty(), panel["type"] == "row", "{}", panel["title"]);
        for target in list(&panel["targets"]) {
            let (query, legend) =
                (target["expr"].as_str().unwrap(), target["legendFormat"].as_str().unwrap());
            assert_eq!(panel["datasource"]["uid"], "${datasource}", "{}", panel["title"]);
            let query = filled_in(query, &sandbox);
            expect_data(&query, &first_captures(r"\{\{(\w+)\}\}", legend));
            metrics.extend(metrics_in(&query));
        }
    }
    assert!(metrics.contains("shmeter_http_requests_total"), "{metrics:?}");

    let variables = list(&dashboard["templating"]["list"]);
    assert_eq!(
        variables.iter().map(|each| &each["name"]).collect::<Vec<_>>(),
        ["datasource", "job", "instance"]
    );
    for variable in &variables[1..] {
        let query = filled_in(variable["query"].as_str().unwrap(), &sandbox);
        let (series, label) = first_captures(r"^label_values\((.*)\)$", &query)[0].rsplit_once(", ").unwrap();
        expect_data(series, &[label]);
    }

    let loaded = prometheus.ask("rules", "");
    let rules: Vec<&Value> = list(&loaded["groups"]).iter().flat_map(|group| list(&group["rules"])).collect();
    assert_eq!(rules.len(), alerts().len());
    metrics.extend(rules.iter().flat_map(|rule| metrics_in(rule["query"].as_str().unwrap())));
    // One side of an `or` can give data while the other is misspelt, so each metric is asked for alone.
    for metric in metrics {
        expect_data(&metric, &[]);
    }
}
