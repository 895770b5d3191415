//! Other people's programs: curl, OpenSSL, Python and Prometheus.

use std::process::{Command, Stdio};

use serde_json::Value;
use shmeter_test_kit::*;

use super::Sandbox;

impl Sandbox {
    /// Writes `FILE.pem` and `FILE.key`, good for `name` and signed by the sandbox's `ca.pem`.
    pub fn create_certificate(&self, file: &str, name: &str) {
        let openssl = |args: String| {
            let new = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
            let mut openssl = required_program("openssl", "openssl");
            stdout_of(openssl.args(new.split(' ')).args(args.split(' ')).current_dir(self.path("")));
        };
        if !self.path("ca.pem").exists() {
            openssl("-subj /CN=ca -keyout ca.key -out ca.pem".into());
        }
        openssl(format!(
            "-subj /CN={name} -keyout {file}.key -out {file}.pem -CA ca.pem -CAkey ca.key \
            -addext subjectAltName=DNS:{name} -addext basicConstraints=CA:FALSE"
        ));
    }

    /// A curl that trusts the sandbox's certificates, and finds every host at the sandbox's address.
    pub fn curl(&self, args: &[&str]) -> Command {
        let mut curl = required_program("curl", "curl");
        curl.args(["-q", "-sS", "--noproxy", "*", "--connect-to", &format!("::{}:", self.ip)]);
        curl.env("CURL_CA_BUNDLE", "ca.pem").args(args).current_dir(self.path(""));
        curl
    }

    /// Runs a script of `fixtures/` with Debian's Python, and gives it the sandbox's address.
    #[track_caller]
    pub fn python(&self, script: &str, module: &str, package: &str) -> Command {
        let mut python = required_program("/usr/bin/python3", package);
        let found = Command::new(python.get_program()).args(["-c", &format!("import {module}")]).status();
        assert!(
            found.unwrap().success(),
            "this test needs {module}: run scripts/test, or apt-get install {package}"
        );
        python.arg(format!("{}/tests/e2e/fixtures/{script}", env!("CARGO_MANIFEST_DIR")));
        python.arg(self.ip.to_string()).env_clear().current_dir(self.path(""));
        python
    }
}

pub struct Prometheus<'a> {
    sandbox: &'a Sandbox,
    _process: KillOnDrop,
}

impl<'a> Prometheus<'a> {
    /// Scrapes each job's port of the sandbox twice a second.
    pub fn start(sandbox: &'a Sandbox, jobs: &[(&str, u16)], flags: &[&str]) -> Prometheus<'a> {
        let job = |(name, port): &(&str, u16)| {
            format!(
                "{{job_name: {name}, scrape_interval: 500ms, static_configs: [{{targets: ['@:{port}']}}]}},"
            )
        };
        let settings = format!("scrape_configs: [{}]\n", jobs.iter().map(job).collect::<String>());
        Prometheus::with_settings(sandbox, &settings, flags)
    }

    pub fn with_settings(sandbox: &'a Sandbox, settings: &str, flags: &[&str]) -> Prometheus<'a> {
        sandbox.write("prometheus.yml", settings);
        let mut prometheus = required_program("prometheus", "prometheus");
        prometheus.args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"]).args(flags);
        prometheus.arg(format!("--web.listen-address={}", sandbox.address(19090)));
        let process = KillOnDrop::spawn(prometheus.current_dir(sandbox.path("")).stderr(Stdio::null()));
        Prometheus { sandbox, _process: process }
    }

    /// The `data` of an answer of its API, which is null until it is up.
    pub fn ask(&self, route: &str, query: &str) -> Value {
        let (query, url) = (format!("query={query}"), format!("http://prometheus:19090/api/v1/{route}"));
        let reply = self.sandbox.curl(&["-G", "--data-urlencode", &query, &url]).output().unwrap();
        let answer = serde_json::from_slice::<Value>(&reply.stdout);
        answer.unwrap_or_default()["data"].take()
    }

    pub fn value(&self, query: &str) -> Option<f64> {
        self.ask("query", query)["result"][0]["value"][1].as_str()?.parse().ok()
    }
}
