//! The built-in gauge of when certificates expire.
//!
//! In the text of a conf, `@` stands for the test's own loopback address.

use std::time::{SystemTime, UNIX_EPOCH};

use super::wait_for_faults;
use crate::harness::{DEFAULT_CONF, Sandbox, TestConf};

const EXPIRY: &str = "shmeter_tls_certificate_expiry_timestamp_seconds";

/// Writes `NAME.pem` and `NAME.key`, for the host `NAME.example`.
fn create_certificate(sandbox: &Sandbox, name: &str, days: u32) {
    sandbox.openssl(&format!(
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name}.example \
         -days {days} -keyout {name}.key -out {name}.pem"
    ));
}

/// Returns a line for each series, with its labels and the days that are left.
fn days_left(sandbox: &Sandbox) -> Vec<String> {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs_f64();
    let describe =
        |(series, time): (&str, f64)| format!("{} {:.0}", &series[EXPIRY.len()..], (time - now) / 86_400.0);
    sandbox.scrape().with_prefix(EXPIRY).into_iter().map(describe).collect()
}

#[test]
fn each_certificate_in_use_has_a_series_that_follows_reloads() {
    let sandbox = Sandbox::new();
    for (name, days) in [("shop", 10), ("issuer", 5), ("client", 40_000), ("metrics", 20)] {
        create_certificate(&sandbox, name, days);
    }
    sandbox.write("chain.pem", &(sandbox.read("shop.pem") + &sandbox.read("issuer.pem")));
    let _instance = sandbox.start(TestConf {
        metrics: "listen @:18083 ssl; ssl_certificate metrics.pem; ssl_certificate_key metrics.key;",
        http: "server { listen @:18082 ssl; ssl_certificate chain.pem; ssl_certificate_key shop.key; }",
        server: "location /secure {
            proxy_pass https://@:1; proxy_ssl_certificate client.pem; proxy_ssl_certificate_key client.key;
        }",
        ..DEFAULT_CONF
    });
    let expected = [
        r#"{file="chain.pem",subject="issuer.example"} 5"#,
        r#"{file="chain.pem",subject="shop.example"} 10"#,
        r#"{file="client.pem",subject="client.example"} 40000"#,
        r#"{file="metrics.pem",subject="metrics.example"} 20"#,
    ];
    assert_eq!(days_left(&sandbox), expected);
    wait_for_faults(&sandbox, &["certificate_expiring"; 2]);

    create_certificate(&sandbox, "shop", 90);
    sandbox.write("chain.pem", &sandbox.read("shop.pem"));
    sandbox.reload(TestConf {
        http: "server { listen @:18082 ssl; ssl_certificate chain.pem; ssl_certificate_key shop.key; }",
        ..DEFAULT_CONF
    });
    assert_eq!(days_left(&sandbox), [r#"{file="chain.pem",subject="shop.example"} 90"#]);
    wait_for_faults(&sandbox, &[]);
}

#[test]
fn a_certificate_that_has_expired_still_loads_and_is_a_fault() {
    let sandbox = Sandbox::new();
    create_certificate(&sandbox, "shop", 1);
    // With 0 days, the certificate ends in the second in which it is signed.
    sandbox.openssl("x509 -in shop.pem -signkey shop.key -days 0 -out expired.pem");
    let server = "listen @:18082 ssl; ssl_certificate expired.pem; ssl_certificate_key shop.key;";
    let _instance = sandbox.start(TestConf { server, ..DEFAULT_CONF });
    wait_for_faults(&sandbox, &["certificate_expired"]);
}
