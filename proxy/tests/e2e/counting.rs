//! What requests add up to.

use shmeter_test_kit::*;

use crate::harness::*;

const REQUESTS: &str = "shmeter_http_requests_total";

/// Sends requests 0 to `count` from several clients, each of which must get `expected`'s status.
fn send_all(sandbox: &Sandbox, clients: u32, count: u32, plan: impl Fn(u32) -> (String, u16) + Sync) {
    std::thread::scope(|scope| {
        for first in 0..clients {
            let plan = &plan;
            scope.spawn(move || {
                let mut client = sandbox.client();
                for (round, number) in (first..count).step_by(clients as usize).enumerate() {
                    // New connections spread the requests over the writers.
                    if round % 200 == 0 {
                        client = sandbox.client();
                    }
                    let (target, status) = plan(number);
                    assert_eq!(client.get(&target).status, status, "{target}");
                }
            });
        }
    });
}

#[test]
fn four_writers_count_a_hundred_thousand_mixed_requests_exactly() {
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(TestConf {
        writers: 4,
        top: "error_log stderr info;",
        metrics: "counter tenant_requests_total { label tenant $arg_t; label class $status_class; }
            counter writer_requests_total { label pid $pid; }
            counter cost_total { value $arg_c scale=0.25; }
            histogram latency_seconds { value $request_time; buckets 0.005 100; }",
        server: "location /refused { proxy_pass http://@:1; }
            location /late { proxy_pass http://app; proxy_read_timeout 20ms; }",
        ..DEFAULT_CONF
    });
    send_all(&sandbox, 16, 100_000, |number| {
        let (path, status) = match number % 1000 {
            0 => ("/late/hang", 504),
            1..=10 => ("/refused", 502),
            11..=30 => ("/slow/6", 200),
            31..=130 => ("/status/500", 500),
            _ => ("/", 200),
        };
        (format!("{path}?t={}&c=3", number / 1000 % 10), status)
    });

    let scrape = sandbox.expect("latency_seconds_count", 100_000);
    let by_route = |route: &str, status: u16| {
        scrape.get(&format!("{REQUESTS}{{host=\"\",route=\"{route}\",method=\"GET\",status=\"{status}\"}}"))
    };
    let counts = [by_route("/", 200), by_route("/", 500), by_route("/refused", 502), by_route("/late", 504)];
    assert_eq!(counts, [88_900.0, 10_000.0, 1000.0, 100.0]);
    for tenant in 0..10 {
        let of = |class: &str| {
            scrape.get(&format!("tenant_requests_total{{tenant=\"{tenant}\",class=\"{class}\"}}"))
        };
        assert_eq!((of("2xx"), of("5xx")), (8890.0, 1110.0));
    }
    assert_eq!(
        (scrape.with_prefix("writer_requests_total").len(), scrape.sum("writer_requests_total")),
        (4, 100_000.0)
    );
    assert_eq!(scrape.get("cost_total"), 75_000.0);
    assert!(scrape.get("latency_seconds_bucket{le=\"0.005\"}") <= 100_000.0 - 2100.0);
    assert_eq!(scrape.sum("shmeter_http_request_duration_seconds_count"), 100_000.0);
    assert_eq!(scrape.sum("shmeter_upstream_requests_total"), 100_000.0);
    assert_eq!(scrape.sum("shmeter_metric_errors_total"), 0.0);
    sandbox.expect("shmeter_http_requests_in_flight", 0).assert_promtool_accepts();
}

#[test]
fn prometheus_scrapes_it_and_answers_a_rate_query() {
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(DEFAULT_CONF);
    let prometheus = Prometheus::start(&sandbox, &[("shmeter", METRICS_PORT)], &[]);
    let query = |expression: &str| prometheus.value(expression);
    let mut sent = 0.0;
    wait_until("there is a rate", || {
        sent += 1.0;
        sandbox.get("/");
        query(&format!("sum(rate({REQUESTS}[1m]))")).is_some_and(|rate| rate > 0.0)
    });
    wait_until("it has the total", || query(&format!("sum({REQUESTS})")) == Some(sent));
    assert_eq!(query("up"), Some(1.0));
}

#[test]
fn a_full_zone_serves_every_request_keeps_the_sum_and_says_what_to_change() {
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(TestConf {
        zone: "1m",
        metrics: "counter ids_total { label id $arg_id; }",
        ..DEFAULT_CONF
    });
    sandbox.get("/?id=first");
    let began = Instant::now();
    send_all(&sandbox, 8, 49_998, |number| (format!("/?id={number}"), 200));
    sandbox.client().request("PUT", "/?id=first", &[], b"");

    let scrape = sandbox.expect("ids_total", 50_000);
    let overflow = scrape.get("ids_total{overflow=\"true\"}");
    assert_eq!(scrape.get("ids_total{id=\"first\"}"), 2.0);
    assert_eq!(
        scrape.get("shmeter_metric_errors_total{metric=\"ids_total\",reason=\"zone_full\"}"),
        overflow
    );
    assert_eq!(
        scrape.get(&format!("{REQUESTS}{{host=\"\",route=\"/\",method=\"PUT\",status=\"200\"}}")),
        1.0
    );
    assert!(scrape.get("shmeter_zone_used_bytes") > 0.99 * scrape.get("shmeter_zone_size_bytes"));

    wait_until("it is logged", || sandbox.log().contains("metric ids_total: zone_full"));
    assert_contains(&sandbox.log(), "raise the shm_zone size");
    assert!(sandbox.log().matches("ids_total").count() as u64 <= 1 + began.elapsed().as_secs() / 10);
}

#[test]
fn invented_methods_add_one_series() {
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(DEFAULT_CONF);
    let mut client = sandbox.client();
    client.get("/");
    let before = sandbox.expect(REQUESTS, 1).samples.len();
    for number in 0..2000 {
        client.request(&format!("M{number}"), "/", &[("Host", format!("host{number}").as_bytes())], b"");
    }
    let scrape =
        sandbox.expect(&format!("{REQUESTS}{{host=\"\",route=\"/\",method=\"OTHER\",status=\"200\"}}"), 2000);
    assert_eq!(scrape.samples.len(), before + 1);
}

#[test]
fn a_histogram_is_whole_in_every_scrape_while_four_writers_observe() {
    let sandbox = Sandbox::new();
    let metrics = "histogram sizes { value $arg_v scale=0.01; label kind $arg_k; }";
    let _instance = sandbox.start(TestConf { writers: 4, metrics, ..DEFAULT_CONF });
    let load = Load::start(sandbox.address(PROXY_PORT), 8, |number| {
        format!("/?v={}&k={}", number * 37 % 1200, number / 500)
    });
    load.wait_for_progress();
    for _ in 0..300 {
        let scrape = sandbox.scrape();
        assert_eq!(scrape.with_prefix("sizes_bucket").len(), 20 * scrape.with_prefix("sizes_count").len());
    }
    sandbox.expect("sizes_count", load.finish().succeeded);
}

#[test]
fn unusable_values_are_counted_as_errors_and_an_empty_one_is_not() {
    let sandbox = Sandbox::new();
    let metrics = "counter spent_total { value $http_x_cost; } histogram costs { value $http_x_cost; }";
    let _instance = sandbox.start(TestConf { metrics, ..DEFAULT_CONF });
    let mut client = sandbox.client();
    for value in ["2.5", "-3", "abc", "NaN", "1e999", "1, 2", ""] {
        client.request("GET", "/", &[("X-Cost", value.as_bytes())], b"");
    }
    client.get("/");
    let scrape = sandbox.expect(REQUESTS, 8);
    assert_eq!(
        [scrape.get("spent_total"), scrape.get("costs_sum"), scrape.get("costs_count")],
        [2.5, 2.5, 1.0]
    );
    for metric in ["spent_total", "costs"] {
        assert_eq!(
            scrape.sum(&format!("shmeter_metric_errors_total{{metric=\"{metric}\",reason=\"bad_value\"")),
            5.0
        );
    }
    scrape.assert_promtool_accepts();
}

#[test]
fn absent_invalid_and_awkward_label_values_give_a_valid_scrape() {
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(TestConf {
        metrics: "counter tenants_total { label tenant $http_x_tenant; }",
        ..DEFAULT_CONF
    });
    let mut client = sandbox.client();
    for value in [&b"\xff\xfe"[..], b"\xfe\xff", b"", b"a\"} 1 \\"] {
        client.request("GET", "/", &[("X-Tenant", value)], b"");
    }
    client.request("GET", "/", &[("X_Tenant", b"smuggled")], b"");
    let scrape = sandbox.expect("tenants_total", 5);
    let expected = [
        ("tenants_total{tenant=\"\"}", 2.0),
        (r#"tenants_total{tenant="a\"} 1 \\"}"#, 1.0),
        ("tenants_total{tenant=\"\u{fffd}\u{fffd}\"}", 2.0),
    ];
    assert_eq!(scrape.with_prefix("tenants_total"), expected);
    scrape.assert_promtool_accepts();
}

#[test]
fn before_any_traffic_the_metrics_are_there_at_zero() {
    let sandbox = Sandbox::new();
    let metrics = "counter plain_total { } gauge level { value $arg_v; } histogram sizes { value $arg_v; }";
    let _instance = sandbox.start(TestConf { metrics, ..DEFAULT_CONF });
    let scrape = sandbox.scrape();
    for series in [
        "plain_total",
        "level",
        "sizes_count",
        "shmeter_http_requests_in_flight",
        "shmeter_http_connections{state=\"waiting\"}",
        "shmeter_worker_restarts_total{role=\"writer\"}",
        "shmeter_zone_stalled_writers",
        "shmeter_metric_errors_total{metric=\"plain_total\",reason=\"bad_value\"}",
    ] {
        assert_eq!(scrape.get(series), 0.0);
    }
    assert_eq!(scrape.sum("shmeter_upstream_server_up") + scrape.sum("shmeter_build_info"), 2.0);
    assert_contains(&scrape.text, "# TYPE shmeter_http_requests_total counter");
    scrape.assert_promtool_accepts();
}

#[test]
fn a_client_that_leaves_first_is_counted_once_as_499() {
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(DEFAULT_CONF);
    let client = sandbox.client().start_get("/gate");
    sandbox.expect("shmeter_http_requests_in_flight", 1);
    drop(client);
    sandbox.expect(&format!("{REQUESTS}{{host=\"\",route=\"/\",method=\"GET\",status=\"499\"}}"), 1);
    sandbox.get("/open");
    assert_eq!(sandbox.expect(REQUESTS, 2).sum("shmeter_upstream_server_up"), 1.0);
}

#[test]
fn in_flight_gauges_return_to_zero_however_a_request_ends() {
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(TestConf {
        metrics: "gauge open { in_flight; label route $route; when $request_method = GET; }",
        server: "location /refused { proxy_pass http://@:1; }
            location /late { proxy_pass http://app; proxy_read_timeout 50ms; }",
        ..DEFAULT_CONF
    });
    let hanging: Vec<Client> = (0..5).map(|_| sandbox.client().start_get("/hang")).collect();
    sandbox.expect("open{route=\"/\"}", 5);
    sandbox.expect("shmeter_http_connections{state=\"writing\"}", 5);
    assert_eq!(["/refused", "/late/hang", "/drop"].map(|target| sandbox.get(target).status), [502, 504, 502]);
    drop(hanging);
    assert_eq!(sandbox.expect("open", 0).with_prefix("open").len(), 3);
    sandbox.expect("shmeter_http_requests_in_flight", 0);
    sandbox.expect("shmeter_http_connections", 0);
}

#[test]
fn connections_are_counted_by_state() {
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(DEFAULT_CONF);
    let (mut idle, mut halfway, _busy) =
        (sandbox.client(), sandbox.client(), sandbox.client().start_get("/hang"));
    idle.get("/");
    halfway.send("GET / HTTP/1.1\r\nHo");
    wait_until("each is in its state", || {
        sandbox.scrape().with_prefix("shmeter_http_connections").iter().all(|(_, count)| *count == 1.0)
    });
    assert_eq!(halfway.send("st: test\r\n\r\n").receive().status, 200);
    sandbox.expect("shmeter_http_connections{state=\"waiting\"}", 2);
}

#[test]
fn an_upgraded_connection_counts_as_101_and_has_no_duration() {
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(DEFAULT_CONF);
    let mut client = sandbox.client();
    let headers: [(&str, &[u8]); 2] = [("Connection", b"Upgrade"), ("Upgrade", b"websocket")];
    assert_eq!(client.request("GET", "/upgrade", &headers, b"").status, 101);
    assert_eq!(client.send("HTTP/1.1 299 Echoed\r\n\r\n").receive().status, 299);
    drop(client);
    let scrape =
        sandbox.expect(&format!("{REQUESTS}{{host=\"\",route=\"/\",method=\"GET\",status=\"101\"}}"), 1);
    assert!(!scrape.text.contains("duration_seconds_count"));
}

#[test]
fn expired_series_are_reclaimed_by_the_reader_alone_with_nobody_scraping() {
    let sandbox = Sandbox::new();
    let metrics = "reclaim_interval 50ms; counter ids_total { label id $arg_id; expire 1s; }";
    let _instance = sandbox.start(TestConf { metrics, ..DEFAULT_CONF });
    send_all(&sandbox, 4, 1000, |number| (format!("/?id={number}"), 200));
    // With the writers idle and then stopped, it can only be the reader's work.
    sandbox.expect("shmeter_http_connections", 0);
    sandbox.workers("writer").into_iter().for_each(|pid| send_signal(pid, Signal::STOP));
    wait_until("they are reclaimed", || sandbox.dump().sum("shmeter_series_reclaimed_total") == 1000.0);
    assert_eq!(sandbox.dump().with_prefix("ids_total"), []);
}

#[test]
fn blocks_of_one_name_feed_one_metric_and_builtin_off_frees_the_names() {
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(TestConf {
        metrics: "prefix nginx_; builtin off;
            counter nginx_http_requests_total { label way in; label host $host; value 2; }
            counter nginx_http_requests_total { label host $host; label way out; when $status >= 500; }",
        server: "location /quiet { record off; return 500; }",
        ..DEFAULT_CONF
    });
    let mut client = sandbox.client();
    for target in ["/quiet", "/", "/status/503"] {
        client.get(target);
    }
    let scrape = sandbox.expect("nginx_http_requests_total", 5);
    assert_eq!(scrape.get("nginx_http_requests_total{way=\"out\",host=\"test\"}"), 1.0);
    assert_eq!(scrape.with_prefix("nginx_http_connections").len(), 3);
    assert!(!scrape.text.contains("shmeter_") && !scrape.text.contains("upstream_"));
}
