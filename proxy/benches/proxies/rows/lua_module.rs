//! Compares shmeter's Lua module with api7/nginx-lua-prometheus, in the same nginx with the same Lua code.
//!
//! Each *contender* is an nginx of its own. A *round* gives one sample for each contender, and `slices.rs` explains
//! how the CPU time of requests is measured.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use shmeter_test_kit::Client;

use super::slices::{LAUNCHES, SlicedLoad, Slices, Work};
use crate::load::TenantClient;
use crate::procfs::CoreSplit;
use crate::report::{Contender, Report, Samples, Target};
use crate::servers::openresty::{self, Library, Settings};
use crate::servers::{Server, Upstream};

const FEW_SERIES: usize = 100;
const MANY_SERIES: usize = 200_000;
/// How the lines of the series that `/fill` writes begin.
const IDLE_SERIES: &str = "requests_total{tenant=\"idle";

/// This many requests keep nginx busy for about 5 ms.
const REQUESTS_PER_SLICE: usize = 160;
const REQUESTS_PER_ROUND: usize = 10 * REQUESTS_PER_SLICE;
/// As in `openresty.lua`.
const CALLS_PER_LOOP: usize = 200_000;
const SCRAPE_ROUNDS: usize = 9;
const MEMORY_ROUNDS: usize = 5;
const PING_GAP: Duration = Duration::from_micros(200);

/// The paced load is 5,000 requests a second for three seconds, in which the idle series expire and are reclaimed.
const PACED_REQUESTS: usize = 15_000;
const PACED_GAP: Duration = Duration::from_micros(200);

/// shmeter's module, and then the other library.
type Libraries<'a> = [Library<'a>; 2];

/// Measures the rows that `report` wants. `peer` is a checkout of the other library, if the user has given one.
pub fn run(report: &Report, shared_library: &Path, peer: Option<&Path>) {
    let shmeter = Library::Shmeter(shared_library);
    latency_during_expiry(report, shmeter);
    let Some(peer) = peer else {
        if report.wants("Lua module: ") {
            println!(
                "Leaving out the comparisons with nginx-lua-prometheus: give scripts/bench --lua PATH.\n"
            );
        }
        return;
    };
    let libraries = [shmeter, Library::Api7(peer)];
    cpu_of_requests(report, libraries);
    for series_count in [FEW_SERIES, MANY_SERIES] {
        calls_in_a_loop(report, libraries, series_count);
    }
    scrapes(report, libraries);
    memory(report, libraries);
}

/// An nginx, and the client that sends it requests.
struct LoadedNginx {
    server: Server,
    client: TenantClient,
}

impl LoadedNginx {
    fn start(upstream: &Upstream, settings: Settings<'_>) -> LoadedNginx {
        let server = openresty::start(upstream.address(), settings);
        let client = TenantClient::connect(server.addresses.plain);
        LoadedNginx { server, client }
    }
}

impl SlicedLoad for LoadedNginx {
    fn run_slice(&mut self) -> Work {
        self.client.send(REQUESTS_PER_SLICE);
        Work { requests: self.client.requests_sent(), cpu_microseconds: self.server.cpu_microseconds() }
    }
}

fn cpu_of_requests(report: &Report, libraries: Libraries<'_>) {
    let row = "Lua module: CPU that three metrics add to a request";
    if !report.wants(row) {
        return;
    }
    let cores = CoreSplit::begin();
    let [ours, theirs] = libraries.map(Settings::new);
    let baseline = Settings { log_phase: "read_variables", ..ours };
    let mut slices = Slices::new(libraries.map(Library::name).into_iter().chain(["baseline"]));
    for _ in 0..LAUNCHES {
        let upstream = Upstream::start();
        let mut contenders = [ours, theirs, baseline].map(|settings| LoadedNginx::start(&upstream, settings));
        for contender in &mut contenders {
            // Once a worker has answered, it exists and can be pinned.
            contender.server.fetch("/ping").unwrap();
            contender.server.pin_to(cores.proxy_core);
        }
        slices.run_launch(&mut contenders, REQUESTS_PER_ROUND);
        for LoadedNginx { server, client } in contenders.into_iter().take(libraries.len()) {
            server.counting_requests_in("requests_total").assert_counted(client.requests_sent());
        }
    }

    let mut samples = slices.into_samples();
    let baseline = samples.pop().unwrap();
    println!("A request whose log phase only reads the variables takes {} µs.", baseline.summary());
    for contender in &mut samples {
        for (value, baseline_value) in contender.values.iter_mut().zip(&baseline.values) {
            *value -= baseline_value;
        }
    }
    report.record(row, "µs", Target::RatioAtMost(0.4), samples);
}

/// Starts an nginx with one worker for each library, on the core that `cores` keeps for proxies.
fn start_pinned(upstream: &Upstream, libraries: Libraries<'_>, cores: &CoreSplit) -> [Server; 2] {
    libraries.map(|library| {
        let server = openresty::start(upstream.address(), Settings::new(library));
        server.fetch("/ping").unwrap();
        server.pin_to(cores.proxy_core);
        server
    })
}

fn calls_in_a_loop(report: &Report, libraries: Libraries<'_>, series_count: usize) {
    let row = format!("Lua module: inc with expiry, {series_count} series");
    if !report.wants(&row) {
        return;
    }
    let cores = CoreSplit::begin();
    let upstream = Upstream::start();
    let servers = start_pinned(&upstream, libraries, &cores);
    let mut loop_counts = [0_usize; 2];
    let mut contenders = Vec::new();
    for ((library, server), loop_count) in libraries.iter().zip(&servers).zip(&mut loop_counts) {
        contenders.push(Contender::new(library.name(), move || {
            *loop_count += 1;
            server.fetch(&format!("/loop?series={series_count}")).unwrap().parse().unwrap()
        }));
    }
    report.compare(&row, "ns", Target::RatioAtMost(0.1), contenders);
    for ((library, server), loop_count) in libraries.into_iter().zip(&servers).zip(loop_counts) {
        let counted = server.sum_of_series("requests_total");
        assert!(is_complete(library, counted, loop_count * CALLS_PER_LOOP), "{counted} calls were counted");
    }
}

/// Returns whether a total in a scrape of `library` is as `expected`. shmeter's must be exact. The other library
/// leaves about 10 of 200,000 series out of its scrapes, so its total may be short by one part in a thousand.
fn is_complete(library: Library<'_>, total: usize, expected: usize) -> bool {
    let allowed_shortfall = match library {
        Library::Shmeter(_) => 0,
        Library::Api7(_) => expected / 1000,
    };
    (expected - allowed_shortfall..=expected).contains(&total)
}

/// Has `server`, which runs `library`, write `series_count` idle series, and checks them in a scrape.
fn fill(server: &Server, library: Library<'_>, series_count: usize) {
    server.fetch(&format!("/fill?series={series_count}")).unwrap();
    let scraped = count_idle_series(&scrape(server));
    assert!(is_complete(library, scraped, series_count), "the scrape has {scraped} series");
}

/// Returns the response to a scrape. This only copies bytes, so that nginx does not wait for its client.
fn scrape(server: &Server) -> Vec<u8> {
    let mut connection = TcpStream::connect(server.addresses.metrics).unwrap();
    connection.write_all(b"GET /metrics HTTP/1.1\r\nHost: bench\r\nConnection: close\r\n\r\n").unwrap();
    let mut response = Vec::new();
    connection.read_to_end(&mut response).unwrap();
    response
}

fn count_idle_series(response: &[u8]) -> usize {
    memchr::memmem::find_iter(response, IDLE_SERIES).count()
}

/// What one scrape has cost, in milliseconds.
struct ScrapeCost {
    cpu: f64,
    elapsed: f64,
    /// The longest that another request to the same worker has taken meanwhile.
    longest_wait: f64,
}

fn measure_scrape(server: &Server, library: Library<'_>) -> ScrapeCost {
    let cpu_before = server.cpu_microseconds();
    let began = Instant::now();
    let response = scrape(server);
    let elapsed = began.elapsed();
    let cpu_microseconds = server.cpu_microseconds() - cpu_before;
    assert!(is_complete(library, count_idle_series(&response), MANY_SERIES));

    // The waits are measured in a second scrape, because the other requests take time too.
    let mut client = Client::new(server.addresses.metrics);
    let mut longest_wait = Duration::ZERO;
    thread::scope(|scope| {
        let scraping = scope.spawn(|| scrape(server));
        while !scraping.is_finished() {
            let sent = Instant::now();
            assert_eq!(client.get("/ping").status, 204);
            longest_wait = longest_wait.max(sent.elapsed());
            thread::sleep(PING_GAP);
        }
    });
    ScrapeCost {
        cpu: cpu_microseconds / 1e3,
        elapsed: elapsed.as_secs_f64() * 1e3,
        longest_wait: longest_wait.as_secs_f64() * 1e3,
    }
}

fn scrapes(report: &Report, libraries: Libraries<'_>) {
    let subject = format!("Lua module: collect() of {MANY_SERIES} series");
    if !report.wants(&subject) {
        return;
    }
    let cores = CoreSplit::begin();
    let upstream = Upstream::start();
    let servers = start_pinned(&upstream, libraries, &cores);
    for (server, library) in servers.iter().zip(libraries) {
        fill(server, library, MANY_SERIES);
    }
    let rounds: Vec<[ScrapeCost; 2]> = (0..SCRAPE_ROUNDS)
        .map(|_| [0, 1].map(|index: usize| measure_scrape(&servers[index], libraries[index])))
        .collect();

    let record = |what: &str, target: Target, figure: fn(&ScrapeCost) -> f64| {
        let samples_of = |(index, library): (usize, &Library<'_>)| {
            Samples::new(library.name(), rounds.iter().map(|round| figure(&round[index])).collect())
        };
        let samples = libraries.iter().enumerate().map(samples_of).collect();
        report.record(&format!("{subject}, {what}"), "ms", target, samples);
    };
    record("CPU time", Target::RatioAtMost(0.05), |cost| cost.cpu);
    record("elapsed time", Target::RatioAtMost(0.05), |cost| cost.elapsed);
    record("longest wait of another request", Target::AtMost(5.0), |cost| cost.longest_wait);
}

fn memory(report: &Report, libraries: Libraries<'_>) {
    let row = format!("Lua module: a worker's private memory, {MANY_SERIES} series less {FEW_SERIES}");
    if !report.wants(&row) {
        return;
    }
    let upstream = Upstream::start();
    let growth_in_megabytes = |library| {
        let server = openresty::start(upstream.address(), Settings::new(library));
        fill(&server, library, FEW_SERIES);
        let before = server.largest_private_bytes();
        fill(&server, library, MANY_SERIES);
        (server.largest_private_bytes() as f64 - before as f64) / 1e6
    };
    let samples = libraries.map(|library| {
        Samples::new(library.name(), (0..MEMORY_ROUNDS).map(|_| growth_in_megabytes(library)).collect())
    });
    report.record(&row, "MB", Target::AtMost(2.0), samples.into());
}

fn latency_during_expiry(report: &Report, library: Library<'_>) {
    let row = format!("Lua module: p99 latency while {MANY_SERIES} series expire");
    if !report.wants(&row) {
        return;
    }
    let upstream = Upstream::start();
    let contender = |name, expire_seconds: f64| {
        let settings = Settings { workers: 10, expire_seconds, ..Settings::new(library) };
        let mut nginx = LoadedNginx::start(&upstream, settings);
        Contender::new(name, move || p99_milliseconds(&mut nginx, expire_seconds > 0.0))
    };
    report.compare(
        &row,
        "ms",
        Target::RatioAtMost(1.2),
        vec![contender("shmeter", 0.5), contender("expiry off", 0.0)],
    );
}

/// Writes the idle series, and then sends the paced load and scrapes at the same time.
fn p99_milliseconds(nginx: &mut LoadedNginx, should_expire: bool) -> f64 {
    let LoadedNginx { server, client } = nginx;
    server.fetch(&format!("/fill?series={MANY_SERIES}")).unwrap();
    let (response, mut latencies) = thread::scope(|scope| {
        let scraping = scope.spawn(|| scrape(server));
        let latencies = client.send_paced(PACED_REQUESTS, PACED_GAP);
        (scraping.join().unwrap(), latencies)
    });
    assert_eq!(count_idle_series(&response), MANY_SERIES, "the series expired before the load began");
    let series_left = if should_expire { 0 } else { MANY_SERIES };
    assert_eq!(count_idle_series(&scrape(server)), series_left, "the series did not expire during the load");

    latencies.sort();
    latencies[PACED_REQUESTS * 99 / 100].as_secs_f64() * 1e3
}
