//! Runs recipes from the guides as they are written there, but on the test's own loopback address.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use regex::Regex;
use shmeter_test_kit::{Redis, WAIT_TIMEOUT, stdout_of, wait_until};

use super::{first_captures, read_repo_file};
use crate::harness::{
    DEFAULT_CONF, Instance, METRICS_PORT, MockSink, PROXY_PORT, Prometheus, Sandbox, TestConf,
    assert_contains, avoid_midnight,
};

/// One page of `docs/guides/`, with its addresses replaced by those of a sandbox.
struct Guide<'a> {
    sandbox: &'a Sandbox,
    text: String,
}

impl<'a> Guide<'a> {
    fn read(sandbox: &'a Sandbox, name: &str) -> Guide<'a> {
        let text = read_repo_file(format!("docs/guides/{name}.md"))
            .replace("127.0.0.1:8080", &format!("127.0.0.1:{PROXY_PORT}"))
            .replace("127.0.0.1:9145", &format!("127.0.0.1:{METRICS_PORT}"))
            // Clients connect from 127.0.0.1 whatever the sandbox's address is.
            .replace("allow 127.0.0.1;", "allow 127.0.0.0/8;")
            .replace("127.0.0.1", &sandbox.ip.to_string())
            .replace("shop.conf", "test.conf");
        Guide { sandbox, text }
    }

    /// Returns the code blocks that are marked as `language`.
    fn blocks(&self, language: &str) -> Vec<&str> {
        first_captures(&format!(r"(?s)```{language}\n(.*?) *```"), &self.text)
    }

    /// Returns the first block in `language` that contains `text`.
    fn block_with(&self, language: &str, text: &str) -> &str {
        self.blocks(language).into_iter().find(|block| block.contains(text)).expect("the guide has the block")
    }

    /// Runs the guide's first conf.
    fn start(&self) -> Instance<'a> {
        // With one writer and a fixed latency, the counts do not depend on how busy the machine is.
        let mut conf = self.blocks("nginx")[0].replace("$request_time", "0.001");
        conf += "worker_processes 1; pid test.pid; shm_zone path=test.zone;";
        let metrics_address = self.sandbox.address(METRICS_PORT).to_string();
        if !conf.contains(&metrics_address) {
            conf = conf.replace("metrics {", &format!("metrics {{ listen {metrics_address};"));
        }
        self.sandbox.write("test.conf", &conf);
        self.sandbox.start_configured()
    }

    /// Returns a command that runs `script` in the sandbox's folder, with `shmeter` on its path.
    fn shell(&self, script: &str) -> Command {
        let program_folder = Path::new(env!("CARGO_BIN_EXE_shmeter")).parent().unwrap();
        let path = format!("{}:{}", program_folder.display(), std::env::var("PATH").unwrap());
        let mut shell = Command::new("sh");
        shell.args(["-ec", script]).env("PATH", path).env("no_proxy", "*").current_dir(self.sandbox.folder());
        shell
    }

    /// Runs each command of the `console` blocks, and asserts that it prints what the guide shows.
    fn check_transcripts(&self) {
        let prompt = Regex::new(r"(?m)^ *\$ ").unwrap();
        let transcripts = self.blocks("console").concat();
        let steps: Vec<&str> = prompt.split(&transcripts).skip(1).collect();
        assert!(!steps.is_empty());
        for step in steps {
            let (command, shown) = step.split_once('\n').unwrap();
            // A request is counted just after its response, so a command that reads counts may need repeating.
            let started = Instant::now();
            loop {
                let printed = String::from_utf8(self.shell(command).output().unwrap().stdout).unwrap();
                if comparable(&printed) == comparable(shown) {
                    break;
                }
                assert!(started.elapsed() < WAIT_TIMEOUT, "{command} prints:\n{printed}");
                std::thread::sleep(Duration::from_millis(10));
            }
        }
    }
}

/// Splits a command's output into words, and replaces those that are times, which differ from run to run.
fn comparable(output: &str) -> Vec<&str> {
    let is_time = |word: &str| word.contains('.') && word.parse::<f64>().is_ok();
    output.split_whitespace().map(|word| if is_time(word) { "TIME" } else { word }).collect()
}

#[test]
fn the_guides_to_declaring_and_limiting_metrics_show_what_their_commands_print() {
    for name in ["declare-metrics", "limit-series"] {
        let sandbox = Sandbox::new();
        let guide = Guide::read(&sandbox, name);
        let _instance = guide.start();
        guide.check_transcripts();
    }
}

#[test]
fn the_guides_to_limits_and_tokens_show_what_their_commands_print() {
    for name in ["limit-requests", "verify-tokens"] {
        let sandbox = Sandbox::new();
        let guide = Guide::read(&sandbox, name);
        if let Some(key_set) = guide.blocks("json").first() {
            sandbox.write("issuer.jwks", key_set);
        }
        let _instance = guide.start();
        guide.check_transcripts();
    }
}

#[test]
fn the_guide_to_invoices_leads_from_the_shipped_conf_to_an_invoice_and_to_the_calls_behind_it() {
    avoid_midnight();
    let shipped_conf = read_repo_file("conf/llm-api.conf");
    let (_comment, directives) = shipped_conf.split_once("\n\n").unwrap();
    assert_contains(&read_repo_file("docs/guides/invoice-an-api.md"), directives);

    let sandbox = Sandbox::new();
    let redis = Redis::start("");
    let guide = Guide::read(&sandbox, "invoice-an-api");
    let conf = [guide.blocks("nginx")[0], guide.block_with("text", "event calls")].concat();
    let conf = conf.replace(&format!("redis://{}:6379", sandbox.ip), &redis.url());
    let conf = conf.replace("metrics {", &format!("metrics {{ listen @:{METRICS_PORT};"));
    sandbox.write("test.conf", &format!("{conf} pid test.pid; shm_zone path=test.zone;"));
    let _instance = sandbox.start_configured();
    guide.check_transcripts();

    sandbox.write("invoice.sh", guide.block_with("sh", "last_month"));
    let run = |script: &str| stdout_of(&mut guide.shell(script));
    let draft = run("sh invoice.sh $(date -u +%Y-%m)");
    assert_contains(&draft, "DRAFT");
    let shown_lines: Vec<&str> = guide.block_with("text", "Invoice for").lines().skip(2).collect();
    assert_contains(&draft, &shown_lines.join("\n"));
    wait_until("last month is final", || run("sh invoice.sh").starts_with("Invoice for"));

    wait_until("the calls that were billed are listed", || {
        let events = run("shmeter -c test.conf query calls --events --field tenant=initech");
        events.matches("initech").count() == 3 && events.contains("5 pending")
    });
}

#[test]
fn the_guide_to_securing_the_listener_shows_what_its_commands_print() {
    let sandbox = Sandbox::new();
    let guide = Guide::read(&sandbox, "secure-the-metrics-listener");
    stdout_of(&mut guide.shell(guide.block_with("sh", "openssl")));
    let _instance = guide.start();
    guide.check_transcripts();
}

/// Debian's Prometheus is too old for `scrape_native_histograms`, so this runs the guide's job without that
/// line, and with the flags that the guide gives for older versions.
#[test]
fn prometheus_stores_native_histograms_and_exemplars_when_it_is_set_up_as_the_guide_says() {
    let sandbox = Sandbox::new();
    let guide = Guide::read(&sandbox, "exemplars-and-native-histograms");
    let _instance = guide.start();
    guide.check_transcripts();

    let setting = "scrape_native_histograms: true";
    let settings = guide.block_with("yaml", setting).replace(setting, "scrape_interval: 500ms");
    let flags: Vec<&str> = guide.block_with("sh", "prometheus").split_whitespace().skip(1).collect();
    let prometheus = Prometheus::with_settings(&sandbox, &settings, &flags);
    wait_until("Prometheus has the native histogram", || {
        prometheus.value("histogram_count(api_latency_seconds)") == Some(1.0)
    });
    wait_until("Prometheus has the exemplar", || {
        prometheus.api("query_exemplars", "api_latency_seconds")[0]["exemplars"][0].is_object()
    });
}

/// Debian's ClickHouse is too old for the recipe's table, so a mock stands in for it.
#[test]
fn the_clickhouse_recipe_sends_a_user_and_a_key_and_has_a_column_for_every_field() {
    let sandbox = Sandbox::new();
    let guide = Guide::read(&sandbox, "ship-windows");
    let sink = MockSink::start();
    let directive = guide.block_with("nginx", "clickhouse").replace("http://clickhouse:8123/", &sink.url);
    sandbox.configure(TestConf {
        top: &format!("store {{ {directive} }}"),
        metrics: "counter c { flush 1m; } gauge g { value 1; flush 1m; } histogram h { value 1; flush 1m; }
            summary s { value 1; flush 1m; } event e { field uri $uri; }",
        ..DEFAULT_CONF
    });
    let mut command = sandbox.command(&[]);
    command.env("CLICKHOUSE_KEY", "sesame");
    let instance = Instance::start(&sandbox, command);
    sandbox.get("/");
    instance.quit();

    let head = sink.last_request_head();
    assert_contains(&head, "x-clickhouse-user: shmeter\r\n");
    assert_contains(&head, "x-clickhouse-key: sesame\r\n");
    let columns = first_captures(r"[(,]\s+(\w+) [A-Z]", guide.block_with("sql", "ReplacingMergeTree"));
    for metric in ["c", "g", "h", "s", "e"] {
        for field in sink.rows().of_metric(metric)[0].as_object().unwrap().keys() {
            assert!(columns.contains(&field.as_str()), "the table has no column {field}");
        }
    }
}
