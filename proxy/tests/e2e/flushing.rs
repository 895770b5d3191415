//! One instance and its store.

use serde_json::json;

use shmeter_test_kit::*;

use crate::harness::*;

const COUNTER: &str = "counter c { label tenant $arg_t; flush 366d; }";

fn stored(sandbox: &Sandbox) -> f64 {
    let answer = sandbox.ask("GET", "/api/v1/query?metric=c&by=&step=all").json();
    answer["rows"].as_array().map_or(-1.0, |rows| rows.iter().map(|row| row["value"].as_f64().unwrap()).sum())
}

fn send_requests(sandbox: &Sandbox, count: u32) {
    let mut client = sandbox.client();
    (0..count).for_each(|index| assert_eq!(client.get(&format!("/?t={}", index % 3)).status, 200));
}

#[test]
fn the_memory_store_outlives_reloads_and_ships_everything_at_the_end() {
    for signal in ["quit", "stop"] {
        let sandbox = Sandbox::new();
        let metrics =
            &format!("{COUNTER} event e {{ field uri $uri; }} summary s {{ value 2; flush 366d; }}");
        let mut instance = sandbox.start(TestConf {
            metrics,
            top: "store { interval 1h; sink file rows every=1h; }",
            ..DEFAULT_CONF
        });
        assert_contains(&sandbox.log(), "not durable");
        for round in 1..=3 {
            send_requests(&sandbox, 10);
            sandbox.expect("c{", round * 10);
            sandbox.run(&["-s", "reload"]);
            assert_eq!(stored(&sandbox), f64::from(round * 10));
        }
        send_requests(&sandbox, 5);
        assert_contains(&sandbox.expect("s_count", 35).text, "# TYPE s summary\ns_sum 70\n");
        sandbox.run(&["-s", signal]);
        assert!(instance.wait().success());
        let rows = Sink::of_file(&sandbox.path("rows"));
        assert_eq!(
            [("c", "value"), ("e", ""), ("s", "sum")].map(|(name, field)| rows.total(name, field)),
            [35.0, 35.0, 70.0]
        );
        assert_eq!(rows.rows("c").len(), 3);
    }
}

#[test]
fn the_memory_store_ships_even_if_its_reader_was_told_to_leave_first() {
    let sandbox = Sandbox::new();
    let mut instance =
        sandbox.start(TestConf { metrics: COUNTER, top: "store { sink file rows; }", ..DEFAULT_CONF });
    send_requests(&sandbox, 10);
    sandbox.expect("c{", 10);
    let reader = sandbox.workers("reader")[0];
    send_signal(reader, Signal::TERM);
    wait_until("it has left", || !is_alive(reader));
    instance.signal(Signal::TERM);
    assert!(instance.wait().success());
    assert_eq!(Sink::of_file(&sandbox.path("rows")).total("c", "value"), 10.0);
}

#[test]
fn the_api_and_the_command_answer_from_the_store() {
    let sandbox = Sandbox::new();
    let metrics = &format!(
        "{COUNTER} event errors {{ field level error; field message \"$status at $arg_t\"; when $status >= 500; }}"
    );
    let _instance =
        sandbox.start(TestConf { metrics, top: "store { interval 20ms; instance edge; }", ..DEFAULT_CONF });
    send_requests(&sandbox, 10);
    sandbox.client().request("GET", "/status/503?t=\u{9b}2J", &[], b"");
    wait_until("all is flushed", || stored(&sandbox) == 11.0);
    let ask = |target: &str| sandbox.ask("GET", &format!("/api/v1/{target}")).json();
    let top = &ask("query?metric=c&top=1&from=2020-01-01T00:00:00+01:00&to=99999999999999")["rows"];
    assert_eq!(
        (top.as_array().unwrap().len(), &top[0]["labels"], &top[0]["value"]),
        (1, &json!({ "tenant": "0" }), &json!(4))
    );
    assert_eq!(ask("query?metric=c&label.tenant=1")["rows"][0]["value"], 3);
    assert_eq!(ask("query?metric=c&to=1000")["rows"], json!([]));
    wait_until("the event is flushed", || {
        ask("events?metric=errors&limit=0") == json!({ "pending": 1, "events": [] })
    });
    assert_eq!(
        ask("events?metric=errors")["events"][0]["fields"],
        json!({ "level": "error", "message": "503 at \u{9b}2J" })
    );
    let store = &ask("status")["store"];
    assert_eq!(
        [&store["kind"], &store["up"], &store["instance"]],
        [&json!("memory"), &json!(true), &json!("edge")]
    );

    for (target, cause) in [
        ("query", "\"metric\" is missing"),
        ("query?metric=c&metric=c", "given twice"),
        ("query?metric=nope", "no metric of this name"),
        ("query?metric=c&from=yesterday", "RFC 3339"),
        ("query?metric=c&from=2&to=1", "is after"),
        ("query?metric=c&step=1h", "multiple"),
        ("query?metric=c&top=0", "from 1 to"),
        ("query?metric=c&lable.tenant=1", "unexpected parameter"),
        ("events?metric=c", "not an event"),
        ("events?metric=errors&limit=100001", "limit of 100000"),
    ] {
        let response = sandbox.ask("GET", &format!("/api/v1/{target}"));
        assert_eq!(response.status, 400);
        assert_contains(response.json()["error"].as_str().unwrap(), cause);
    }

    let table = sandbox.run(&["query", "c", "--top", "4"]);
    let words: Vec<Vec<&str>> = table.lines().map(|line| line.split_whitespace().skip(1).collect()).collect();
    assert_eq!(words, [["TENANT", "VALUE"], ["0", "4"], ["1", "3"], ["2", "3"], ["\\u{9b}2J", "1"]]);
    assert_eq!(
        sandbox.run(&["query", "c", "--json", "--by"]),
        sandbox.ask("GET", "/api/v1/query?metric=c&by=").text()
    );
    assert_contains(&sandbox.run(&["query", "errors", "--events"]), "503 at \\u{9b}2J\n1 pending");
    assert_contains(&sandbox.refusal(&["query", "c", "--label", "x=1"]), "no label \"x\"");
}

#[test]
fn with_redis_down_from_the_start_it_serves_says_why_once_and_stays_small() {
    let (sandbox, mut redis) = (Sandbox::new(), Redis::start(""));
    redis.kill();
    let top = &format!("store {{ url redis://:hunter2(at){}; interval 10ms; }}", redis.address());
    let metrics = "counter c { label tenant $arg_t; flush 10ms; }";
    let _instance = sandbox.start(TestConf { metrics, top, zone: "1m", ..DEFAULT_CONF });
    let (began, reader) = (Instant::now(), sandbox.workers("reader")[0]);
    let load = Load::start(sandbox.address(PROXY_PORT), 2, |n| format!("/?t={}", n % 1000));
    let status = || sandbox.ask("GET", "/api/v1/status").json()["store"].clone();
    wait_until("the journal is full", || {
        status()["backlog_bytes"].as_f64() > status()["capacity_bytes"].as_f64().map(|all| all * 0.9)
    });
    let (memory, answered) = (private_memory(reader), load.succeeded());
    wait_until("many more are answered", || load.succeeded() > answered + 10_000);
    assert!(private_memory(reader) < memory + (4 << 20));
    let LoadTotals { succeeded: answered, failed } = load.finish();
    assert_eq!((failed, sandbox.expect("c{", answered).get("shmeter_store_up")), (0, 0.0));
    assert_eq!(sandbox.ask("GET", "/api/v1/query?metric=c").status, 503);
    wait_until("the log says why", || sandbox.log().contains("cannot flush"));
    let complaints = sandbox.log().lines().filter(|line| line.contains(&redis.address())).count();
    assert!((1..=1 + began.elapsed().as_secs() as usize / 10).contains(&complaints), "{}", sandbox.log());

    redis.restart();
    redis.execute("CONFIG SET requirepass hunter2");
    wait_until("all is flushed", || stored(&sandbox) == f64::from(answered));
    sandbox.expect("shmeter_store_up", 1);
    assert!(!sandbox.log().contains("hunter2") && !status().to_string().contains("hunter2"));
}

#[test]
fn a_reload_takes_up_another_address_and_password() {
    let (sandbox, first, second) = (Sandbox::new(), Redis::start(""), Redis::start("requirepass right"));
    let store = |url: String| format!("reader_processes 2; store {{ url {url}; interval 20ms; }}");
    let reload = |top: &str| {
        sandbox.configure(TestConf { metrics: COUNTER, top, ..DEFAULT_CONF });
        sandbox.run(&["-s", "reload"]);
        wait_until("the old workers have gone", || {
            sandbox.ask("GET", "/api/v1/status").json()["draining"] == json!([])
        });
    };
    let _instance = sandbox.start(TestConf { metrics: COUNTER, top: &store(first.url()), ..DEFAULT_CONF });
    send_requests(&sandbox, 10);
    wait_until("the first has them", || stored(&sandbox) == 10.0);
    reload(&store(format!("redis://:wrong(at){}", second.address())));
    send_requests(&sandbox, 7);
    sandbox.expect("shmeter_store_up", 0);
    reload(&store(format!("redis://:right(at){}", second.address())));
    wait_until("the second has the rest", || stored(&sandbox) == 7.0);
    reload(&store(first.url()));
    assert_eq!(stored(&sandbox), 10.0);
}

#[test]
fn the_http_sink_sends_its_headers_and_a_refused_value_is_logged() {
    let (sandbox, sink) = (Sandbox::new(), Sink::start());
    let url = sink.url.replace("://", "://user:pass(at)");
    let top =
        &format!("store {{ interval 10ms; grace 0; sink http {url}?a=b every=10ms \"header=X-Key: a b\"; }}");
    let _instance = sandbox.start(TestConf {
        metrics: "counter c { value $arg_v; label l $arg_l; flush 100ms; }",
        top,
        ..DEFAULT_CONF
    });
    ["v=1e308", "v=1e308", "v=1&l=fine"].iter().for_each(|query| drop(sandbox.get(&format!("/?{query}"))));
    wait_until("the rest ships", || sink.rows("c").iter().any(|row| row["labels"]["l"] == "fine"));
    sandbox.expect("shmeter_metric_errors_total{metric=\"c\",reason=\"store_refused\"}", 1);
    wait_until("it is logged", || sandbox.log().contains("metric c: the store refuses a change"));
    let head = sink.last_head.lock().unwrap().clone();
    for part in ["POST /rows?a=b ", "x-key: a b", "content-type: application/x-ndjson", "Basic dXNlcjpwYXNz"]
    {
        assert_contains(&head, part);
    }
}

#[test]
fn a_mistake_in_the_store_shows_no_secret() {
    let sandbox = Sandbox::new();
    for (store, cause) in [
        ("url redis://user:hunter2(at)host:port;", "the Redis URL is invalid"),
        ("url redis+sentinel://a/b?sentinel_password=hunter2&what=1;", "the Redis URL is invalid"),
        ("url redis://:hunter2(at)host; grace soon;", "not a time"),
        ("sink http ftp://host/?key=hunter2;", "its URL must be like"),
        ("sink http http://host \"header=Key hunter2\";", "NAME: VALUE"),
        ("sink http http://host header=\"Key: hunter2\" every=0;", ""),
    ] {
        sandbox.configure(TestConf { top: &format!("\nstore {{ {store} }}"), ..DEFAULT_CONF });
        let complaint = sandbox.refusal(&["-t"]);
        assert!(complaint.contains(cause) && !complaint.contains("hunter2"), "{complaint}");
    }
}
