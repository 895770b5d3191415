//! Fixed amounts of work for the `shmeter` crate, whose instructions `scripts/bench --instructions` counts.
//!
//! With no arguments, this program lists its workloads. `workloads NAME REDIS_URL` runs one of them, and
//! pauses just before and just after the part to be counted. At each pause it prints the number of operations
//! in that part and waits for a line on standard input. The driver, which runs the program under callgrind,
//! reads the instruction count during the pauses. It is `proxy/benches/proxies/instructions/library.rs`.
//!
//! A *zone* is the shared memory-mapped file that holds the series. To *reclaim* is to free the series that
//! have expired, and to *flush* is to send what has changed to a store. *Usage* is a running total per
//! tenant.
//!
//! This file uses nothing but the API of shmeter 0.1.0, `fastrand` and `tempfile`. So it can be copied into
//! an older checkout, to compare that version with this one.

use std::hint::black_box;
use std::time::Duration;

use shmeter::store::{self, Address, Increment, Millis};
use shmeter::{Counter, Flush, Format, Metrics, Reclaim, Scrape, Spec};

/// How many series a workload has. Each zone seeds its hash function at random, so the cost of looking up
/// one series varies between runs. With this many series, the average cost is the same in every run.
const SERIES: usize = 20_000;

/// How often the workloads that write go through all the series.
const LAPS: usize = 5;

/// How many tenants the usage ledger has in the workload that lists them.
const LISTED_TENANTS: usize = 5000;

/// Longer than any run. It is given to every timer, so that no periodic work falls into the counted part.
const HOUR: Duration = Duration::from_secs(3600);

/// How long to wait for a flush, which is slow under callgrind.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(120);

/// A function that sets a workload up, calls [`counted`] once, and checks the outcome. Its argument is the
/// URL of an empty Redis.
type Workload = fn(&str);

const WORKLOADS: &[(&str, Workload)] = &[
    ("counter add", |_| counter_add(spec())),
    ("counter add with expiry", |_| counter_add(spec().expire(HOUR))),
    ("counter add with flush", |_| counter_add(spec().flush(HOUR))),
    ("counter add to a new series", |_| counter_add_to_new_series()),
    ("add through a kept handle", |_| add_through_kept_handle()),
    ("histogram observe", |_| histogram_observe()),
    ("text scrape, per series", |_| scrape(Format::Text)),
    ("protobuf scrape, per series", |_| scrape(Format::Protobuf)),
    ("reclaim, per series", |_| reclaim()),
    ("flush to memory, per series", |_| flush("memory")),
    ("flush to Redis, per series", flush),
    ("usage write", |_| usage_write()),
    ("usage listing, per tenant", |_| usage_listing()),
    ("memory store increment", |_| memory_store_increment()),
];

fn main() {
    // `cargo bench` adds the option `--bench`.
    let arguments: Vec<String> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    let [wanted, redis_url] = arguments.as_slice() else {
        for (name, _) in WORKLOADS {
            println!("{name}");
        }
        return;
    };
    let (_, workload) = WORKLOADS.iter().find(|(name, _)| name == wanted).expect("no such workload");
    workload(redis_url);
}

/// Runs `work`, which consists of `operations` operations, between the two pauses.
fn counted(operations: usize, work: impl FnOnce()) {
    pause(operations);
    work();
    pause(operations);
}

fn pause(operations: usize) {
    println!("{operations}");
    std::io::stdin().read_line(&mut String::new()).unwrap();
}

/// Opens a new zone. Its file is removed at once, and its memory lasts as long as the mapping.
fn new_zone() -> Metrics {
    let folder = tempfile::tempdir_in("/dev/shm").unwrap();
    Metrics::open(folder.path().join("bench.zone"), 16 << 20).unwrap()
}

fn spec() -> Spec {
    Spec::new("requests_total").labels(["tenant", "status"]).max_series(None)
}

/// Returns the label values of every series, in an order that is random but the same in every run.
fn all_label_values() -> Vec<[&'static str; 2]> {
    let mut all = Vec::new();
    for tenant_number in 0..SERIES / 4 {
        let tenant: &str = format!("tenant-{tenant_number}").leak();
        for status in ["200", "404", "500", "502"] {
            all.push([tenant, status]);
        }
    }
    fastrand::Rng::with_seed(7).shuffle(&mut all);
    all
}

fn tenant_names(count: usize) -> Vec<String> {
    (0..count).map(|number| format!("tenant-{number}")).collect()
}

fn increment_each(counter: &Counter, series: &[[&str; 2]]) {
    for label_values in series {
        counter.inc(black_box(label_values));
    }
}

fn assert_each_equals(counter: &Counter, series: &[[&str; 2]], expected: usize) {
    for label_values in series {
        assert_eq!(counter.get(label_values), Some(expected as f64));
    }
}

fn counter_add(spec: Spec) {
    let series = all_label_values();
    let counter = new_zone().counter(spec).unwrap();
    increment_each(&counter, &series);
    counted(LAPS * SERIES, || {
        for _ in 0..LAPS {
            increment_each(&counter, &series);
        }
    });
    assert_each_equals(&counter, &series, 1 + LAPS);
}

fn counter_add_to_new_series() {
    let series = all_label_values();
    let counter = new_zone().counter(spec()).unwrap();
    counted(SERIES, || increment_each(&counter, &series));
    assert_each_equals(&counter, &series, 1);
}

fn add_through_kept_handle() {
    const ADDS: usize = 1_000_000;
    let label_values = ["tenant-0", "200"];
    let counter = new_zone().counter(spec()).unwrap();
    let handle = counter.series(label_values);
    counted(ADDS, || {
        for _ in 0..ADDS {
            black_box(&handle).inc();
        }
    });
    assert_each_equals(&counter, &[label_values], ADDS);
}

fn histogram_observe() {
    let series = all_label_values();
    let metrics = new_zone();
    let buckets = [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0];
    let histogram = metrics.histogram(spec().buckets(buckets)).unwrap();
    let observe_each = |latency: f64| {
        for label_values in &series {
            histogram.observe(black_box(label_values), black_box(latency));
        }
    };
    observe_each(0.001);

    let latencies: [f64; LAPS] = [0.002, 0.02, 0.2, 2.0, 20.0];
    counted(LAPS * SERIES, || {
        for latency in latencies {
            observe_each(latency);
        }
    });

    let mut text = Vec::new();
    metrics.scraper().write(&Scrape::default(), &mut text).unwrap();
    let expected_ending = format!(" {}", 1 + LAPS);
    let is_complete =
        |line: &&str| line.starts_with("requests_total_count") && line.ends_with(&expected_ending);
    assert_eq!(str::from_utf8(&text).unwrap().lines().filter(is_complete).count(), SERIES);
}

fn scrape(format: Format) {
    let metrics = new_zone();
    increment_each(&metrics.counter(spec()).unwrap(), &all_label_values());
    let request = Scrape::default().format(format);
    let mut scraper = metrics.scraper();

    // The first scrape grows the buffers, which a reader keeps between scrapes.
    let mut output = Vec::new();
    scraper.write(&request, &mut output).unwrap();
    output.clear();

    counted(SERIES, || scraper.write(&request, &mut output).unwrap());
    assert_eq!(String::from_utf8_lossy(&output).matches("tenant-").count(), SERIES);
}

/// Counts two of the reclaimer's passes over the zone. The first notes that the series were written. They
/// expire during the sleep, and the second pass frees them.
fn reclaim() {
    let expire = Duration::from_millis(1);
    let metrics = new_zone();
    increment_each(&metrics.counter(spec().expire(expire)).unwrap(), &all_label_values());
    let mut reclaimer = metrics.zone().reclaimer().unwrap().unwrap();
    let mut removed = 0;
    counted(SERIES, || {
        // `HOUR` is how long a pass may wait for other threads. The closure sees each removed series.
        reclaimer.pass(HOUR, |_| removed += 1);
        std::thread::sleep(50 * expire);
        reclaimer.pass(HOUR, |_| removed += 1);
    });
    assert_eq!(removed, SERIES);
}

fn flush(store_url: &str) {
    let series = all_label_values();
    let metrics = new_zone();
    let counter = metrics.counter(spec().flush(24 * HOUR)).unwrap();
    let flush = Flush::new(store::open(store_url, "bench").unwrap()).interval(HOUR);
    let reclaim = Reclaim::new(&metrics).interval(HOUR).flush(flush).spawn().unwrap();
    let flush_now = || assert!(reclaim.flushing().unwrap().flush_now(FLUSH_TIMEOUT));

    // The first flush is not counted, because it also connects to the store and adds the metric to the
    // store's list of metrics.
    increment_each(&counter, &series);
    flush_now();

    increment_each(&counter, &series);
    counted(SERIES, flush_now);
}

fn usage_write() {
    let tenants = tenant_names(SERIES);
    let metrics = new_zone();
    let requests = metrics.flow("requests").unwrap();
    // The empty argument of `add` is the resource, a subdivision of a tenant that this workload does not use.
    let add_to_each = || {
        for tenant in &tenants {
            requests.add(black_box(tenant), "", 1.0);
        }
    };
    add_to_each();
    counted(LAPS * SERIES, || {
        for _ in 0..LAPS {
            add_to_each();
        }
    });
    assert!(metrics.has_unflushed_changes().unwrap());
}

fn usage_listing() {
    let metrics = new_zone();
    let requests = metrics.flow("requests").unwrap();
    // `Default::default()` avoids naming types that shmeter 0.1.0 calls by other names.
    let flush = Flush::new(store::open("memory", "bench").unwrap()).interval(HOUR).usage(Default::default());
    let reclaim = Reclaim::new(&metrics).interval(HOUR).flush(flush).spawn().unwrap();
    let ledger = reclaim.flushing().unwrap();
    for tenant in tenant_names(LISTED_TENANTS) {
        requests.add(tenant, "", 1.0);
    }
    assert!(ledger.flush_now(FLUSH_TIMEOUT));

    // The default query asks for the first page, which is listed repeatedly.
    let list_first_page = || ledger.usage(&Default::default()).unwrap().tenants.len();
    let page_size = list_first_page();
    counted(LAPS * page_size, || {
        for _ in 0..LAPS {
            assert_eq!(list_first_page(), page_size);
        }
    });
}

fn memory_store_increment() {
    let keys = tenant_names(SERIES);
    let address_of = |key| Address::new("requests_total", Millis(0), HOUR, key);
    let batch: Vec<Increment<'_>> = keys.iter().map(|key| Increment::new(address_of(key), 1.0)).collect();
    let store = store::open("memory", "bench").unwrap();
    counted(LAPS * SERIES, || {
        for _ in 0..LAPS {
            // `None` gives the batch no id, so the store applies it each time and does not skip it as a
            // repeat.
            store.increment(&batch, None).unwrap();
        }
    });
    let total = store.sum_windows("requests_total", Millis::ALL).unwrap();
    assert_eq!(total, Some((LAPS * SERIES) as f64));
}
