//! The `when` directive, which decides whether a request is counted in a metric.

use crate::harness::{DEFAULT_CONF, Sandbox, TestConf};

/// The values that each condition is tried on.
const VALUES: [&str; 5] = ["", "0", "10", "1x", "9"];

/// Each condition on `$arg_v`, and those of [`VALUES`] that meet it. `$arg_w` is 9.
const CONDITIONS: [(&str, &[&str]); 9] = [
    // With no operator, a value must be neither empty nor zero.
    ("", &["10", "1x", "9"]),
    ("= 10", &["10"]),
    ("!= 10", &["", "0", "1x", "9"]),
    ("~ ^1", &["10", "1x"]),
    ("!~ ^1", &["", "0", "9"]),
    // A value that is not a number meets no numeric condition.
    ("< 10", &["0", "9"]),
    ("<= 10", &["0", "10", "9"]),
    ("> 9.5", &["10"]),
    (">= $arg_w", &["10", "9"]),
];

#[test]
fn conditions_compare_text_and_numbers() {
    // `held_total` counts the requests for which a condition held. It is declared once for each condition,
    // and its label `test` is the condition's index. It gets a series for each pair of a condition and a
    // value that meets it.
    let mut metrics = String::new();
    for (index, (condition, _)) in CONDITIONS.iter().enumerate() {
        metrics +=
            &format!("counter held_total {{ label test {index}; label v $arg_v; when $arg_v {condition}; }}");
    }
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(TestConf { metrics: &metrics, ..DEFAULT_CONF });

    let mut client = sandbox.client();
    for value in VALUES {
        client.get(&format!("/?v={value}&w=9"));
    }
    // One connection's requests are recorded in order. So once this extra request is counted, the five
    // before it have been recorded in every metric.
    client.get("/?v=last");
    let scrape = sandbox.wait_for_sum("shmeter_http_requests_total", 6);

    for (index, (condition, expected)) in CONDITIONS.into_iter().enumerate() {
        let matching: Vec<&str> = VALUES
            .into_iter()
            .filter(|value| {
                scrape.samples.contains_key(&format!("held_total{{test=\"{index}\",v=\"{value}\"}}"))
            })
            .collect();
        assert_eq!(matching, expected, "when $arg_v {condition}");
    }
}
