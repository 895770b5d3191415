//! What the flush tests share: a [`Fleet`], which has a clock and a sink, and the [`Host`]s that are in it.
//!
//! Windows are a minute long, but no test waits for one. The fleet's clock stands still until a test moves
//! it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::{Value, json};
use shmeter::ship::{Row, Sink, SinkError};
use shmeter::store::{Clock, MemoryStore, Millis, RedisOptions, Store};
use shmeter::{Flush, FlushHandle, Metrics, Reclaim, ReclaimHandle, Scrape, Spec};
use shmeter_test_kit::{Redis, wait_until};
use tempfile::TempDir;

pub const MB: u64 = 1 << 20;
pub const MINUTE: Duration = Duration::from_secs(60);
/// The interval at which the tests reclaim, flush and ship.
pub const SHORT_INTERVAL: Duration = Duration::from_millis(10);
/// Where a fleet's clock starts, in Unix milliseconds. This is a midnight in the past, so Redis's own clock
/// is ahead of any test's.
pub const START: i64 = 20_000 * 86_400_000;
/// The settings with which Redis loses nothing when it is killed.
pub const DURABLE_REDIS: &str = "appendonly yes\nappendfsync always";

/// A clock and a sink, which any number of hosts share. Clones share them too.
#[derive(Clone, Default)]
pub struct Fleet {
    millis_since_start: Arc<AtomicI64>,
    /// Every row that the sink has been given, as JSON, including repeats.
    shipped: Arc<Mutex<Vec<Value>>>,
}

impl Sink for Fleet {
    fn write(&mut self, rows: &[Row]) -> Result<(), SinkError> {
        self.shipped.lock().extend(rows.iter().map(|row| json!(row)));
        Ok(())
    }
}

impl Fleet {
    /// Returns a clock that is `skew_millis` ahead of the fleet's.
    pub fn skewed_clock(&self, skew_millis: i64) -> Clock {
        let millis_since_start = self.millis_since_start.clone();
        Clock::new(move || Millis(START + millis_since_start.load(Relaxed) + skew_millis))
    }

    /// Sets the clock to this many seconds after [`START`].
    pub fn set_time(&self, seconds: i64) {
        self.millis_since_start.store(seconds * 1000, Relaxed);
    }

    /// Sets the clock, and flushes `host`. The flush makes the reader see the new time, so what is written
    /// next counts in that time's window.
    #[track_caller]
    pub fn set_time_and_flush(&self, seconds: i64, host: &Host) {
        self.set_time(seconds);
        host.flush();
    }

    /// Moves the clock on. A test that waits for rows must keep doing this. A host needs the store's
    /// permission, called a turn, for each shipment, and a metric's turns must be the shipping interval apart
    /// by the store's clock. For the memory store, that is this clock.
    pub fn advance_millis(&self, millis: i64) {
        self.millis_since_start.fetch_add(millis, Relaxed);
    }

    /// Returns a new memory store that uses the fleet's clock.
    pub fn memory_store(&self) -> Box<dyn Store> {
        Box::new(MemoryStore::with_clock(self.skewed_clock(0)))
    }

    /// Returns a flush with the fleet's clock and the instance name "host". It has no grace period, so a
    /// window may ship as soon as it ends.
    pub fn flush_without_sink(&self, store: Box<dyn Store>) -> Flush {
        Flush::new(store)
            .clock(self.skewed_clock(0))
            .instance("host")
            .interval(SHORT_INTERVAL)
            .grace(Duration::ZERO)
    }

    /// Returns a flush like [`Fleet::flush_without_sink`] that ships to the fleet's sink.
    pub fn flush_with_sink(&self, store: Box<dyn Store>) -> Flush {
        self.flush_without_sink(store).sink(self.clone(), SHORT_INTERVAL)
    }

    /// Returns the shipped rows of `metric`, one for each id, sorted by window and labels.
    ///
    /// This also asserts that a row which was shipped twice was the same both times.
    pub fn rows(&self, metric: &str) -> Vec<Value> {
        let mut by_id = BTreeMap::new();
        for row in self.shipped.lock().iter().filter(|row| row["metric"] == metric) {
            let first_copy = by_id.entry(row["id"].to_string()).or_insert(row.clone());
            assert_eq!(first_copy, row);
        }
        let mut rows: Vec<Value> = by_id.into_values().collect();
        rows.sort_by_key(|row| (row["window"].as_i64(), row["labels"].to_string()));
        rows
    }

    /// Returns the minute of each shipped row of `metric`, with the row's `field`.
    pub fn by_minute(&self, metric: &str, field: &str) -> Vec<(i64, f64)> {
        self.rows(metric).iter().map(|row| (minute_of(row), row[field].as_f64().unwrap())).collect()
    }

    /// Returns the sum of `field` over the shipped rows of `metric`.
    pub fn total(&self, metric: &str, field: &str) -> f64 {
        self.by_minute(metric, field).iter().map(|(_, value)| value).sum()
    }

    /// Waits until the [total](Fleet::total) has reached `expected`, and asserts that it is no higher.
    #[track_caller]
    pub fn expect_total(&self, metric: &str, field: &str, expected: f64) {
        wait_until("the rows have shipped", || {
            self.advance_millis(1);
            self.total(metric, field) >= expected
        });
        assert_eq!(self.total(metric, field), expected);
    }
}

/// Returns the start of a row's window, in minutes after [`START`].
pub fn minute_of(row: &Value) -> i64 {
    (row["window"].as_i64().unwrap() - START) / 60_000
}

/// One machine: a zone, and at times a reader that flushes it.
pub struct Host {
    reader: Option<ReclaimHandle>,
    pub metrics: Metrics,
    /// Holds the zone's file.
    pub folder: TempDir,
}

impl Host {
    /// Creates a host that has a zone of `zone_size` bytes, and no reader yet.
    pub fn new(zone_size: u64) -> Host {
        let folder = tempfile::tempdir().unwrap();
        let metrics = Metrics::open(folder.path().join("zone"), zone_size).unwrap();
        Host { reader: None, metrics, folder }
    }

    /// Creates a host whose reader is running `flush`.
    pub fn start(flush: Flush) -> Host {
        let mut host = Host::new(8 * MB);
        host.start_reader(flush);
        host
    }

    /// Starts a reader, and waits for its first flush. That flush fails if the store is down, so its result
    /// is ignored.
    pub fn start_reader(&mut self, flush: Flush) {
        self.reader =
            Some(Reclaim::new(&self.metrics).interval(SHORT_INTERVAL).flush(flush).spawn().unwrap());
        self.handle().flush_now(MINUTE);
    }

    /// Takes the running reader out of the host, for the caller to stop.
    pub fn take_reader(&mut self) -> ReclaimHandle {
        self.reader.take().unwrap()
    }

    /// Stops the reader as at a shutdown: it flushes for the last time, and ships all of a memory store.
    pub fn finish(&mut self) {
        self.take_reader().finish().unwrap();
    }

    /// Stops the reader as at a reload: promptly, leaving its work for the next reader.
    pub fn hand_over(&mut self) {
        self.take_reader().hand_over().unwrap();
    }

    /// Opens the same zone with no metrics declared, as the next version of a program would.
    pub fn reopen_zone(&self) -> Metrics {
        // `renew` opens the zone's file again.
        Metrics::new(self.metrics.zone().renew().unwrap()).unwrap()
    }

    /// Closes the zone and opens it with another size. Every metric's handle must have been dropped.
    pub fn resize_zone(self, zone_size: u64) -> Host {
        let Host { reader, metrics, folder } = self;
        drop(reader);
        drop(metrics);
        // Another test's child process may have the zone open, from its fork until it executes Redis. A zone
        // that is open cannot be resized, so this retries.
        let metrics = shmeter_test_kit::wait_for("the zone is resized", || {
            Metrics::open(folder.path().join("zone"), zone_size).ok()
        });
        Host { reader: None, metrics, folder }
    }

    /// Returns the running reader's handle, through which a test flushes at once or queries the store.
    pub fn handle(&self) -> &FlushHandle {
        self.reader.as_ref().unwrap().flushing().unwrap()
    }

    /// Waits until everything written so far is in the store.
    #[track_caller]
    pub fn flush(&self) {
        wait_until("a flush succeeds", || self.handle().flush_now(MINUTE));
    }

    /// Waits for several reclaim passes, and then flushes.
    ///
    /// A series that has been written is flushed again and again, until a reclaim pass has found it idle.
    /// Without this wait, a test that moves the clock would see a gauge's value written in the new window
    /// too.
    pub fn wait_until_idle(&self) {
        let heartbeats = || self.reader.as_ref().unwrap().beats();
        let before = heartbeats();
        // The reader's loop counts a heartbeat each time that it pauses, which it does between the short
        // slices of a pass and between passes. A test's zone takes few slices, so 200 heartbeats span several
        // passes.
        wait_until("passes have run", || heartbeats() > before + 200);
        self.flush();
    }

    /// Scrapes the zone, and returns the sum of the samples whose lines start with `prefix`.
    pub fn scraped(&self, prefix: &str) -> f64 {
        let mut body = Vec::new();
        self.metrics.scraper().write(&Scrape::default(), &mut body).unwrap();
        let mut sum = 0.0;
        for line in String::from_utf8(body).unwrap().lines().filter(|line| line.starts_with(prefix)) {
            let (_, value) = line.rsplit_once(' ').unwrap();
            sum += value.parse::<f64>().unwrap();
        }
        sum
    }

    /// Returns how many writes to `metric` have failed for `reason`.
    pub fn errors(&self, metric: &str, reason: &str) -> f64 {
        self.scraped(&format!("shmeter_metric_errors_total{{metric=\"{metric}\",reason=\"{reason}\"}}"))
    }
}

/// Returns the spec of a metric that is flushed in windows of a minute.
pub fn flushed(name: &str) -> Spec {
    Spec::new(name).flush(MINUTE)
}

/// Opens a store in `redis` that fails at once if Redis is down.
pub fn redis_store(redis: &Redis) -> Box<dyn Store> {
    Box::new(RedisOptions::new(redis.url()).patience(Duration::ZERO).open().unwrap())
}

/// Runs `test` on the memory store and then on Redis, each time with a new fleet.
pub fn on_both_stores(test: impl Fn(&Fleet, Box<dyn Store>)) {
    let fleet = Fleet::default();
    test(&fleet, fleet.memory_store());
    // The argument is extra lines for `redis.conf`, of which this Redis needs none.
    let redis = Redis::start("");
    test(&Fleet::default(), redis_store(&redis));
}
