//! Reloading the conf. The master starts new workers, and the old ones *drain*: they finish the
//! requests that they have, and then exit. No request may fail, and no count may be lost.
//!
//! In the text of a conf, `@` stands for the test's own loopback address. The mock upstream listens on port
//! 18081 of that address, and every test's conf names it `app`. It acts on the end of a request's path:
//! `/slow/N` takes N milliseconds, and `/gate` waits until `/open` is requested.

use std::net::TcpStream;
use std::process::Stdio;

use shmeter_test_kit::{Client, KillOnDrop, Load, Signal, send_signal, wait_until};

use crate::harness::{DEFAULT_CONF, METRICS_PORT, Sandbox, TestConf, assert_contains};

const REQUESTS_TOTAL: &str = "shmeter_http_requests_total";
const LAST_RELOAD_SUCCESSFUL: &str = "shmeter_config_last_reload_successful";
const ZONE_USED_BYTES: &str = "shmeter_zone_used_bytes";

#[test]
fn reloads_under_load_fail_no_request_and_lose_no_count() {
    let sandbox = Sandbox::new();
    let instance = sandbox.start(TestConf { metrics: "counter all_total { }", ..DEFAULT_CONF });
    // Eight clients send requests to the proxy, and two more scrape. Some requests are slow, so that old
    // writers have something to drain.
    let requests = sandbox.start_load(8, |number| {
        let target = if number % 50 == 0 { "/slow/20" } else { "/" };
        target.to_owned()
    });
    let scrapes = Load::start(sandbox.address(METRICS_PORT), 2, |_| "/metrics".into());

    // Each reload changes the numbers of workers, a metric and a listening port.
    for round in 0..20 {
        requests.wait_for_progress();
        let writers = 1 + round % 3;
        let readers = 1 + round % 2;
        sandbox.reload(TestConf {
            writers,
            top: &format!("reader_processes {readers};"),
            metrics: &format!("counter all_total {{ }} counter round{round}_total {{ label uri $uri; }}"),
            server: &format!("listen @:{};", 18100 + round % 3),
            ..DEFAULT_CONF
        });
        assert_eq!(sandbox.worker_pids("writer").len(), writers as usize);
        assert_eq!(sandbox.worker_pids("reader").len(), readers as usize);
    }

    let totals = requests.finish();
    assert_eq!(totals.failed, 0);
    assert_eq!(scrapes.finish().failed, 0);
    sandbox.wait_for_sum("all_total", totals.succeeded);
    let scrape = sandbox.wait_for_sum(REQUESTS_TOTAL, totals.succeeded);
    assert_eq!(scrape.sum("shmeter_worker_restarts_total"), 0.0);
    // The last round has two writers and two readers.
    wait_until("the old workers have exited", || instance.children().len() == 4);
}

#[test]
fn a_reload_adds_and_removes_listeners_and_upstream_servers() {
    let sandbox = Sandbox::new();
    // This `proxy_pass` defines a second upstream beside `app`. The second upstream is named after its
    // address.
    let old_server = "server { listen @:18082; location / { proxy_pass http://@:18081; } }";
    let _instance = sandbox.start(TestConf { http: old_server, ..DEFAULT_CONF });
    let mut waiting_client = Client::new(sandbox.address(18082)).start_get("/gate");
    sandbox.wait_for_in_flight(1);
    assert_eq!(sandbox.scrape().with_prefix("shmeter_upstream_server_up").len(), 2);

    sandbox.reload(TestConf { http: "server { listen @:18083; return 200 new; }", ..DEFAULT_CONF });
    assert_eq!(Client::new(sandbox.address(18083)).get("/").text(), "new");
    assert!(TcpStream::connect(sandbox.address(18082)).is_err());

    // The request that began on the removed listener is still answered and counted.
    sandbox.get("/open");
    assert_eq!(waiting_client.receive().status, 200);
    drop(waiting_client);
    // The three requests are `/gate`, `/` on the new listener, and `/open`.
    sandbox.wait_for_sum(REQUESTS_TOTAL, 3);
    let removed_upstream = format!("upstream=\"{}", sandbox.ip);
    wait_until("the removed upstream has no series", || !sandbox.scrape().text.contains(&removed_upstream));
}

/// A metric's *shape* is its type, its label names and its buckets.
#[test]
fn a_metric_whose_shape_changes_starts_afresh_and_the_others_keep_their_values() {
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(TestConf {
        metrics: "
            histogram sizes { value 1; buckets 1; }
            counter by { label a 1; }
            counter kind { }
            counter same_total { label a 1; label b 2; help Old; }",
        ..DEFAULT_CONF
    });
    sandbox.get("/");
    let mut waiting_client = sandbox.client().start_get("/gate");
    sandbox.wait_for_sum("same_total", 1);
    sandbox.wait_for_in_flight(1);

    // The first three metrics get other buckets, another label and another type. The changes to
    // `same_total` leave its shape as it was.
    sandbox.reload(TestConf {
        metrics: "
            histogram sizes { value 1; buckets 2; }
            counter by { label b 1; }
            gauge kind { value 7; }
            counter same_total { label b 2; label a 1; help New; expire 1h; max_series 5; }",
        server: "location /open { record off; proxy_pass http://app; }",
        ..DEFAULT_CONF
    });
    // `record off` keeps `/open` out of the metrics, so only the waiting request is counted from here on. An
    // old writer counts it in the old shapes, so of the four metrics only `same_total` shows it.
    sandbox.get("/open");
    assert_eq!(waiting_client.receive().status, 200);
    drop(waiting_client);

    let scrape = sandbox.wait_for_sum("same_total{a=\"1\",b=\"2\"}", 2);
    assert_contains(&scrape.text, "# HELP same_total New");
    assert_eq!(
        scrape.with_prefix("sizes_bucket"),
        [("sizes_bucket{le=\"+Inf\"}", 0.0), ("sizes_bucket{le=\"2\"}", 0.0)]
    );
    assert_eq!(scrape.with_prefix("by"), []);
    assert_eq!(scrape.get("kind"), 0.0);
    assert_contains(&scrape.text, "# TYPE kind gauge");
}

#[test]
fn a_removed_metric_leaves_the_scrape_at_once_and_its_memory_is_freed() {
    let sandbox = Sandbox::new();
    let without_histogram = TestConf { metrics: "reclaim_interval 50ms;", ..DEFAULT_CONF };
    let _instance = sandbox.start(without_histogram);
    sandbox.get("/");
    let used_before = sandbox.wait_for_sum(REQUESTS_TOTAL, 1).get(ZONE_USED_BYTES);

    sandbox.reload(TestConf { metrics: "histogram sizes { value 1; label id $arg_id; }", ..DEFAULT_CONF });
    let mut client = sandbox.client();
    for id in 0..2000 {
        client.get(&format!("/?id={id}"));
    }
    let used_with_histogram = sandbox.wait_for_sum("sizes_count", 2000).get(ZONE_USED_BYTES);
    // Each of the 2000 series takes more than 200 bytes.
    assert!(used_with_histogram > used_before + 400_000.0);

    sandbox.reload(without_histogram);
    assert!(!sandbox.scrape().text.contains("sizes"));
    // The zone keeps the metric's declaration, though not its series, until the next reload. The margin of
    // 2000 bytes allows for that.
    wait_until("the memory is freed", || sandbox.scrape().get(ZONE_USED_BYTES) <= used_before + 2000.0);
}

#[test]
fn a_reload_that_fails_names_the_cause_and_changes_nothing() {
    let sandbox = Sandbox::new();
    let good_conf = TestConf { zone: "1m", metrics: "counter kept_total { }", ..DEFAULT_CONF };
    let instance = sandbox.start(good_conf);
    let writers = sandbox.worker_pids("writer");

    // These metrics change the type of `kept_total` before the zone turns out to be too small for the 400
    // histograms. The failed reload must not leave that change of type behind.
    let histograms: String =
        (0..400).map(|index| format!("histogram h{index} {{ value 1; label l 1; }}")).collect();
    let too_many_metrics = format!("gauge kept_total {{ value 1; }} {histograms}");
    let confs_and_causes = [
        (
            TestConf { metrics: "counter kept_total { lable a b; }", ..good_conf },
            "test.conf:2: unknown directive \"lable\"",
        ),
        (TestConf { http: "server {", ..good_conf }, "never closed"),
        (TestConf { zone: "2m", ..good_conf }, "shm_zone size takes a restart"),
        // The sandbox's upstream server already listens on this port.
        (TestConf { server: "listen @:18081;", ..good_conf }, "Address already in use"),
        (TestConf { top: "error_log missing/error.log;", ..good_conf }, "cannot open the log"),
        (TestConf { metrics: &too_many_metrics, ..good_conf }, "no room to declare"),
    ];
    let mut requests_sent = 0;
    for (conf, cause) in confs_and_causes {
        sandbox.configure(conf);
        assert_contains(&sandbox.run_failing(&["-s", "reload"]), cause);
        sandbox.wait_for_log(cause);

        sandbox.get("/");
        requests_sent += 1;
        let scrape = sandbox.wait_for_sum("kept_total", requests_sent);
        assert_eq!(scrape.get(LAST_RELOAD_SUCCESSFUL), 0.0);
    }
    assert_eq!(sandbox.worker_pids("writer"), writers);

    // SIGHUP is the other way to ask for a reload.
    sandbox.configure(good_conf);
    instance.signal(Signal::HUP);
    let scrape = sandbox.wait_for_sum(LAST_RELOAD_SUCCESSFUL, 1);
    // The counter still has the one request that followed each of the six failed reloads.
    assert_eq!(scrape.get("kept_total"), 6.0);
}

#[test]
fn a_reload_ends_even_if_a_new_worker_is_terminated_during_it() {
    let sandbox = Sandbox::new();
    let instance = sandbox.start(TestConf { writers: 1, ..DEFAULT_CONF });
    let old_workers = instance.children();

    // Eight writers take long enough to start for the test to catch one of them.
    sandbox.configure(TestConf { writers: 8, ..DEFAULT_CONF });
    let mut reload_command = KillOnDrop::spawn(sandbox.command(&["-s", "reload"]).stderr(Stdio::null()));
    wait_until("the reload has succeeded or failed", || {
        if let Some(new_worker) = instance.children().into_iter().find(|pid| !old_workers.contains(pid)) {
            send_signal(new_worker, Signal::TERM);
        }
        reload_command.has_exited()
    });

    sandbox.run(&["-s", "reload"]);
    assert_eq!(sandbox.get("/").status, 200);
    assert_eq!(sandbox.worker_pids("writer").len(), 8);
}
