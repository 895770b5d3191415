//! The files that come with shmeter, in `conf/`, for monitoring it: Prometheus's settings, the alerts, the
//! SLO rules and the Grafana dashboard. They are checked with the real `promtool` and Prometheus.
//!
//! The *demo* is shmeter running `conf/shmeter.conf`. In the text of a conf, `@` stands for the test's own loopback
//! address.

use std::collections::BTreeSet;
use std::io::{BufReader, Write};
use std::net::TcpListener;

use regex::Regex;
use serde_json::Value;
use shmeter_test_kit::{Client, read_head, required_program, stdout_of, wait_until};

use super::repository::{first_captures, read_repo_file, repo_path};
use super::running::start_shipped_conf;
use crate::harness::{Instance, METRICS_PORT, Prometheus, Sandbox, assert_contains};

/// Each file of rules, with the file that tests it.
const RULE_FILES: [(&str, &str); 2] = [("alerts.yml", "alerts.test.yml"), ("slo.yml", "slo.test.yml")];

/// Runs `promtool` in the root of the repository, asserts that it succeeds, and returns its output.
fn promtool(args: &[&str]) -> String {
    let debian_package = "prometheus";
    stdout_of(required_program("promtool", debian_package).args(args).current_dir(repo_path("")))
}

/// Returns the distinct names that the first group of `pattern` captures in a file of the repository.
fn names_in_file(pattern: &str, file: &str) -> BTreeSet<String> {
    first_captures(pattern, &read_repo_file(file)).into_iter().map(String::from).collect()
}

fn alert_names(rule_file: &str) -> BTreeSet<String> {
    let names = names_in_file(r"- alert: (\w+)", &format!("conf/{rule_file}"));
    assert!(!names.is_empty());
    names
}

/// Returns how many alerts and recording rules a file has.
fn rule_count(rule_file: &str) -> usize {
    first_captures(r"- (alert|record): ", &read_repo_file(format!("conf/{rule_file}"))).len()
}

#[test]
fn promtool_accepts_the_scrape_settings_and_finds_the_rules_through_them() {
    let output = promtool(&["check", "config", "conf/prometheus.yml"]);
    for (rule_file, _) in RULE_FILES {
        assert_contains(&output, &format!("SUCCESS: {} rules found", rule_count(rule_file)));
    }
}

#[test]
fn every_alert_fires_when_it_should_and_is_otherwise_quiet() {
    for (rule_file, test_file) in RULE_FILES {
        let tests = format!("conf/{test_file}");
        promtool(&["test", "rules", &tests]);

        // Each alert must have a case in which it fires, and one in which it does not.
        let tested_firing = names_in_file(r"alertname: (\w+)\s+eval_time: \w+\s+exp_alerts:\s+- ", &tests);
        assert_eq!(tested_firing, alert_names(rule_file), "firing");
        let tested_quiet = names_in_file(r"alertname: (\w+), eval_time: \w+, exp_alerts: \[\]", &tests);
        assert_eq!(tested_quiet, alert_names(rule_file), "quiet");
    }
}

#[test]
fn the_manual_says_what_to_do_for_every_alert() {
    let alerts_in_table = names_in_file(r"(?m)^\| `(Shmeter\w+)` \|", "docs/guides/monitor-and-alert.md");
    assert_eq!(
        alerts_in_table,
        RULE_FILES.iter().flat_map(|(rule_file, _)| alert_names(rule_file)).collect()
    );
}

/// Runs the demo with one use of each feature that only some confs have, and gives the counters of rare events
/// their series.
fn start_demo_with_every_feature(sandbox: &Sandbox) -> Instance<'_> {
    const HTTP: &str = "
        limit_req_zone $binary_remote_addr zone=clients:1m rate=1000r/s;
        upstream spare { server @:8081; server @:2 down; }
        server {
            listen @:18082 ssl;
            ssl_certificate shop.pem;
            ssl_certificate_key shop.key;
            location / { limit_req zone=clients; enforce_quota calls; llm_usage on; proxy_pass http://spare; }
        }
        server { listen @:18083; location / { proxy_pass http://@:18084; } }";
    // Nothing listens on port 1.
    const METRICS: &str = "push remote_write http://@:1/write every=1s;";
    const USAGE: &str = "quota calls { flow requests; limit 100; period day; }";

    sandbox.create_certificate("shop", "shop.example");
    let conf = read_repo_file("conf/shmeter.conf")
        // Series that expire give the metrics about reclaiming something to show.
        .replace("expire 10m", "expire 1s")
        // A quota needs its tenant before there is a response.
        .replace("tenant $upstream_http_x_tenant;", &format!("tenant $http_x_tenant; {USAGE}"))
        .replace("\nmetrics {", &format!("\nmetrics {{ {METRICS}"))
        .replace("\nhttp {", &format!("\nhttp {{ {HTTP}"));
    let instance = start_shipped_conf(sandbox, &conf, 9145);

    // Plain HTTP at a TLS port is a failed handshake.
    assert_eq!(Client::new(sandbox.address(18082)).get("/").status, 400);
    // This upstream closes before it has sent the promised body, which makes the response incomplete.
    let upstream = TcpListener::bind(sandbox.address(18084)).unwrap();
    let mut client = Client::new(sandbox.address(18083)).start_get("/");
    let mut server = BufReader::new(upstream.accept().unwrap().0);
    read_head(&mut server).unwrap();
    server.get_mut().write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nshort").unwrap();
    drop(server);
    client.read_until_closed();
    instance
}

/// Runs Prometheus with the settings and rules in `conf/`, but scraping the sandbox, twice a second.
///
/// This puts `@` in the target's address. The sandbox replaces `@` with the test's own loopback address when
/// it writes the settings to a file.
fn start_prometheus(sandbox: &Sandbox) -> Prometheus<'_> {
    for (rule_file, _) in RULE_FILES {
        std::fs::copy(repo_path(format!("conf/{rule_file}")), sandbox.path(rule_file)).unwrap();
    }
    let settings = read_repo_file("conf/prometheus.yml")
        .replace("127.0.0.1:9145", &format!("@:{METRICS_PORT}"))
        .replace("15s", "500ms");
    // The last argument is extra command-line flags, of which this Prometheus needs none.
    Prometheus::with_settings(sandbox, &settings, &[])
}

/// Returns the elements of a JSON array. A missing field counts as an empty array.
fn elements(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Returns the names of the metrics in a PromQL query. Once strings and the names of functions are removed,
/// the metrics' names are the only words with an underscore.
fn metric_names_in(query: &str) -> Vec<String> {
    let strings_and_functions = Regex::new(r#""[^"]*"|\w+ ?\("#).unwrap();
    let rest = strings_and_functions.replace_all(query, " ");
    first_captures(r"([\w:]+_[\w:]+)", &rest).into_iter().map(String::from).collect()
}

/// Returns a dashboard's query as Grafana would send it, with values for its variables.
fn expand_variables(query: &Value, sandbox: &Sandbox) -> String {
    query
        .as_str()
        .unwrap()
        .replace("$job", "shmeter")
        .replace("$instance", &sandbox.address(METRICS_PORT).to_string())
        .replace("$__rate_interval", "5m")
}

/// Waits until `query` gives a series that has a number for its value, and has all of `labels`.
///
/// A rate needs traffic between two scrapes, so `client` keeps sending good and failing requests.
#[track_caller]
fn wait_for_data(prometheus: &Prometheus, client: &mut Client, query: &str, labels: &[&str]) {
    wait_until(&format!("there is a number, with the labels {labels:?}, for {query}"), || {
        assert_eq!(client.get_with_headers("/api/orders", &[("X-Tenant", b"acme")]).status, 200);
        assert_eq!(client.get("/broken").status, 500);
        elements(&prometheus.api("query", query)["result"]).iter().any(|series| {
            let is_number = series["value"][1] != "NaN";
            is_number && labels.iter().all(|&label| series["metric"][label].is_string())
        })
    });
}

#[test]
fn every_dashboard_query_has_data_from_the_demo_and_every_metric_of_an_alert_exists() {
    let sandbox = Sandbox::new();
    let _instance = start_demo_with_every_feature(&sandbox);
    let prometheus = start_prometheus(&sandbox);
    let mut client = sandbox.client();
    // This tenant sends nothing more, so its series soon expire.
    client.get_with_headers("/", &[("X-Tenant", b"goes quiet")]);

    // Each query of each panel has data, with the labels that its legend shows.
    let dashboard: Value = serde_json::from_str(&read_repo_file("conf/grafana.json")).unwrap();
    let mut metric_names = BTreeSet::new();
    for panel in elements(&dashboard["panels"]) {
        let title = &panel["title"];
        // A collapsed row holds its panels inside itself, where this loop would miss them.
        assert!(elements(&panel["panels"]).is_empty(), "{title}");
        let targets = elements(&panel["targets"]);
        assert_eq!(targets.is_empty(), panel["type"] == "row", "{title}");
        for target in targets {
            assert_eq!(panel["datasource"]["uid"], "${datasource}", "{title}");
            let query = expand_variables(&target["expr"], &sandbox);
            let legend_labels = first_captures(r"\{\{(\w+)\}\}", target["legendFormat"].as_str().unwrap());
            wait_for_data(&prometheus, &mut client, &query, &legend_labels);
            metric_names.extend(metric_names_in(&query));
        }
    }
    assert!(metric_names.contains("shmeter_http_requests_total"), "{metric_names:?}");

    // The variables `job` and `instance` have values to choose from, by `label_values(SERIES, LABEL)`.
    let variables = elements(&dashboard["templating"]["list"]);
    let variable_names: Vec<&Value> = variables.iter().map(|variable| &variable["name"]).collect();
    assert_eq!(variable_names, ["datasource", "job", "instance"]);
    for variable in &variables[1..] {
        let query = expand_variables(&variable["query"], &sandbox);
        let arguments = first_captures(r"^label_values\((.*)\)$", &query)[0];
        let (series, label) = arguments.rsplit_once(", ").unwrap();
        wait_for_data(&prometheus, &mut client, series, &[label]);
    }

    // Prometheus has loaded every rule. Its `rules` route takes no query, so the second argument is empty.
    let loaded = prometheus.api("rules", "");
    let rules: Vec<&Value> =
        elements(&loaded["groups"]).iter().flat_map(|group| elements(&group["rules"])).collect();
    assert_eq!(rules.len(), RULE_FILES.iter().map(|(rule_file, _)| rule_count(rule_file)).sum::<usize>());
    for rule in rules {
        metric_names.extend(metric_names_in(rule["query"].as_str().unwrap()));
    }

    // One side of an `or` can give data while the other is misspelt, so each metric is asked for alone.
    for metric in metric_names {
        wait_for_data(&prometheus, &mut client, &metric, &[]);
    }
}
