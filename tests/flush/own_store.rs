//! Flushing to a `Store` that the application has implemented, which keeps no usage ledger.
//!
//! Times are on the clock of the `Fleet`, which moves only when a test moves it. `set_time` takes seconds since
//! that clock's start, and `flushed` declares a metric with windows of one minute. The *journal* is where
//! changes wait in the zone for the store. `flush_now` takes a timeout, and returns false if the store fails.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use shmeter::Reclaim;
use shmeter::store::{
    Announcement, Append, BatchId, Capabilities, Claim, ClaimRange, Increment, Lease, LevelWrite, Levels,
    Millis, Observation, Receipt, Record, Recovery, Result, Row, Store, StoreError, Ticket, TurnAnswer,
};
use shmeter::usage::LedgerConfig;
use shmeter_test_kit::wait_until;

use crate::harness::{Fleet, Host, MB, MINUTE, flushed};

/// A store that passes its calls on to a memory store.
#[derive(Clone)]
struct OwnStore {
    inner: Arc<dyn Store>,
    /// While this is set, increments of the metric called `broken` take effect but are answered with an error.
    is_broken: Arc<AtomicBool>,
}

impl OwnStore {
    fn new(fleet: &Fleet) -> OwnStore {
        OwnStore { inner: fleet.memory_store().into(), is_broken: Arc::default() }
    }
}

macro_rules! pass_on {
    ($($name:ident($($argument:ident: $type:ty),*) -> $output:ty;)*) => {$(
        fn $name(&self, $($argument: $type),*) -> $output {
            self.inner.$name($($argument),*)
        }
    )*};
}

impl Store for OwnStore {
    fn handle(&self) -> Box<dyn Store> {
        Box::new(self.clone())
    }

    fn increment(&self, batch: &[Increment<'_>], id: Option<BatchId>) -> Result<Receipt> {
        let receipt = self.inner.increment(batch, id)?;
        if self.is_broken.load(SeqCst) && batch.iter().any(|write| write.at.metric.starts_with("broken")) {
            return Err(StoreError::Unavailable("the reply was lost".into()));
        }
        Ok(receipt)
    }

    pass_on! {
        capabilities() -> Capabilities;
        identity() -> String;
        now() -> Result<Millis>;
        observe(batch: &[Observation<'_>], id: Option<BatchId>) -> Result<Receipt>;
        set_level(batch: &[LevelWrite<'_>], id: Option<BatchId>) -> Result<Receipt>;
        append(batch: &[Append<'_>], id: Option<BatchId>) -> Result<Receipt>;
        read_windows(metric: &str, windows: Range<Millis>, key: Option<&str>) -> Result<Vec<Row>>;
        list_windows(metric: &str, windows: Range<Millis>, limit: usize) -> Result<Vec<Millis>>;
        is_empty(metric: &str) -> Result<bool>;
        read_pending(metric: &str, times: Range<Millis>, limit: Option<usize>) -> Result<Vec<Record>>;
        count_pending(metric: &str) -> Result<u64>;
        read_levels(metric: &str) -> Result<Levels>;
        claim(metric: &str, range: ClaimRange) -> Result<Claim>;
        claim_records(metric: &str, limit: Option<usize>) -> Result<Claim>;
        ack(ticket: &Ticket) -> Result<()>;
        release(ticket: &Ticket) -> Result<()>;
        recover(metric: &str, older_than: Duration) -> Result<Recovery>;
        drop_levels(metric: &str, keys: &[&str], written_before: Option<Millis>) -> Result<()>;
        take_turn(metric: &str, now: Millis, gap: Duration) -> Result<TurnAnswer>;
        return_turn(turn: &Lease) -> Result<()>;
        announce(metric: &str, description: &str) -> Result<()>;
        announcements() -> Result<Vec<Announcement>>;
        withdraw(announcement: &Announcement) -> Result<()>;
    }
}

#[test]
fn usage_with_a_store_that_keeps_no_ledger_is_an_error_at_the_start() {
    let fleet = Fleet::default();
    let host = Host::new(MB);
    let flush = || fleet.flush_with_sink(OwnStore::new(&fleet).handle());
    let error_of = |flush| Reclaim::new(&host.metrics).flush(flush).spawn().err().unwrap().to_string();

    assert!(
        error_of(flush().usage(LedgerConfig::new()))
            .contains("only the memory store and Redis keep a ledger")
    );
    host.metrics.flow("requests").unwrap();
    assert!(error_of(flush()).contains("the zone has flows or stocks"));
}

#[test]
fn usage_that_is_declared_after_the_start_shows_as_an_error_and_delays_no_metric() {
    let fleet = Fleet::default();
    let mut host = Host::start(fleet.flush_with_sink(OwnStore::new(&fleet).handle()));
    host.metrics.flow("requests").unwrap().add("acme", "", 1.0);
    let counter = host.metrics.counter(flushed("c")).unwrap();
    counter.inc(());
    fleet.set_time(60);
    assert!(!host.handle().flush_now(MINUTE));
    assert!(host.handle().status().error.unwrap().contains("keep a usage ledger"));
    fleet.expect_total("c", "value", 1.0);

    counter.inc(());
    host.finish();
    assert_eq!(fleet.total("c", "value"), 2.0);
    assert!(host.metrics.has_unflushed_changes().unwrap(), "the usage waits for a store that has a ledger");
}

#[test]
fn a_metric_that_fills_the_journal_while_the_store_fails_at_it_delays_no_other() {
    let fleet = Fleet::default();
    let store = OwnStore::new(&fleet);
    store.is_broken.store(true, SeqCst);
    let mut host = Host::new(MB);
    host.start_reader(fleet.flush_with_sink(store.handle()));
    let [broken, healthy] =
        ["broken", "healthy"].map(|name| host.metrics.counter(flushed(name).labels(["l"])).unwrap());

    for minute in 1..=8 {
        for index in 0..300 {
            broken.inc([format!("{index:0150}")]);
        }
        healthy.inc(["x".repeat(250)]);
        fleet.set_time(minute * 60);
        assert!(!host.handle().flush_now(MINUTE));
        fleet.expect_total("healthy", "value", minute as f64);
    }
    let status = host.handle().status();
    assert!(status.backlog_bytes > status.capacity_bytes * 8 / 10);
    assert!(status.error.unwrap().ends_with("(for the metric broken)"));
    assert_eq!(host.scraped("shmeter_store_up"), 0.0);

    store.is_broken.store(false, SeqCst);
    host.flush();
    fleet.set_time_and_flush(3600, &host);
    fleet.expect_total("broken", "value", 2400.0);
    wait_until("the store shows as up", || host.scraped("shmeter_store_up") == 1.0);
}
