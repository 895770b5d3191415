//! Reloading, and shutting down.

use std::net::TcpStream;
use std::os::unix::net::UnixDatagram;

use crate::harness::*;

const REQUESTS: &str = "shmeter_http_requests_total";
const SUCCESSFUL: &str = "shmeter_config_last_reload_successful";

fn reload(site: &Site, parts: Parts) {
    site.configure(parts);
    site.run(&["-s", "reload"]);
}

#[test]
fn reloads_under_load_fail_no_request_and_lose_no_count() {
    let site = Site::new();
    let instance = site.start(Parts { metrics: "counter all_total { }", ..PLAIN });
    let load =
        Load::start(site.address(PROXY), 8, |number| if number % 50 == 0 { "/slow/20" } else { "/" }.into());
    let scrapes = Load::start(site.address(METRICS), 2, |_| "/metrics".into());
    for round in 0..20 {
        load.goes_on();
        let metrics = format!("counter all_total {{ }} counter round{round}_total {{ label uri $uri; }}");
        let top = format!("reader_processes {};", 1 + round % 2);
        let server = format!("listen @:{};", 18100 + round % 3);
        reload(
            &site,
            Parts { writers: 1 + round % 3, top: &top, metrics: &metrics, server: &server, ..PLAIN },
        );
        assert_eq!(
            (site.workers("writer").len() as u32, site.workers("reader").len() as u32),
            (1 + round % 3, 1 + round % 2)
        );
    }
    let (answered, failed) = load.finish();
    assert_eq!((failed, scrapes.finish().1), (0, 0));
    site.expect("all_total", answered);
    assert_eq!(site.expect(REQUESTS, answered).sum("shmeter_worker_restarts_total"), 0.0);
    wait_until("the old workers have left", || instance.children().len() == 4);
}

#[test]
fn a_reload_adds_and_removes_listeners_and_upstream_servers() {
    let site = Site::new();
    let old = "server { listen @:18082; location / { proxy_pass http://@:18081; } }";
    let _instance = site.start(Parts { http: old, ..PLAIN });
    let open = Client::new(site.address(18082)).begin("/gate");
    site.expect("shmeter_http_requests_in_flight", 1);
    assert_eq!(site.scrape().all("shmeter_upstream_server_up").len(), 2);

    reload(&site, Parts { http: "server { listen @:18083; return 200 new; }", ..PLAIN });
    assert_eq!(Client::new(site.address(18083)).get("/").text(), "new");
    assert!(TcpStream::connect(site.address(18082)).is_err());
    site.get("/open");
    assert_eq!({ open }.receive().status, 200);
    site.expect(REQUESTS, 3);
    wait_until("the old server's series go", || {
        !site.scrape().text.contains(&format!("upstream=\"{}", site.ip))
    });
}

#[test]
fn a_new_shape_starts_afresh_while_old_workers_drain_and_others_keep_their_values() {
    let site = Site::new();
    let _instance = site.start(Parts {
        metrics: "histogram sizes { value 1; buckets 1; } counter by { label a 1; } counter kind { }
            counter same_total { label a 1; label b 2; help Old; }",
        ..PLAIN
    });
    site.get("/");
    let open = site.client().begin("/gate");
    wait_until("one is done and one open", || site.scrape().sum("same_total") == 1.0);
    site.expect("shmeter_http_requests_in_flight", 1);

    let metrics = "histogram sizes { value 1; buckets 2; } counter by { label b 1; } gauge kind { value 7; }
        counter same_total { label b 2; label a 1; help New; expire 1h; max_series 5; }";
    reload(
        &site,
        Parts { metrics, server: "location /open { record off; proxy_pass http://app; }", ..PLAIN },
    );
    site.get("/open");
    assert_eq!({ open }.receive().status, 200);
    let scrape = site.expect("same_total{a=\"1\",b=\"2\"}", 2);
    assert_eq!(
        scrape.all("sizes_bucket"),
        [("sizes_bucket{le=\"+Inf\"}", 0.0), ("sizes_bucket{le=\"2\"}", 0.0)]
    );
    assert_eq!((scrape.all("by"), scrape.get("kind")), (vec![], 0.0));
    assert_has(&scrape.text, "# TYPE kind gauge");
    assert_has(&scrape.text, "# HELP same_total New");
}

#[test]
fn a_removed_metric_leaves_the_scrape_at_once_and_its_room_returns() {
    let site = Site::new();
    let plain = Parts { metrics: "reclaim_interval 50ms;", ..PLAIN };
    let _instance = site.start(plain);
    site.get("/");
    let empty = site.expect(REQUESTS, 1).get("shmeter_zone_used_bytes");
    reload(&site, Parts { metrics: "histogram sizes { value 1; label id $arg_id; }", ..PLAIN });
    let mut client = site.client();
    (0..2000).for_each(|id| drop(client.get(&format!("/?id={id}"))));
    assert!(site.expect("sizes_count", 2000).get("shmeter_zone_used_bytes") > empty + 400_000.0);

    reload(&site, plain);
    assert!(!site.scrape().text.contains("sizes"));
    // Its tables' descriptions stay until the next reload.
    wait_until("the room returns", || site.scrape().get("shmeter_zone_used_bytes") <= empty + 2000.0);
}

#[test]
fn a_reload_that_fails_names_the_cause_and_changes_nothing() {
    let site = Site::new();
    let good = Parts { zone: "1m", metrics: "counter kept_total { }", ..PLAIN };
    let instance = site.start(good);
    let writers = site.workers("writer");
    let huge: String =
        (0..400).map(|index| format!("histogram h{index} {{ value 1; label l 1; }}")).collect();
    let huge = format!("gauge kept_total {{ value 1; }} {huge}");
    let cases = [
        (
            Parts { metrics: "counter kept_total { lable a b; }", ..good },
            "test.conf:2: unknown directive \"lable\"",
        ),
        (Parts { http: "server {", ..good }, "never closed"),
        (Parts { zone: "2m", ..good }, "shm_zone size takes a restart"),
        (Parts { server: "listen @:18081;", ..good }, "Address already in use"),
        (Parts { top: "error_log missing/error.log;", ..good }, "cannot open the log"),
        (Parts { metrics: &huge, ..good }, "no room to declare"),
    ];
    for (count, (parts, cause)) in (1..).zip(cases) {
        site.configure(parts);
        assert_has(&site.refusal(&["-s", "reload"]), cause);
        assert_has(&site.log(), cause);
        site.get("/");
        assert_eq!(site.expect("kept_total", count).get(SUCCESSFUL), 0.0);
    }
    assert_eq!(site.workers("writer"), writers);
    site.configure(good);
    instance.signal(Signal::HUP);
    assert_eq!(site.expect(SUCCESSFUL, 1).get("kept_total"), 6.0);
}

#[test]
fn on_sigterm_it_turns_unready_accepts_for_the_delay_and_drains() {
    let site = Site::new();
    let mut instance = site.start(Parts { top: "shutdown_delay 3s;", ..PLAIN });
    let mut open = site.client().begin("/gate");
    site.expect("shmeter_http_requests_in_flight", 1);
    // As from systemd, the signal goes to every process.
    instance.children().into_iter().chain([instance.pid()]).for_each(|pid| send(pid, Signal::TERM));
    wait_until("it is not ready", || site.ask("GET", "/-/ready").status == 503);
    assert_eq!(site.get("/").status, 200);

    wait_until("the listener closes", || TcpStream::connect(site.address(PROXY)).is_err());
    let reader = site.workers("reader")[0];
    send(reader, Signal::KILL);
    wait_until("the reader dies", || !is_alive(reader));
    assert_eq!(site.ask("GET", "/-/healthy").status, 200);
    assert_has(&site.refusal(&["-s", "reload"]), "shutting down");
    Client::new(site.address(UPSTREAM)).get("/open");
    assert_eq!(open.receive().status, 200);
    assert!(instance.wait().success());
    assert_eq!(site.dump().sum(REQUESTS), 2.0);
}

#[test]
fn a_drain_ends_at_its_timeout_and_a_stop_does_not_wait() {
    let site = Site::new();
    let cut_off = format!("{REQUESTS}{{host=\"\",route=\"/\",method=\"GET\",status=\"499\"}}");
    for (top, request) in
        [("shutdown_timeout 200ms;", "quit"), ("shutdown_delay 1h; shutdown_timeout 1h;", "stop")]
    {
        let mut instance = site.start(Parts { top, ..PLAIN });
        let mut hanging = site.client().begin("/hang");
        site.expect("shmeter_http_requests_in_flight", 1);
        site.run(&["-s", request]);
        assert!(instance.wait().success());
        assert_eq!(hanging.rest(), b"");
    }
    assert_eq!(site.dump().get(&cut_off), 2.0);
}

#[test]
fn idle_connections_do_not_hold_up_a_shutdown() {
    let site = Site::new();
    let instance = site.start(Parts { top: "shutdown_timeout 1h;", http: "keepalive_timeout 1h;", ..PLAIN });
    let (mut idle, mut scraper) = (site.client(), Client::new(site.address(METRICS)));
    idle.get("/");
    scraper.get("/metrics");
    instance.quit();
    assert!(!site.log().contains("killed"));
}

#[test]
fn systemd_is_told_of_readiness_reloads_and_the_end() {
    let site = Site::new();
    let systemd = UnixDatagram::bind(site.path("notify")).unwrap();
    systemd.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    site.configure(PLAIN);
    let mut command = site.command(&[]);
    command.env("NOTIFY_SOCKET", site.path("notify"));
    let instance = Instance::start(&site, command);
    site.run(&["-s", "reload"]);
    instance.quit();
    for expected in ["READY=1", "RELOADING=1\nMONOTONIC_USEC=", "READY=1", "STOPPING=1"] {
        let mut message = [0; 100];
        let length = systemd.recv(&mut message).unwrap();
        assert_has(std::str::from_utf8(&message[..length]).unwrap(), expected);
    }
}

#[test]
fn a_reload_ends_even_if_a_new_worker_is_dismissed_during_it() {
    let site = Site::new();
    let instance = site.start(Parts { writers: 1, ..PLAIN });
    let old = instance.children();
    site.configure(Parts { writers: 8, ..PLAIN });
    let mut reload =
        Process(site.command(&["-s", "reload"]).stderr(std::process::Stdio::null()).spawn().unwrap());
    let new = || instance.children().into_iter().filter(|pid| !old.contains(pid));
    wait_until("the reload ends, one way or the other", || {
        new().take(1).for_each(|pid| send(pid, Signal::TERM));
        reload.0.try_wait().unwrap().is_some()
    });
    site.run(&["-s", "reload"]);
    assert_eq!((site.get("/").status, site.workers("writer").len()), (200, 8));
}
