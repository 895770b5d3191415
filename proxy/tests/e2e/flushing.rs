//! One instance and its store.

use serde_json::json;

use crate::harness::servers::Redis;
use crate::harness::*;

const COUNTER: &str = "counter c { label tenant $arg_t; flush 366d; }";

fn stored(site: &Site) -> f64 {
    let answer = site.ask("GET", "/api/v1/query?metric=c&by=&step=all").json();
    answer["rows"].as_array().map_or(-1.0, |rows| rows.iter().map(|row| row["value"].as_f64().unwrap()).sum())
}

fn send_requests(site: &Site, count: u32) {
    let mut client = site.client();
    (0..count).for_each(|index| assert_eq!(client.get(&format!("/?t={}", index % 3)).status, 200));
}

#[test]
fn the_memory_store_outlives_reloads_and_ships_everything_at_the_end() {
    for signal in ["quit", "stop"] {
        let site = Site::new();
        let metrics =
            &format!("{COUNTER} event e {{ field uri $uri; }} summary s {{ value 2; flush 366d; }}");
        let mut instance =
            site.start(Parts { metrics, top: "store { interval 1h; sink file rows every=1h; }", ..PLAIN });
        assert_has(&site.log(), "not durable");
        for round in 1..=3 {
            send_requests(&site, 10);
            site.expect("c{", round * 10);
            site.run(&["-s", "reload"]);
            assert_eq!(stored(&site), f64::from(round * 10));
        }
        send_requests(&site, 5);
        assert_has(&site.expect("s_count", 35).text, "# TYPE s summary\ns_sum 70\n");
        site.run(&["-s", signal]);
        assert!(instance.wait().success());
        let rows = Sink::of_file(&site.path("rows"));
        assert_eq!(
            [("c", "value"), ("e", ""), ("s", "sum")].map(|(name, field)| rows.total(name, field)),
            [35.0, 35.0, 70.0]
        );
        assert_eq!(rows.rows("c").len(), 3);
    }
}

#[test]
fn the_memory_store_ships_even_if_its_reader_was_told_to_leave_first() {
    let site = Site::new();
    let mut instance = site.start(Parts { metrics: COUNTER, top: "store { sink file rows; }", ..PLAIN });
    send_requests(&site, 10);
    site.expect("c{", 10);
    let reader = site.workers("reader")[0];
    send(reader, Signal::TERM);
    wait_until("it has left", || !is_alive(reader));
    instance.signal(Signal::TERM);
    assert!(instance.wait().success());
    assert_eq!(Sink::of_file(&site.path("rows")).total("c", "value"), 10.0);
}

#[test]
fn the_api_and_the_command_answer_from_the_store() {
    let site = Site::new();
    let metrics = &format!(
        "{COUNTER} event errors {{ field level error; field message \"$status at $arg_t\"; when $status >= 500; }}"
    );
    let _instance = site.start(Parts { metrics, top: "store { interval 20ms; instance edge; }", ..PLAIN });
    send_requests(&site, 10);
    site.client().request("GET", "/status/503?t=\u{9b}2J", &[], b"");
    wait_until("all is flushed", || stored(&site) == 11.0);
    let ask = |target: &str| site.ask("GET", &format!("/api/v1/{target}")).json();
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
        let response = site.ask("GET", &format!("/api/v1/{target}"));
        assert_eq!(response.status, 400);
        assert_has(response.json()["error"].as_str().unwrap(), cause);
    }

    let table = site.run(&["query", "c", "--top", "4"]);
    let words: Vec<Vec<&str>> = table.lines().map(|line| line.split_whitespace().skip(1).collect()).collect();
    assert_eq!(words, [["TENANT", "VALUE"], ["0", "4"], ["1", "3"], ["2", "3"], ["\\u{9b}2J", "1"]]);
    assert_eq!(
        site.run(&["query", "c", "--json", "--by"]),
        site.ask("GET", "/api/v1/query?metric=c&by=").text()
    );
    assert_has(&site.run(&["query", "errors", "--events"]), "503 at \\u{9b}2J\n1 pending");
    assert_has(&site.refusal(&["query", "c", "--label", "x=1"]), "no label \"x\"");
}

#[test]
fn with_redis_down_from_the_start_it_serves_says_why_once_and_stays_small() {
    let (site, mut redis) = (Site::new(), Redis::start(""));
    redis.kill();
    let top = &format!("store {{ url redis://:hunter2(at){}; interval 10ms; }}", redis.address());
    let metrics = "counter c { label tenant $arg_t; flush 10ms; }";
    let _instance = site.start(Parts { metrics, top, zone: "1m", ..PLAIN });
    let (began, reader) = (Instant::now(), site.workers("reader")[0]);
    let load = Load::start(site.address(PROXY), 2, |n| format!("/?t={}", n % 1000));
    let status = || site.ask("GET", "/api/v1/status").json()["store"].clone();
    wait_until("the journal is full", || {
        status()["backlog_bytes"].as_f64() > status()["capacity_bytes"].as_f64().map(|all| all * 0.9)
    });
    let (memory, answered) = (memory_of(reader), load.answered());
    wait_until("many more are answered", || load.answered() > answered + 10_000);
    assert!(memory_of(reader) < memory + (4 << 20));
    let (answered, failed) = load.finish();
    assert_eq!((failed, site.expect("c{", answered).get("shmeter_store_up")), (0, 0.0));
    assert_eq!(site.ask("GET", "/api/v1/query?metric=c").status, 503);
    wait_until("the log says why", || site.log().contains("cannot flush"));
    let complaints = site.log().lines().filter(|line| line.contains(&redis.address())).count();
    assert!((1..=1 + began.elapsed().as_secs() as usize / 10).contains(&complaints), "{}", site.log());

    redis.restart();
    redis.tell("CONFIG SET requirepass hunter2");
    wait_until("all is flushed", || stored(&site) == f64::from(answered));
    site.expect("shmeter_store_up", 1);
    assert!(!site.log().contains("hunter2") && !status().to_string().contains("hunter2"));
}

#[test]
fn a_reload_takes_up_another_address_and_password() {
    let (site, first, second) = (Site::new(), Redis::start(""), Redis::start("requirepass right"));
    let store = |url: String| format!("reader_processes 2; store {{ url {url}; interval 20ms; }}");
    let reload = |top: &str| {
        site.configure(Parts { metrics: COUNTER, top, ..PLAIN });
        site.run(&["-s", "reload"]);
        wait_until("the old workers have gone", || {
            site.ask("GET", "/api/v1/status").json()["draining"] == json!([])
        });
    };
    let _instance = site.start(Parts { metrics: COUNTER, top: &store(first.url()), ..PLAIN });
    send_requests(&site, 10);
    wait_until("the first has them", || stored(&site) == 10.0);
    reload(&store(format!("redis://:wrong(at){}", second.address())));
    send_requests(&site, 7);
    site.expect("shmeter_store_up", 0);
    reload(&store(format!("redis://:right(at){}", second.address())));
    wait_until("the second has the rest", || stored(&site) == 7.0);
    reload(&store(first.url()));
    assert_eq!(stored(&site), 10.0);
}

#[test]
fn the_http_sink_sends_its_headers_and_a_refused_value_is_logged() {
    let (site, sink) = (Site::new(), Sink::start());
    let url = sink.url.replace("://", "://user:pass(at)");
    let top =
        &format!("store {{ interval 10ms; grace 0; sink http {url}?a=b every=10ms \"header=X-Key: a b\"; }}");
    let _instance = site.start(Parts {
        metrics: "counter c { value $arg_v; label l $arg_l; flush 100ms; }",
        top,
        ..PLAIN
    });
    ["v=1e308", "v=1e308", "v=1&l=fine"].iter().for_each(|query| drop(site.get(&format!("/?{query}"))));
    wait_until("the rest ships", || sink.rows("c").iter().any(|row| row["labels"]["l"] == "fine"));
    site.expect("shmeter_metric_errors_total{metric=\"c\",reason=\"store_refused\"}", 1);
    wait_until("it is logged", || site.log().contains("metric c: the store refuses a change"));
    let head = sink.last_head.lock().unwrap().clone();
    for part in ["POST /rows?a=b ", "x-key: a b", "content-type: application/x-ndjson", "Basic dXNlcjpwYXNz"]
    {
        assert_has(&head, part);
    }
}

#[test]
fn a_mistake_in_the_store_shows_no_secret() {
    let site = Site::new();
    for (store, cause) in [
        ("url redis://user:hunter2(at)host:port;", "the Redis URL is invalid"),
        ("url redis+sentinel://a/b?sentinel_password=hunter2&what=1;", "the Redis URL is invalid"),
        ("url redis://:hunter2(at)host; grace soon;", "not a time"),
        ("sink http ftp://host/?key=hunter2;", "its URL must be like"),
        ("sink http http://host \"header=Key hunter2\";", "NAME: VALUE"),
        ("sink http http://host header=\"Key: hunter2\" every=0;", ""),
    ] {
        site.configure(Parts { top: &format!("\nstore {{ {store} }}"), ..PLAIN });
        let complaint = site.refusal(&["-t"]);
        assert!(complaint.contains(cause) && !complaint.contains("hunter2"), "{complaint}");
    }
}
