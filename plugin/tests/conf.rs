//! Loading a conf with `shmeter-pingora` alone, without the reverse proxy. The tests of `shmeter-proxy` cover
//! each directive's own errors.

use shmeter::Metrics;
use shmeter_pingora::{Conf, ConfError, Plugin};

/// Loads `text` as the conf of a program that sets one variable of its own, `$plan`.
fn load(text: &str) -> Result<Conf, ConfError> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("test.conf");
    std::fs::write(&path, text).unwrap();
    Conf::load_with_variables(&path, ["plan"])
}

fn error_of(text: &str) -> String {
    load(text).err().expect("the conf is refused").to_string()
}

#[test]
fn a_conf_may_declare_metrics_with_maps_and_the_programs_variables() {
    let text = "
        shm_zone size=1m path=test.zone;
        metrics { counter hits_total { label tier $tier; } }
        usage { tenant $http_x_tenant; flow requests; }
        http { map $plan $tier { default free; gold paid; } }";
    let conf = load(text).unwrap();

    let folder = tempfile::tempdir().unwrap();
    // `Plugin::from_conf` uses the zone that it is given, and does not open the conf's `shm_zone`.
    let metrics = Metrics::open(folder.path().join("test.zone"), 1 << 20).unwrap();
    Plugin::from_conf(&metrics, &conf).unwrap();
    let declared = metrics.list().unwrap();
    let hits = declared.iter().find(|metric| metric.name == "hits_total").unwrap();
    assert_eq!(hits.labels, ["tier"]);
}

#[test]
fn a_directive_of_the_reverse_proxy_is_refused_and_not_ignored() {
    for text in ["http { server { deny all; } }", "http { deny all; }", "worker_processes 2;"] {
        let error = error_of(text);
        assert!(error.contains("test.conf:1: ") && error.contains("shmeter-proxy"), "{error}");
    }
}

#[test]
fn a_misspelt_directive_still_gets_a_suggestion() {
    let error = error_of("metrcis { }");
    assert!(error.contains("did you mean \"metrics\"?"), "{error}");
}

#[test]
#[cfg(not(feature = "redis"))]
fn a_redis_store_needs_its_feature() {
    // Loading a conf connects to nothing, so any address will do.
    let error = error_of("store { url redis://127.0.0.1:1; }");
    assert!(error.contains("no Redis support"), "{error}");
}

#[test]
#[cfg(not(feature = "http-sink"))]
fn an_http_sink_needs_its_feature() {
    let error = error_of("store { sink http http://127.0.0.1:1/; }");
    assert!(error.contains("\"http-sink\" feature"), "{error}");
}

#[test]
#[cfg(not(feature = "push"))]
fn a_push_needs_its_feature() {
    let error = error_of("metrics { push otlp http://127.0.0.1:1/; }");
    assert!(error.contains("\"push\" feature"), "{error}");
}

#[test]
#[cfg(not(feature = "tls"))]
fn a_certificate_needs_its_feature() {
    let error = error_of("metrics { ssl_certificate a.pem; ssl_certificate_key a.key; }");
    assert!(error.contains("\"tls\" feature"), "{error}");
}
