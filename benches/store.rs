//! Measures how long any one call of the store keeps Redis busy, when a million cells or records are waiting.
//!
//! Redis runs one script at a time, so a long call would hold up every other client. The times come from
//! Redis's slow log. `cargo bench --bench store` runs this program, which starts a `redis-server` of its own.
//!
//! - A *cell* is the value of one series in one window. It is a *total* for a counter, or a *level* for a
//!   gauge.
//! - A *record* is a single event.
//! - A host *claims* cells or records in order to ship them. It then settles the claim: *ack* deletes the
//!   data, and *release* puts it back. *Recover* releases the claims of hosts that have died.
//!
//! Where a call of the store ends in `None`, it goes without an option: a batch's id for a write, a series'
//! key for `read_windows`, a limit for reading or claiming records, and a cut-off time for `drop_levels`.

use std::ops::Range;
use std::time::{Duration, Instant};

use shmeter::store::{
    Address, Append, BatchId, Claim, ClaimRange, Field, Increment, LevelMode, LevelWrite, Millis, Record,
    RedisOptions, RedisStore, Result, Store, Uuid,
};
use shmeter_test_kit::Redis;

/// How many cells or records each benchmark puts in the store.
const BACKLOG: usize = 1_000_000;
const METRIC: &str = "m";

fn main() {
    let series_keys: Vec<String> = (0..BACKLOG).map(|number| format!("tenant-{number}")).collect();
    // The totals are measured at both extremes: one huge window, and 100,000 windows of ten series.
    totals(&series_keys);
    totals(&series_keys[..10]);
    // `levels` fills ten windows, so a tenth of the series make `BACKLOG` cells.
    levels(&series_keys[..BACKLOG / 10]);
    records();
}

/// Gives every series a total in each of enough windows to make `BACKLOG` cells, and then reads and ships
/// those cells.
fn totals(series_keys: &[String]) {
    let bench = Bench::start(&format!("a million totals, {} to a window", series_keys.len()));
    let window_count = BACKLOG / series_keys.len();
    let batch: Vec<Increment> =
        cells(0..window_count, series_keys).map(|cell| Increment::new(cell, 1.0)).collect();
    bench.measure("increment", |store| store.increment(&batch, None));

    let rows = bench.measure("read", |store| store.read_windows(METRIC, Millis::ALL, None));
    assert_eq!(rows.len(), BACKLOG);
    let sum = bench.measure("sum", |store| store.sum_windows(METRIC, Millis::ALL));
    assert_eq!(sum, Some(BACKLOG as f64));
    bench.measure_shipping(claim_all_windows);
}

/// Gives every series a level in ten windows, through each of the ways to write a level.
fn levels(series_keys: &[String]) {
    let bench = Bench::start(&format!("a million level cells, {} to a window", series_keys.len()));
    let write_levels = |label: &str, mode: LevelMode, windows: Range<usize>, id: Option<BatchId>| {
        let batch: Vec<LevelWrite> =
            cells(windows, series_keys).map(|cell| LevelWrite::new(cell, mode, 1.0)).collect();
        bench.measure(label, |store| store.set_level(&batch, id));
    };
    // An id lets the store recognise a batch that is sent twice. Its `writer` names the source of the
    // batches, and is not a worker process.
    let new_batch_id = || Some(BatchId { writer: Uuid::now_v7(), sequence: 0 });
    // A hold copies a gauge's level into a window in which the gauge was not written. Here it leaves windows
    // 1 to 5 as the sets and adds made them, and creates the cells of windows 6 to 9.
    write_levels("set", LevelMode::Set, 0..3, new_batch_id());
    write_levels("add", LevelMode::Add, 3..6, new_batch_id());
    write_levels("hold", LevelMode::Hold, 1..10, new_batch_id());
    write_levels("add, no id", LevelMode::Add, 9..10, None);

    let levels = bench.measure("read levels", |store| store.read_levels(METRIC));
    assert_eq!(levels.series.len(), series_keys.len());
    bench.measure_shipping(claim_all_windows);

    let keys: Vec<&str> = series_keys.iter().map(String::as_str).collect();
    bench.measure("drop levels", |store| store.drop_levels(METRIC, &keys, None));
}

fn records() {
    let bench = Bench::start("a million records");
    let record = Record {
        id: Uuid::now_v7(),
        ts: Millis(0),
        fields: [("uri".into(), Field::Text("/api/orders/1234".into()))].into(),
    };
    let batch = vec![Append::new(METRIC, &record); BACKLOG];
    bench.measure("append", |store| store.append(&batch, None));

    let pending = bench.measure("read", |store| store.read_pending(METRIC, Millis::ALL, None));
    assert_eq!(pending.len(), BACKLOG);
    bench.measure_shipping(|store| store.claim_records(METRIC, None));
}

/// Returns the address of each series in each of `windows`. Window `n` is the `n`th second after 1970.
fn cells(windows: Range<usize>, series_keys: &[String]) -> impl Iterator<Item = Address<'_>> {
    windows.flat_map(move |window| {
        let start = Millis(window as i64 * 1000);
        series_keys.iter().map(move |key| Address::new(METRIC, start, Duration::from_secs(1), key))
    })
}

fn claim_all_windows(store: &RedisStore) -> Result<Claim> {
    store.claim(METRIC, ClaimRange::up_to(Millis::MAX))
}

/// An empty Redis, and a store in it.
struct Bench {
    redis: Redis,
    store: RedisStore,
}

impl Bench {
    fn start(title: &str) -> Bench {
        println!("\n{title}");
        // The slow log keeps the calls that take over 0.5 ms.
        let redis = Redis::start("save \"\"\nslowlog-log-slower-than 500\nslowlog-max-len 1000000");
        let store = RedisOptions::new(redis.url()).open().unwrap();
        Bench { redis, store }
    }

    /// Runs `work`, prints how long it took in all and how long its longest script took, and returns its
    /// result.
    fn measure<T>(&self, label: &str, work: impl FnOnce(&RedisStore) -> Result<T>) -> T {
        self.redis.execute("SLOWLOG RESET");
        let began = Instant::now();
        let outcome = work(&self.store).unwrap();
        let seconds = began.elapsed().as_secs_f64();

        let longest = match self.redis.longest_script() {
            Duration::ZERO => "under 0.5".into(),
            longest => format!("{:.1}", longest.as_secs_f64() * 1e3),
        };
        println!("  {label:<14}{seconds:>6.2} s in all, longest call {longest} ms");
        outcome
    }

    /// Claims the whole backlog three times, and settles the claim in a different way each time.
    fn measure_shipping(&self, claim_backlog: impl Fn(&RedisStore) -> Result<Claim>) {
        let claim = self.measure("claim", &claim_backlog);
        assert_eq!(claim.rows.len() + claim.records.len(), BACKLOG);
        self.measure("release", |store| store.release(&claim.ticket));

        // This claim is left unsettled, as if its host had died. `recover` releases the claims that have
        // reached the given age, so with an age of zero it releases this one at once.
        let _abandoned = claim_backlog(&self.store).unwrap();
        self.measure("recover", |store| store.recover(METRIC, Duration::ZERO));

        let claim = claim_backlog(&self.store).unwrap();
        self.measure("ack", |store| store.ack(&claim.ticket));
    }
}
