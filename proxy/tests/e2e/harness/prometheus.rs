//! A real Prometheus server, for tests of how it reads shmeter's scrapes.
//!
//! A *sandbox* is one test's own folder and loopback address. In the text of `prometheus.yml`, `@` stands for
//! that address.

use std::process::Stdio;

use serde_json::Value;
use shmeter_test_kit::{KillOnDrop, required_program};

use super::sandbox::Sandbox;

const PROMETHEUS_PORT: u16 = 19090;

/// A Prometheus that runs in a sandbox, and is killed when this value is dropped.
pub struct Prometheus<'a> {
    sandbox: &'a Sandbox,
    _process: KillOnDrop,
}

impl<'a> Prometheus<'a> {
    /// Starts a Prometheus with the extra command-line `flags`. Each of `jobs` is a job's name and a
    /// port of the sandbox, which is scraped twice a second.
    pub fn start(sandbox: &'a Sandbox, jobs: &[(&str, u16)], flags: &[&str]) -> Prometheus<'a> {
        let mut settings = String::from("scrape_configs:\n");
        for (name, port) in jobs {
            let targets = format!("[{{targets: ['@:{port}']}}]");
            settings +=
                &format!("- {{job_name: {name}, scrape_interval: 500ms, static_configs: {targets}}}\n");
        }
        Prometheus::with_settings(sandbox, &settings, flags)
    }

    /// Starts a Prometheus whose `prometheus.yml` is `settings`. It does not wait until Prometheus is up.
    pub fn with_settings(sandbox: &'a Sandbox, settings: &str, flags: &[&str]) -> Prometheus<'a> {
        sandbox.write("prometheus.yml", settings);
        let debian_package = "prometheus";
        let process = KillOnDrop::spawn(
            required_program("prometheus", debian_package)
                .args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"])
                .args(flags)
                .arg(format!("--web.listen-address={}", sandbox.address(PROMETHEUS_PORT)))
                .current_dir(sandbox.folder())
                .stderr(Stdio::null()),
        );
        Prometheus { sandbox, _process: process }
    }

    /// Calls `/api/v1/ROUTE?query=QUERY`, and returns the `data` field of the answer. The result is
    /// null until Prometheus is up.
    pub fn api(&self, route: &str, query: &str) -> Value {
        // The host name is arbitrary, because the sandbox's curl always connects to the sandbox's address.
        let url = format!("http://prometheus:{PROMETHEUS_PORT}/api/v1/{route}");
        let parameter = format!("query={query}");
        let output = self.sandbox.curl(&["-G", "--data-urlencode", &parameter, &url]).output().unwrap();
        // While Prometheus is starting, the output is empty or is not JSON, and so becomes null.
        let mut answer: Value = serde_json::from_slice(&output.stdout).unwrap_or_default();
        answer["data"].take()
    }

    /// Evaluates a PromQL query, and returns the value of its first series, if it has any.
    pub fn value(&self, query: &str) -> Option<f64> {
        let data = self.api("query", query);
        // A sample is a pair of a timestamp and the value as a string.
        let value = data["result"][0]["value"][1].as_str()?;
        value.parse().ok()
    }
}
