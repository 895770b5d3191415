//! Input past a limit, and scrapers that misbehave.

use std::process::Command;

use rustix::net::sockopt::set_socket_recv_buffer_size;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use shmeter_test_kit::*;

use crate::harness::*;

#[test]
fn a_conf_past_a_limit_is_refused_by_name_within_a_cap_on_memory_and_time() {
    let many = |count: usize, each: &dyn Fn(usize) -> String| (0..count).map(each).collect::<String>();
    let in_metrics = |body: String| format!("metrics {{ {body} }} http {{ }}");
    let sandbox = Sandbox::new();
    sandbox.write("megabyte.conf", &"#".repeat(1 << 20));
    for level in 0..15 {
        sandbox.write(&format!("{level}.conf"), &format!("include {}.conf;", level + 1).repeat(10));
    }
    sandbox.write("15.conf", "");
    let cases = [
        ("#".repeat((8 << 20) + 1), "limit of 8 MiB"),
        ("include /dev/zero;".into(), "limit of 8 MiB"),
        ("include megabyte.conf;".repeat(9), "limit of 8 MiB"),
        ("include 0.conf;".into(), "limit of 8 MiB"),
        ("a{".repeat(1 << 20), "limit of 16"),
        ("include test.conf;".into(), "limit of 16"),
        (in_metrics(many(100_000, &|index| format!("counter c{index} {{ }}"))), "limit of 4096 metrics"),
        (
            in_metrics(format!("counter c {{ {} }}", many(100_000, &|index| format!("label l{index} 1;")))),
            "limit of 32 labels",
        ),
        (
            in_metrics(format!(
                "histogram h {{ value 1; buckets {}; }}",
                many(500_000, &|index| format!(" {index}"))
            )),
            "limit of 128 buckets",
        ),
        ("worker_processes 1025; http { }".into(), "limit of 1024"),
        ("worker_processes 33; worker_threads 32; http { }".into(), "limit of 1024"),
        ("shm_zone size=1023k; http { }".into(), "1m to 64g"),
        ("shm_zone size=65g; http { }".into(), "1m to 64g"),
        (
            format!(
                "http {{ map $uri $m0 {{ }} {} }}",
                many(15, &|index| format!(
                    "map $uri $m{} {{ default {}; }}",
                    index + 1,
                    format!("$m{index}").repeat(9)
                ))
            ),
            "limit of 10000",
        ),
    ];
    for (conf, limit) in cases {
        sandbox.write("test.conf", &conf);
        let mut capped = Command::new("sh");
        capped.args([
            "-c",
            "ulimit -d 400000 && ulimit -t 20 && exec \"$@\"",
            "sh",
            env!("CARGO_BIN_EXE_shmeter"),
            "-t",
            "-c",
        ]);
        let complaint = stderr_of_failure(capped.arg(sandbox.path("test.conf")));
        assert_contains(&complaint, limit);
        assert!(complaint.len() < 1000);
    }
}

#[test]
fn a_conf_at_the_limits_runs() {
    let labels: String = (0..32).map(|index| format!("label l{index} $uri;")).collect();
    let buckets: String = (0..128).map(|index| format!(" {index}")).collect();
    let counters: String =
        (1..4096).map(|index| format!("counter c{index}_total {{ label uri $uri; }}")).collect();
    let sandbox = Sandbox::new();
    let metrics = format!("histogram h {{ value 1; {labels} buckets {buckets}; }} {counters}");
    let _instance = sandbox.start(TestConf { zone: "32m", metrics: &metrics, ..DEFAULT_CONF });
    sandbox.get(&format!("/{}", "x".repeat(300)));
    assert_eq!(sandbox.expect("c", 4095).with_prefix("h_bucket").len(), 129);
}

#[test]
fn slow_scrapers_neither_stop_reclaim_nor_pile_up_memory() {
    let sandbox = Sandbox::new();
    let blocks: String = (0..100)
        .map(|index| format!("counter big_total {{ label id $arg_big-{index}; when $arg_big; }}"))
        .collect();
    let metrics =
        format!("reclaim_interval 50ms; counter brief_total {{ label id $arg_id; expire 1ms; }} {blocks}");
    let _instance = sandbox.start(TestConf { zone: "32m", metrics: &metrics, ..DEFAULT_CONF });
    let (mut client, reader) = (sandbox.client(), sandbox.workers("reader")[0]);
    (0..400).for_each(|id| drop(client.get(&format!("/?big={id:0200}"))));
    let size = sandbox.expect("big_total", 40_000).text.len() as u64;

    // Each of these asks at another time, so none can share a render, and none reads past the head.
    let stall = |_| {
        let stream = std::net::TcpStream::connect(sandbox.address(METRICS_PORT)).unwrap();
        set_socket_recv_buffer_size(&stream, 4096).unwrap();
        std::io::Write::write_all(&mut &stream, b"GET /metrics HTTP/1.1\r\nHost: test\r\n\r\n").unwrap();
        stream.peek(&mut [0]).unwrap();
        stream
    };
    let _stalled: Vec<_> = (0..100).map(stall).collect();
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
    let mut dawdling: Vec<Client> = (0..400).map(|_| Client::new(sandbox.address(METRICS_PORT))).collect();
    for client in &mut dawdling {
        client.send("GET /metr");
    }
    wait_until("memory is far below what they asked for", || private_memory(reader) < 20 * size);

    let reclaimed = sandbox.scrape().sum("shmeter_series_reclaimed_total");
    client.get("/?id=new");
    wait_until("reclaim goes on", || sandbox.scrape().sum("shmeter_series_reclaimed_total") > reclaimed);

    // More connections than the reader keeps open lock no scraper out.
    let mut more: Vec<Client> = (0..200).map(|_| Client::new(sandbox.address(METRICS_PORT))).collect();
    for client in &mut more {
        client.send("GET /metr");
    }
    assert_eq!(sandbox.scrape().sum("shmeter_worker_restarts_total"), 0.0);
}

#[test]
fn a_long_scrape_is_sent_as_it_is_made_to_any_client() {
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(TestConf {
        zone: "64m",
        metrics: "counter long_total { label id $arg_id; }",
        ..DEFAULT_CONF
    });
    let metrics = shmeter::Metrics::open(sandbox.path("test.zone"), 64 << 20).unwrap();
    let long = metrics.counter(shmeter::Spec::new("long_total").labels(["id"])).unwrap();
    (0..80_000).for_each(|id| long.inc([format!("{id:0250}")]));

    let mut client = Client::new(sandbox.address(METRICS_PORT));
    let (head, get) = (client.request("HEAD", "/metrics", &[], b""), client.get("/metrics"));
    assert_eq!([&head, &get].map(|reply| reply.header("transfer-encoding")), [Some("chunked"); 2]);
    let old = client.send("GET /metrics HTTP/1.0\r\nConnection: keep-alive\r\n\r\n").read_until_closed();
    let old = String::from_utf8(old).unwrap();
    for text in [&get.text(), old.split_once("\r\n\r\n").unwrap().1] {
        assert_eq!(ParsedScrape::parse(text).sum("long_total"), 80_000.0);
    }
}

#[test]
fn a_hundred_scrapes_at_once_are_all_answered() {
    let sandbox = Sandbox::new();
    let _instance = sandbox.start(DEFAULT_CONF);
    let scrapers: Vec<Client> =
        (0..100).map(|_| Client::new(sandbox.address(METRICS_PORT)).start_get("/metrics")).collect();
    for mut scraper in scrapers {
        assert_eq!(ParsedScrape::parse(&scraper.receive().text()).sum("shmeter_build_info"), 1.0);
    }
}
