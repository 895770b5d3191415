//! Flushing, shipping and queries, through the library's public API.

mod clocks;
mod kinds;
mod outages;
mod queries;
mod shapes;
mod sinks;
mod usage;
mod usage_upkeep;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::{Value, json};
use shmeter::ship::{Row, Sink, SinkError};
use shmeter::store::{Clock, MemoryStore, Millis, RedisOptions, Store};
use shmeter::*;
use shmeter_test_kit::{Redis, wait_until};
use tempfile::TempDir;

const MB: u64 = 1 << 20;
const MINUTE: Duration = Duration::from_secs(60);
const BRIEF: Duration = Duration::from_millis(10);
/// A midnight in the past, so that Redis's own clock is ahead of any test's.
const START: i64 = 20_000 * 86_400_000;

/// A clock that stands still until it is set, and a sink, for any number of hosts.
#[derive(Clone, Default)]
struct World {
    elapsed: Arc<AtomicI64>,
    rows: Arc<Mutex<Vec<Value>>>,
}

impl Sink for World {
    fn write(&mut self, rows: &[Row]) -> Result<(), SinkError> {
        self.rows.lock().extend(rows.iter().map(|row| json!(row)));
        Ok(())
    }
}

impl World {
    fn clock(&self, skew: i64) -> Clock {
        let elapsed = self.elapsed.clone();
        Clock::new(move || Millis(START + elapsed.load(Relaxed) + skew))
    }

    fn set_seconds(&self, seconds: i64) {
        self.elapsed.store(seconds * 1000, Relaxed);
    }

    /// Sets the clock, and has `host` notice before anything more is written.
    fn go_to(&self, seconds: i64, host: &Host) {
        self.set_seconds(seconds);
        host.flush();
    }

    fn memory(&self) -> Box<dyn Store> {
        Box::new(MemoryStore::with_clock(self.clock(0)))
    }

    /// With no sink.
    fn keeping(&self, store: Box<dyn Store>) -> Flush {
        Flush::new(store).clock(self.clock(0)).instance("host").interval(BRIEF).grace(Duration::ZERO)
    }

    fn shipping(&self, store: Box<dyn Store>) -> Flush {
        self.keeping(store).sink(self.clone(), BRIEF)
    }

    /// One row per id, by window and labels. A row that came twice must be the same both times.
    fn rows(&self, metric: &str) -> Vec<Value> {
        let mut by_id = BTreeMap::new();
        for row in self.rows.lock().iter().filter(|row| row["metric"] == metric) {
            assert_eq!(by_id.entry(row["id"].to_string()).or_insert(row.clone()), row);
        }
        let mut rows: Vec<Value> = by_id.into_values().collect();
        rows.sort_by_key(|row| (row["window"].as_i64(), row["labels"].to_string()));
        rows
    }

    /// Each row's minute and `field`.
    fn series(&self, metric: &str, field: &str) -> Vec<(i64, f64)> {
        let point =
            |row: &Value| ((row["window"].as_i64().unwrap() - START) / 60_000, row[field].as_f64().unwrap());
        self.rows(metric).iter().map(point).collect()
    }

    fn total(&self, metric: &str, field: &str) -> f64 {
        self.series(metric, field).iter().map(|(_, value)| value).sum()
    }

    /// Waits until `metric` has shipped this much. The clock creeps on, since turns go by it.
    #[track_caller]
    fn expect(&self, metric: &str, field: &str, total: f64) {
        wait_until("the rows have shipped", || {
            self.elapsed.fetch_add(1, Relaxed);
            self.total(metric, field) >= total
        });
        assert_eq!(self.total(metric, field), total);
    }
}

struct Host {
    reclaiming: Option<ReclaimHandle>,
    metrics: Metrics,
    folder: TempDir,
}

impl Host {
    fn new(size: u64) -> Host {
        let folder = tempfile::tempdir().unwrap();
        Host { reclaiming: None, metrics: Metrics::open(folder.path().join("zone"), size).unwrap(), folder }
    }

    fn start(flush: Flush) -> Host {
        let mut host = Host::new(8 * MB);
        host.read(flush);
        host
    }

    fn read(&mut self, flush: Flush) {
        self.reclaiming = Some(Reclaim::new(&self.metrics).interval(BRIEF).flush(flush).spawn().unwrap());
        self.flushing().flush_now(MINUTE);
    }

    /// The same zone, as the next version of a program would see it.
    fn reopen(&self) -> Metrics {
        Metrics::new(self.metrics.zone().renew().unwrap()).unwrap()
    }

    fn flushing(&self) -> &FlushHandle {
        self.reclaiming.as_ref().unwrap().flushing().unwrap()
    }

    #[track_caller]
    fn flush(&self) {
        wait_until("a flush succeeds", || self.flushing().flush_now(MINUTE));
    }

    /// A series is offered again until a pass has found it at rest.
    fn settle(&self) {
        let beats = || self.reclaiming.as_ref().unwrap().beats();
        let before = beats();
        wait_until("passes have run", || beats() > before + 200);
        self.flush();
    }

    fn finish(&mut self) {
        self.reclaiming.take().unwrap().finish().unwrap();
    }

    /// The sum of the samples whose lines start with `start`.
    fn scraped(&self, start: &str) -> f64 {
        let mut text = Vec::new();
        self.metrics.scraper().write(&Scrape::default(), &mut text).unwrap();
        let text = String::from_utf8(text).unwrap();
        let lines = text.lines().filter(|line| line.starts_with(start));
        lines.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
    }
}

fn flushed(name: &str) -> Spec {
    Spec::new(name).flush(MINUTE)
}

fn open(redis: &Redis) -> Box<dyn Store> {
    Box::new(RedisOptions::new(redis.url()).patience(Duration::ZERO).open().unwrap())
}

/// Runs `test` on the memory store, and then on Redis.
fn on_both(test: impl Fn(&World, Box<dyn Store>)) {
    let world = World::default();
    test(&world, world.memory());
    let redis = Redis::start("");
    test(&World::default(), open(&redis));
}
