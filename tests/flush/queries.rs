//! Queries of the windows that the store holds.
//!
//! Times are on the clock of the `Fleet`, which moves only when a test moves it. `set_time` and
//! `set_time_and_flush` take seconds since that clock's start, and `flushed` declares a metric with windows
//! of one minute.

use std::time::Duration;

use serde_json::{Value, json};
use shmeter::Spec;
use shmeter::query::{MAX_ROWS, Query, Step};
use shmeter::store::Millis;

use crate::harness::{Fleet, Host, MB, MINUTE, START, flushed, minute_of, on_both_stores};

const NO_LABELS: [&str; 0] = [];

fn answer(host: &Host, query: Query) -> Vec<Value> {
    host.handle().query(&query).unwrap().iter().map(|row| json!(row)).collect()
}

/// Returns the rows of an answer as text, each as `FIRST_MINUTE+MINUTES LABEL/LABEL=VALUE`. So
/// `0+2 200/a=3` covers two minutes from minute 0, and has the label values `200` and `a`, and the value 3.
/// The labels are in order of name, so `status` comes before `tenant`. A query's rows omit a label whose
/// value is empty, so the series with the empty tenant shows only its status, as in `2+1 200=16`.
fn answer_text(host: &Host, query: Query) -> String {
    let mut rows = Vec::new();
    for row in answer(host, query) {
        let minutes = row["resolution_ms"].as_i64().unwrap() / 60_000;
        let labels: Vec<&str> =
            row["labels"].as_object().unwrap().values().map(|value| value.as_str().unwrap()).collect();
        rows.push(format!("{}+{minutes} {}={}", minute_of(&row), labels.join("/"), row["value"]));
    }
    rows.join(", ")
}

/// Adds up all the series and windows of `metric` into one row, and returns that row's `fields`.
fn grand_total(host: &Host, metric: &str, fields: &[&str]) -> Value {
    let rows = answer(host, Query::new(metric).by(NO_LABELS).step(Step::All));
    fields.iter().map(|field| rows[0][field].clone()).collect()
}

#[test]
fn rows_are_picked_grouped_stepped_and_ranked() {
    on_both_stores(|fleet, store| {
        let host = Host::start(fleet.flush_without_sink(store));
        let spec = |name| flushed(name).labels(["tenant", "status"]);
        let counter = host.metrics.counter(spec("c")).unwrap();
        let gauge = host.metrics.gauge(spec("g")).unwrap();
        let summary = host.metrics.summary(spec("s")).unwrap();
        let histogram = host.metrics.histogram(spec("h").buckets([2.0])).unwrap();
        // The values are powers of two, so each sum shows which writes are in it.
        let writes = [
            (0, "a", "200", 1.0),
            (0, "b", "200", 2.0),
            (1, "a", "500", 4.0),
            (2, "a", "200", 8.0),
            (2, "", "200", 16.0),
        ];
        for (minute, tenant, status, value) in writes {
            fleet.set_time_and_flush(minute * 60, &host);
            counter.add([tenant, status], value);
            gauge.set([tenant, status], value);
            summary.observe([tenant, status], value);
            histogram.observe([tenant, status], value);
        }
        host.flush();

        let counter_cases = [
            (Query::new("c"), "0+1 200/a=1, 0+1 200/b=2, 1+1 500/a=4, 2+1 200=16, 2+1 200/a=8"),
            (Query::new("c").label("tenant", "a").label("status", "200"), "0+1 200/a=1, 2+1 200/a=8"),
            (Query::new("c").label("tenant", ""), "2+1 200=16"),
            // A range selects the windows that start in it. `START` is minute 0 in Unix milliseconds, so this
            // range begins 1 ms too late for minute 0, and ends just before minute 2.
            (Query::new("c").windows(Millis(START + 1)..Millis(START + 120_000)), "1+1 500/a=4"),
            (Query::new("c").by(NO_LABELS), "0+1 =3, 1+1 =4, 2+1 =24"),
            (
                Query::new("c").by(["status"]).step(Step::Every(2 * MINUTE)),
                "0+2 200=3, 0+2 500=4, 2+2 200=24",
            ),
            (Query::new("c").by(["tenant"]).step(Step::All).top(2), "0+3 =16, 0+3 a=13"),
        ];
        for (query, expected) in counter_cases {
            assert_eq!(answer_text(&host, query), expected);
        }
        // The gauge's rows add up the latest value of each series: 2 + 4 + 8 + 16. The 8 has replaced the 1.
        assert_eq!(answer_text(&host, Query::new("g").by(NO_LABELS).step(Step::All)), "0+3 =30");
        assert_eq!(grand_total(&host, "s", &["min", "max", "sum", "count"]), json!([1, 16, 31, 5]));
        assert_eq!(
            grand_total(&host, "h", &["buckets", "sum", "count"]),
            json!([{ "2": 2, "+Inf": 5 }, 31, 5])
        );
    });
}

#[test]
fn a_bad_query_is_refused_with_its_cause() {
    let fleet = Fleet::default();
    let mut host = Host::new(32 * MB);
    host.start_reader(fleet.flush_without_sink(fleet.memory_store()));
    let counter = host.metrics.counter(flushed("c").labels(["l"]).max_series(None)).unwrap();
    host.metrics.counter(Spec::new("unflushed")).unwrap();
    host.metrics.events(Spec::new("e")).unwrap();
    // This makes one series more than an answer may have rows.
    for index in 0..=MAX_ROWS {
        counter.inc([index.to_string()]);
    }
    host.flush();

    let cases = [
        (Query::new("unflushed"), "no metric of this name is flushed"),
        (Query::new("e"), "it is an event"),
        (Query::new("c").by(["m"]), "no label \"m\""),
        (Query::new("c").step(Step::Every(Duration::from_secs(90))), "multiple of its windows of 60s"),
        (Query::new("c").step(Step::Every(Duration::ZERO)), "multiple"),
        (Query::new("c"), "limit of 100000 rows"),
    ];
    for (query, cause) in cases {
        let error = host.handle().query(&query).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    // The limit is on the answer, not on the rows that are read for it.
    assert_eq!(host.handle().query(&Query::new("c").top(3)).unwrap().len(), 3);
}
