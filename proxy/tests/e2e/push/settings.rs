//! The options of the `push` directive, and OpenTelemetry's environment variables.

use serde_json::{Value, json};
use shmeter_test_kit::Certificates;

use super::receiver::{RECEIVER_PORT, Receiver};
use crate::harness::{DEFAULT_CONF, Instance, Sandbox, TestConf, assert_contains};

fn start_with_environment<'a>(
    sandbox: &'a Sandbox,
    metrics: &str,
    variables: &[(&str, &str)],
) -> Instance<'a> {
    sandbox.configure(TestConf { metrics, ..DEFAULT_CONF });
    let mut command = sandbox.command(&[]);
    command.envs(variables.iter().copied());
    Instance::start(sandbox, command)
}

#[test]
fn the_environment_gives_the_defaults_and_the_directive_overrides_them() {
    let sandbox = Sandbox::new();
    let receiver = Receiver::start(&sandbox);
    let endpoint = format!("http://{}/base/", sandbox.address(RECEIVER_PORT));
    let variables = [
        ("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint.as_str()),
        ("OTEL_EXPORTER_OTLP_HEADERS", "x-key=for traces"),
        ("OTEL_EXPORTER_OTLP_METRICS_HEADERS", "x-key=open%20sesame, x-team=a=b"),
        ("OTEL_EXPORTER_OTLP_COMPRESSION", "none"),
        ("OTEL_RESOURCE_ATTRIBUTES", "service.name=loses,service.instance.id=pod-7"),
        ("OTEL_SERVICE_NAME", "gateway"),
        ("OTEL_METRIC_EXPORT_INTERVAL", "100"),
    ];
    let metrics = "push otlp; push otlp http://@:18090/own gzip=on header=X-Key:own label.service.name=own;";
    let _instance = start_with_environment(&sandbox, metrics, &variables);

    let request = receiver.wait_for_requests("/base/v1/metrics", 6).remove(0);
    assert_eq!(request["resource"], json!({"service.name": "gateway", "service.instance.id": "pod-7"}));
    assert_eq!(request["headers"]["x-key"], "open sesame");
    assert_eq!(request["headers"]["content-encoding"], Value::Null);

    let request = receiver.wait_for_requests("/own", 1).remove(0);
    assert_eq!(request["resource"]["service.name"], "own");
    assert_eq!(request["headers"]["x-key"], "own");
    assert_eq!(request["headers"]["x-team"], "a=b");
    assert_eq!(request["headers"]["content-encoding"], "gzip");
}

#[test]
fn the_environments_credentials_go_only_to_the_environments_endpoint() {
    let sandbox = Sandbox::new();
    let receiver = Receiver::start(&sandbox);
    let other_endpoint = format!("http://{}", sandbox.address(1));
    let variables = [
        ("OTEL_EXPORTER_OTLP_ENDPOINT", other_endpoint.as_str()),
        ("OTEL_EXPORTER_OTLP_HEADERS", "x-key=secret"),
    ];
    let _instance = start_with_environment(&sandbox, "push otlp http://@:18090/;", &variables);
    assert_eq!(receiver.wait_for_requests("/", 1)[0]["headers"]["x-key"], Value::Null);
}

#[test]
fn a_target_can_have_a_private_authority_and_want_a_client_certificate() {
    let sandbox = Sandbox::new();
    let certificates = Certificates::new();
    certificates.self_signed("ca", "");
    certificates.signed("receiver", "ca", &format!("IP:{}", sandbox.ip));
    certificates.signed("client", "ca", "DNS:client");
    for file in ["ca.pem", "receiver.pem", "receiver.key", "client.pem", "client.key"] {
        std::fs::copy(certificates.path(file), sandbox.path(file)).unwrap();
    }
    let receiver = Receiver::start(&sandbox);
    let metrics = "push otlp https://@:18090/trusting ca=ca.pem cert=client.pem key=client.key;
                   push otlp https://@:18090/doubting cert=client.pem key=client.key;";
    let _instance = sandbox.start(TestConf { metrics, ..DEFAULT_CONF });
    receiver.wait_for_requests("/trusting", 1);
    sandbox.wait_for_log("invalid peer certificate");
    assert!(receiver.requests("/doubting").is_empty());

    let metrics = "push otlp https://@:18090/ cert=client.pem key=receiver.key;";
    sandbox.configure(TestConf { metrics, ..DEFAULT_CONF });
    assert_contains(&sandbox.run_failing(&["-t"]), "cannot be used with its key");
}

#[test]
fn a_mistake_in_the_directive_is_refused_with_its_cause() {
    let sandbox = Sandbox::new();
    let cases = [
        ("push;", "give \"push otlp URL\""),
        ("push statsd http://@:1/;", "give \"push otlp URL\""),
        ("push remote_write every=1s;", "give \"push otlp URL\""),
        ("push otlp;", "OTEL_EXPORTER_OTLP_ENDPOINT"),
        ("push otlp @:1;", "URL must be like"),
        ("push otlp http://@:1/ every=0;", "above zero"),
        ("push otlp http://@:1/ every=1s every=2s;", "every= is given twice"),
        ("push otlp http://@:1/ evry=1s;", "the options are"),
        ("push otlp http://@:1/ header=Authorization;", "quotes and all"),
        ("push otlp http://@:1/ header=Content-Type:text/plain;", "sets the header content-type itself"),
        ("push otlp http://@:1/ label.host=$host;", "cannot have a variable"),
        ("push otlp http://@:1/ ca=test.conf;", "need an https URL"),
        ("push otlp https://@:1/ ca=test.conf;", "a PEM file with a certificate"),
        ("push otlp https://@:1/ key=test.conf;", "key= needs cert="),
        ("push remote_write http://@:1/ gzip=on;", "only otlp"),
        ("push remote_write http://@:1/ label.a.b=c;", "the label's name"),
        ("push remote_write http://@:1/ label.__name__=c;", "reserves"),
    ];
    for (metrics, cause) in cases {
        sandbox.configure(TestConf { metrics, ..DEFAULT_CONF });
        assert_contains(&sandbox.run_failing(&["-t"]), cause);
    }
}

#[test]
fn an_error_in_the_conf_does_not_show_a_secret() {
    let sandbox = Sandbox::new();
    for metrics in
        ["push otlp http://ann:hunter2(at)@:port/;", "push otlp http://@:1/ header=Authorization: hunter2;"]
    {
        sandbox.configure(TestConf { metrics, ..DEFAULT_CONF });
        let error = sandbox.run_failing(&["-t"]);
        assert!(!error.contains("hunter2"), "{error}");
    }
}
