//! A conf's own metric wins over a built-in metric that was added after the first release.

use crate::harness::{DEFAULT_CONF, Sandbox, TestConf};

#[test]
fn a_confs_own_metrics_keep_the_names_of_the_newer_built_in_ones() {
    let names = [
        "shmeter_process_cpu_seconds_total",
        "shmeter_process_resident_memory_bytes",
        "shmeter_connections_accepted_total",
        "shmeter_http_route_overflows_total",
        "shmeter_tls_certificate_expiry_timestamp_seconds",
        // This is the name of one of a built-in histogram's samples.
        "shmeter_upstream_server_duration_seconds_count",
    ];
    let metrics = names.map(|name| format!("counter {name} {{ label owner me; }}")).concat();
    let conf = TestConf { metrics: &metrics, ..DEFAULT_CONF };
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(DEFAULT_CONF);
    sandbox.reload(conf);
    sandbox.get("/");
    sandbox.reload(conf);
    sandbox.get("/");

    for name in names {
        let series = format!("{name}{{owner=\"me\"}}");
        assert_eq!(sandbox.wait_for_sum(&series, 2).with_prefix(name), [(&*series, 2.0)]);
    }
}
