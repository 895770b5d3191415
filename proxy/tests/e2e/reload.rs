//! Reloading, and shutting down.

use std::net::TcpStream;
use std::os::unix::net::UnixDatagram;

use shmeter_test_kit::*;

use crate::harness::*;

const REQUESTS: &str = "shmeter_http_requests_total";
const SUCCESSFUL: &str = "shmeter_config_last_reload_successful";

fn reload(sandbox: &Sandbox, parts: TestConf) {
    sandbox.configure(parts);
    sandbox.run(&["-s", "reload"]);
}

#[test]
fn reloads_under_load_fail_no_request_and_lose_no_count() {
    let sandbox = Sandbox::new();
    let instance = sandbox.start(TestConf { metrics: "counter all_total { }", ..DEFAULT_CONF });
    let load = Load::start(sandbox.address(PROXY_PORT), 8, |number| {
        if number % 50 == 0 { "/slow/20" } else { "/" }.into()
    });
    let scrapes = Load::start(sandbox.address(METRICS_PORT), 2, |_| "/metrics".into());
    for round in 0..20 {
        load.wait_for_progress();
        let metrics = format!("counter all_total {{ }} counter round{round}_total {{ label uri $uri; }}");
        let top = format!("reader_processes {};", 1 + round % 2);
        let server = format!("listen @:{};", 18100 + round % 3);
        reload(
            &sandbox,
            TestConf {
                writers: 1 + round % 3,
                top: &top,
                metrics: &metrics,
                server: &server,
                ..DEFAULT_CONF
            },
        );
        assert_eq!(
            (sandbox.workers("writer").len() as u32, sandbox.workers("reader").len() as u32),
            (1 + round % 3, 1 + round % 2)
        );
    }
    let LoadTotals { succeeded: answered, failed } = load.finish();
    assert_eq!((failed, scrapes.finish().failed), (0, 0));
    sandbox.expect("all_total", answered);
    assert_eq!(sandbox.expect(REQUESTS, answered).sum("shmeter_worker_restarts_total"), 0.0);
    wait_until("the old workers have left", || instance.children().len() == 4);
}

#[test]
fn a_reload_adds_and_removes_listeners_and_upstream_servers() {
    let sandbox = Sandbox::new();
    let old = "server { listen @:18082; location / { proxy_pass http://@:18081; } }";
    let _instance = sandbox.start(TestConf { http: old, ..DEFAULT_CONF });
    let open = Client::new(sandbox.address(18082)).start_get("/gate");
    sandbox.expect("shmeter_http_requests_in_flight", 1);
    assert_eq!(sandbox.scrape().with_prefix("shmeter_upstream_server_up").len(), 2);

    reload(&sandbox, TestConf { http: "server { listen @:18083; return 200 new; }", ..DEFAULT_CONF });
    assert_eq!(Client::new(sandbox.address(18083)).get("/").text(), "new");
    assert!(TcpStream::connect(sandbox.address(18082)).is_err());
    sandbox.get("/open");
    assert_eq!({ open }.receive().status, 200);
    sandbox.expect(REQUESTS, 3);
    wait_until("the old server's series go", || {
        !sandbox.scrape().text.contains(&format!("upstream=\"{}", sandbox.ip))
    });
}

#[test]
fn a_new_shape_starts_afresh_while_old_workers_drain_and_others_keep_their_values() {
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(TestConf {
        metrics: "histogram sizes { value 1; buckets 1; } counter by { label a 1; } counter kind { }
            counter same_total { label a 1; label b 2; help Old; }",
        ..DEFAULT_CONF
    });
    sandbox.get("/");
    let open = sandbox.client().start_get("/gate");
    wait_until("one is done and one open", || sandbox.scrape().sum("same_total") == 1.0);
    sandbox.expect("shmeter_http_requests_in_flight", 1);

    let metrics = "histogram sizes { value 1; buckets 2; } counter by { label b 1; } gauge kind { value 7; }
        counter same_total { label b 2; label a 1; help New; expire 1h; max_series 5; }";
    reload(
        &sandbox,
        TestConf { metrics, server: "location /open { record off; proxy_pass http://app; }", ..DEFAULT_CONF },
    );
    sandbox.get("/open");
    assert_eq!({ open }.receive().status, 200);
    let scrape = sandbox.expect("same_total{a=\"1\",b=\"2\"}", 2);
    assert_eq!(
        scrape.with_prefix("sizes_bucket"),
        [("sizes_bucket{le=\"+Inf\"}", 0.0), ("sizes_bucket{le=\"2\"}", 0.0)]
    );
    assert_eq!((scrape.with_prefix("by"), scrape.get("kind")), (vec![], 0.0));
    assert_contains(&scrape.text, "# TYPE kind gauge");
    assert_contains(&scrape.text, "# HELP same_total New");
}

#[test]
fn a_removed_metric_leaves_the_scrape_at_once_and_its_room_returns() {
    let sandbox = Sandbox::new();
    let plain = TestConf { metrics: "reclaim_interval 50ms;", ..DEFAULT_CONF };
    let _instance = sandbox.start(plain);
    sandbox.get("/");
    let empty = sandbox.expect(REQUESTS, 1).get("shmeter_zone_used_bytes");
    reload(&sandbox, TestConf { metrics: "histogram sizes { value 1; label id $arg_id; }", ..DEFAULT_CONF });
    let mut client = sandbox.client();
    (0..2000).for_each(|id| drop(client.get(&format!("/?id={id}"))));
    assert!(sandbox.expect("sizes_count", 2000).get("shmeter_zone_used_bytes") > empty + 400_000.0);

    reload(&sandbox, plain);
    assert!(!sandbox.scrape().text.contains("sizes"));
    // Its tables' descriptions stay until the next reload.
    wait_until("the room returns", || sandbox.scrape().get("shmeter_zone_used_bytes") <= empty + 2000.0);
}

#[test]
fn a_reload_that_fails_names_the_cause_and_changes_nothing() {
    let sandbox = Sandbox::new();
    let good = TestConf { zone: "1m", metrics: "counter kept_total { }", ..DEFAULT_CONF };
    let instance = sandbox.start(good);
    let writers = sandbox.workers("writer");
    let huge: String =
        (0..400).map(|index| format!("histogram h{index} {{ value 1; label l 1; }}")).collect();
    let huge = format!("gauge kept_total {{ value 1; }} {huge}");
    let cases = [
        (
            TestConf { metrics: "counter kept_total { lable a b; }", ..good },
            "test.conf:2: unknown directive \"lable\"",
        ),
        (TestConf { http: "server {", ..good }, "never closed"),
        (TestConf { zone: "2m", ..good }, "shm_zone size takes a restart"),
        (TestConf { server: "listen @:18081;", ..good }, "Address already in use"),
        (TestConf { top: "error_log missing/error.log;", ..good }, "cannot open the log"),
        (TestConf { metrics: &huge, ..good }, "no room to declare"),
    ];
    for (count, (parts, cause)) in (1..).zip(cases) {
        sandbox.configure(parts);
        assert_contains(&sandbox.refusal(&["-s", "reload"]), cause);
        assert_contains(&sandbox.log(), cause);
        sandbox.get("/");
        assert_eq!(sandbox.expect("kept_total", count).get(SUCCESSFUL), 0.0);
    }
    assert_eq!(sandbox.workers("writer"), writers);
    sandbox.configure(good);
    instance.signal(Signal::HUP);
    assert_eq!(sandbox.expect(SUCCESSFUL, 1).get("kept_total"), 6.0);
}

#[test]
fn on_sigterm_it_turns_unready_accepts_for_the_delay_and_drains() {
    let sandbox = Sandbox::new();
    let mut instance = sandbox.start(TestConf { top: "shutdown_delay 3s;", ..DEFAULT_CONF });
    let mut open = sandbox.client().start_get("/gate");
    sandbox.expect("shmeter_http_requests_in_flight", 1);
    // As from systemd, the signal goes to every process.
    instance.children().into_iter().chain([instance.pid()]).for_each(|pid| send_signal(pid, Signal::TERM));
    wait_until("it is not ready", || sandbox.ask("GET", "/-/ready").status == 503);
    assert_eq!(sandbox.get("/").status, 200);

    wait_until("the listener closes", || TcpStream::connect(sandbox.address(PROXY_PORT)).is_err());
    let reader = sandbox.workers("reader")[0];
    send_signal(reader, Signal::KILL);
    wait_until("the reader dies", || !is_alive(reader));
    assert_eq!(sandbox.ask("GET", "/-/healthy").status, 200);
    assert_contains(&sandbox.refusal(&["-s", "reload"]), "shutting down");
    Client::new(sandbox.address(UPSTREAM_PORT)).get("/open");
    assert_eq!(open.receive().status, 200);
    assert!(instance.wait().success());
    assert_eq!(sandbox.dump().sum(REQUESTS), 2.0);
}

#[test]
fn a_drain_ends_at_its_timeout_and_a_stop_does_not_wait() {
    let sandbox = Sandbox::new();
    let cut_off = format!("{REQUESTS}{{host=\"\",route=\"/\",method=\"GET\",status=\"499\"}}");
    for (top, request) in
        [("shutdown_timeout 200ms;", "quit"), ("shutdown_delay 1h; shutdown_timeout 1h;", "stop")]
    {
        let mut instance = sandbox.start(TestConf { top, ..DEFAULT_CONF });
        let mut hanging = sandbox.client().start_get("/hang");
        sandbox.expect("shmeter_http_requests_in_flight", 1);
        sandbox.run(&["-s", request]);
        assert!(instance.wait().success());
        assert_eq!(hanging.read_until_closed(), b"");
    }
    assert_eq!(sandbox.dump().get(&cut_off), 2.0);
}

#[test]
fn idle_connections_do_not_hold_up_a_shutdown() {
    let sandbox = Sandbox::new();
    let instance = sandbox.start(TestConf {
        top: "shutdown_timeout 1h;",
        http: "keepalive_timeout 1h;",
        ..DEFAULT_CONF
    });
    let (mut idle, mut scraper) = (sandbox.client(), Client::new(sandbox.address(METRICS_PORT)));
    idle.get("/");
    scraper.get("/metrics");
    instance.quit();
    assert!(!sandbox.log().contains("killed"));
}

#[test]
fn systemd_is_told_of_readiness_reloads_and_the_end() {
    let sandbox = Sandbox::new();
    let systemd = UnixDatagram::bind(sandbox.path("notify")).unwrap();
    systemd.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    sandbox.configure(DEFAULT_CONF);
    let mut command = sandbox.command(&[]);
    command.env("NOTIFY_SOCKET", sandbox.path("notify"));
    let instance = Instance::start(&sandbox, command);
    sandbox.run(&["-s", "reload"]);
    instance.quit();
    for expected in ["READY=1", "RELOADING=1\nMONOTONIC_USEC=", "READY=1", "STOPPING=1"] {
        let mut message = [0; 100];
        let length = systemd.recv(&mut message).unwrap();
        assert_contains(std::str::from_utf8(&message[..length]).unwrap(), expected);
    }
}

#[test]
fn a_reload_ends_even_if_a_new_worker_is_dismissed_during_it() {
    let sandbox = Sandbox::new();
    let instance = sandbox.start(TestConf { writers: 1, ..DEFAULT_CONF });
    let old = instance.children();
    sandbox.configure(TestConf { writers: 8, ..DEFAULT_CONF });
    let mut reload =
        KillOnDrop::spawn(sandbox.command(&["-s", "reload"]).stderr(std::process::Stdio::null()));
    let new = || instance.children().into_iter().filter(|pid| !old.contains(pid));
    wait_until("the reload ends, one way or the other", || {
        new().take(1).for_each(|pid| send_signal(pid, Signal::TERM));
        reload.try_wait().unwrap().is_some()
    });
    sandbox.run(&["-s", "reload"]);
    assert_eq!((sandbox.get("/").status, sandbox.workers("writer").len()), (200, 8));
}
