//! Other people's programs: curl, OpenSSL, Python and Prometheus.

use std::process::{Command, Output, Stdio};

use serde_json::Value;

use super::{Process, Site, tool};

/// Runs a command that must succeed, and gives its output.
#[track_caller]
pub fn output_of(command: &mut Command) -> String {
    let Output { status, stdout, stderr } = command.output().unwrap();
    assert!(status.success(), "{command:?}: {}", String::from_utf8_lossy(&stderr));
    String::from_utf8(stdout).unwrap()
}

impl Site {
    /// Writes `FILE.pem` and `FILE.key`, good for `name` and signed by the site's `ca.pem`.
    pub fn certify(&self, file: &str, name: &str) {
        let openssl = |args: String| {
            let new = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
            let mut openssl = tool("openssl", "openssl");
            output_of(openssl.args(new.split(' ')).args(args.split(' ')).current_dir(self.path("")));
        };
        if !self.path("ca.pem").exists() {
            openssl("-subj /CN=ca -keyout ca.key -out ca.pem".into());
        }
        openssl(format!(
            "-subj /CN={name} -keyout {file}.key -out {file}.pem -CA ca.pem -CAkey ca.key \
            -addext subjectAltName=DNS:{name} -addext basicConstraints=CA:FALSE"
        ));
    }

    /// A curl that trusts the site's certificates, and finds every host at the site's address.
    pub fn curl(&self, args: &[&str]) -> Command {
        let mut curl = tool("curl", "curl");
        curl.args(["-q", "-sS", "--noproxy", "*", "--connect-to", &format!("::{}:", self.ip)]);
        curl.env("CURL_CA_BUNDLE", "ca.pem").args(args).current_dir(self.path(""));
        curl
    }

    /// Runs a script of `fixtures/` with Debian's Python, and gives it the site's address.
    #[track_caller]
    pub fn python(&self, script: &str, module: &str, package: &str) -> Command {
        let mut python = tool("/usr/bin/python3", package);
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
    site: &'a Site,
    _process: Process,
}

impl<'a> Prometheus<'a> {
    /// Scrapes each job's port of the site twice a second.
    pub fn start(site: &'a Site, jobs: &[(&str, u16)], flags: &[&str]) -> Prometheus<'a> {
        let job = |(name, port): &(&str, u16)| {
            format!(
                "{{job_name: {name}, scrape_interval: 500ms, static_configs: [{{targets: ['@:{port}']}}]}},"
            )
        };
        let settings = format!("scrape_configs: [{}]\n", jobs.iter().map(job).collect::<String>());
        Prometheus::with_settings(site, &settings, flags)
    }

    pub fn with_settings(site: &'a Site, settings: &str, flags: &[&str]) -> Prometheus<'a> {
        site.write("prometheus.yml", settings);
        let mut prometheus = tool("prometheus", "prometheus");
        prometheus.args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"]).args(flags);
        prometheus.arg(format!("--web.listen-address={}", site.address(19090)));
        let process = prometheus.current_dir(site.path("")).stderr(Stdio::null()).spawn().unwrap();
        Prometheus { site, _process: Process(process) }
    }

    /// The `data` of an answer of its API, which is null until it is up.
    pub fn ask(&self, route: &str, query: &str) -> Value {
        let (query, url) = (format!("query={query}"), format!("http://prometheus:19090/api/v1/{route}"));
        let reply = self.site.curl(&["-G", "--data-urlencode", &query, &url]).output().unwrap();
        let answer = serde_json::from_slice::<Value>(&reply.stdout);
        answer.unwrap_or_default()["data"].take()
    }

    pub fn value(&self, query: &str) -> Option<f64> {
        self.ask("query", query)["result"][0]["value"][1].as_str()?.parse().ok()
    }
}
