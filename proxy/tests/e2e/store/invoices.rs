//! What an invoice needs from the API and from `shmeter usage`: months, ranges of days, resources, CSV,
//! rounding, and the events behind a disputed figure.

use jiff::civil::Date;
use serde_json::json;
use shmeter_test_kit::{Redis, wait_until};

use crate::harness::{DEFAULT_CONF, Sandbox, TestConf, assert_bad_request, assert_contains, avoid_midnight};

const USAGE_BLOCK: &str = "usage { tenant $arg_t; resource $arg_r; flow requests; }";

/// Returns today's date in UTC, which then stays the same for the length of a test.
fn today() -> Date {
    avoid_midnight();
    jiff::tz::Offset::UTC.to_datetime(jiff::Timestamp::now()).date()
}

fn month_of(date: Date) -> String {
    date.strftime("%Y-%m").to_string()
}

/// Sends a request with each of `queries`, and waits until all have been metered.
fn send_all(sandbox: &Sandbox, queries: impl IntoIterator<Item = impl AsRef<str>>) {
    let mut client = sandbox.client();
    let mut count: u32 = 0;
    for query in queries {
        client.get(&format!("/?{}", query.as_ref()));
        count += 1;
    }
    sandbox.wait_for_sum("shmeter_http_requests_total", count);
}

/// Runs `shmeter` with `args`, asserts that it succeeds, and returns its standard error.
fn warnings_of(sandbox: &Sandbox, args: &[&str]) -> String {
    let output = sandbox.command(args).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn a_month_and_a_range_are_read_by_tenant_or_by_resource_and_say_whether_they_are_final() {
    let today = today();
    let month = month_of(today);
    let last_month = month_of(today.first_of_month().yesterday().unwrap());
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(TestConf { top: USAGE_BLOCK, ..DEFAULT_CONF });
    send_all(&sandbox, ["t=acme&r=shop", "t=acme&r=shop", "t=acme&r==1", "t=initech"]);

    let page = sandbox.api(&format!("usage?month={month}"));
    assert_eq!(
        page["tenants"][0],
        json!({"tenant": "acme", "resources": 2, "stocks": {}, "flows": {"requests": 3}})
    );
    assert_eq!(page["month"], month);
    assert_eq!(page["to"], today.last_of_month().to_string());
    assert_eq!(page["final"], false);
    wait_until("last month is final", || sandbox.api(&format!("usage?month={last_month}"))["final"] == true);
    assert_eq!(sandbox.api(&format!("usage/acme?month={last_month}"))["final"], true);

    let yesterday = today.yesterday().unwrap().to_string();
    let range = format!("from={yesterday}&to={today}");
    let by_resource = sandbox.api(&format!("usage?{range}&by=resource"));
    assert_eq!(
        by_resource["tenants"][0]["breakdown"],
        sandbox.api(&format!("usage/acme?{range}"))["breakdown"]
    );
    assert_eq!(by_resource["tenants"][0]["breakdown"][1]["flows"]["requests"], 2);

    let csv = r#""tenant","resource","requests"
"acme","'=1",1
"acme","shop",2
"initech","",1
"#;
    assert_eq!(sandbox.reader_get(&format!("/api/v1/usage?{range}&by=resource&format=csv")).text(), csv);
    assert_eq!(sandbox.run(&["usage", "--month", &month, "--by", "resource", "--csv"]), csv);
    assert_contains(&warnings_of(&sandbox, &["usage", "--month", &month, "--csv"]), "is not final");
    assert_eq!(warnings_of(&sandbox, &["usage", "--month", &last_month, "--csv"]), "");

    let table = sandbox.run(&["usage", "--from", &yesterday, "--to", &today.to_string(), "--by", "resource"]);
    let words = table.split_whitespace().collect::<Vec<_>>().join(" ");
    assert_contains(&words, "TENANT RESOURCE REQUESTS acme =1 1 acme shop 2 initech");
    assert_contains(&words, &format!("days {yesterday} to {today}, not final"));
    assert_contains(
        &sandbox.run(&["usage", "acme", "--month", &last_month]),
        &format!("month {last_month}, final"),
    );

    for (query, cause) in [
        ("month=2026-13", "is not a month"),
        ("month=2026-1", "is not a month"),
        ("month=1999-01", "keep_months"),
        ("month=9999-12", "in the future"),
        ("from=1999-01-01&to=9999-12-31", "past the limit of keep"),
        ("from=2026-01-02&to=2026-01-01", "is after"),
        ("from=2026-01-02", "is missing"),
        ("day=2026-01-02&month=2026-01", "only one period"),
        ("by=tenant", "resource"),
    ] {
        assert_bad_request(&sandbox.reader_get(&format!("/api/v1/usage?{query}")), cause);
    }
}

#[test]
fn the_csv_of_the_command_has_every_page_under_one_row_of_titles() {
    let month = month_of(today());
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(TestConf { top: USAGE_BLOCK, ..DEFAULT_CONF });
    // A page has 500 tenants. These names are escaped in the table, and must be encoded in the next request.
    send_all(&sandbox, (0..510).map(|index| format!("t=+{index:03}%")));

    let rows: String = (0..510).map(|index| format!("\"'+{index:03}%\",1,1\n")).collect();
    let titles = "\"tenant\",\"resources\",\"requests\"\n";
    assert_eq!(sandbox.run(&["usage", "--month", &month, "--csv"]), format!("{titles}{rows}"));
    assert_eq!(sandbox.run(&["usage", "--month", &month]).lines().count(), 1 + 510 + 1);
}

#[test]
fn a_fraction_is_metered_as_round_says_and_the_month_survives_a_reload() {
    let month = month_of(today());
    let sandbox = Sandbox::new();
    let top = "usage {
        tenant acme;
        flow up      { value $arg_seconds scale=1000 round=up; }
        flow down    { value $arg_seconds round=down scale=1000; }
        flow nearest { value $arg_seconds scale=1000 round=nearest; }
    }";
    let conf = TestConf { top, ..DEFAULT_CONF };
    let _instance = sandbox.start(conf);
    send_all(&sandbox, ["seconds=0.0004", "seconds=0.0106", "seconds=0.1"]);

    let flows = || sandbox.api(&format!("usage/acme?month={month}"))["flows"].take();
    assert_eq!(flows(), json!({"up": 112, "down": 110, "nearest": 111}));
    sandbox.reload(conf);
    assert_eq!(flows(), json!({"up": 112, "down": 110, "nearest": 111}));
}

#[test]
fn checking_a_conf_warns_of_fractions_that_would_be_dropped_and_of_months_of_30_days() {
    let sandbox = Sandbox::new();
    let configure = |value: &str| {
        let top = format!("usage {{ tenant a; flow ms {{ value {value}; }} }}");
        sandbox.configure(TestConf { top: &top, ..DEFAULT_CONF });
    };
    for (value, warns) in [
        ("$request_time scale=1000", true),
        ("${upstream_response_time}", true),
        ("$bytes_sent scale=0.001", true),
        ("$request_time scale=1000 round=up", false),
        ("$request_time scale=1000000", false),
        ("$bytes_sent", false),
        ("1.5 round=down", false),
    ] {
        configure(value);
        assert_eq!(warnings_of(&sandbox, &["-t"]).contains("round="), warns, "{value}");
    }
    for (value, cause) in [("1 round=half", "\"nearest\""), ("1 round=up round=up", "repeats an option")] {
        configure(value);
        assert_contains(&sandbox.run_failing(&["-t"]), cause);
    }

    for (window, warns) in [("1M", true), ("1m", false), ("30d", false)] {
        let metrics = format!("counter calls_total {{ flush {window}; }}");
        sandbox.configure(TestConf { metrics: &metrics, ..DEFAULT_CONF });
        let warnings = warnings_of(&sandbox, &["-t"]);
        assert_eq!(warnings.contains("30 days") && warnings.contains("usage --month"), warns, "{window}");
    }
}

#[test]
fn events_are_filtered_by_field_before_the_limit_applies() {
    let redis = Redis::start("");
    for top in [String::new(), format!("store {{ url {}; interval 20ms; }}", redis.url())] {
        let sandbox = Sandbox::new();
        let metrics = "event calls { field tenant $arg_t; field model $arg_m; }";
        let _instance = sandbox.start(TestConf { top: &top, metrics, ..DEFAULT_CONF });
        // The events of `acme` come after more of another tenant's than a store reads in one step.
        let others = std::iter::repeat_n("t=initech&m=small", 300);
        send_all(&sandbox, others.chain(["t=acme&m=small", "t=acme&m=large", "t=acme"]));
        wait_until("the events are stored", || sandbox.api("events?metric=calls&limit=0")["pending"] == 303);

        let count = |query: &str| {
            sandbox.api(&format!("events?metric=calls&{query}"))["events"].as_array().unwrap().len()
        };
        assert_eq!(count("field.tenant=acme"), 3);
        assert_eq!(count("field.tenant=acme&limit=2"), 2);
        assert_eq!(count("field.tenant=initech&limit=260"), 260);
        assert_eq!(count("field.tenant=acme&field.model=small"), 1);
        assert_eq!(count("field.model="), 1);
        assert_eq!(count("field.tenant=acme&to=0"), 0);
        assert_bad_request(&sandbox.reader_get("/api/v1/events?metric=calls&field.tennant=a"), "tennant");

        let table = sandbox.run(&["query", "calls", "--events", "--field", "model=large"]);
        assert!(table.contains("acme") && !table.contains("small"), "{table}");
    }
}
