//! A background thread that panics or hangs is reported by the handles, and makes `finish` fail.
//!
//! The tests break a thread through what an application can supply: a clock, a callback or a sink. A memory
//! store reads its clock on the thread that calls the store, so a faulty clock can reach every thread.
//!
//! `flushed` declares a metric with windows of one minute. The `Fleet` has a clock that moves only when a test
//! moves it, and is also a sink.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use shmeter::query::Query;
use shmeter::ship::{Row, SinkError};
use shmeter::store::{Clock, MemoryStore, RedisOptions};
use shmeter::usage::LedgerConfig;
use shmeter::{Error, Flush, Reclaim, ReclaimHandle, Spec, ThreadFault};
use shmeter_test_kit::{Redis, wait_for, wait_until};

use crate::harness::{Fleet, Host, MB, MINUTE, SHORT_INTERVAL, flushed};

const HANG_TIMEOUT: Duration = Duration::from_millis(300);

fn reclaim(host: &Host) -> Reclaim {
    Reclaim::new(&host.metrics).interval(SHORT_INTERVAL)
}

/// Returns a clock that panics on the thread called `victim` once the returned flag is set.
fn breakable_clock(fleet: &Fleet, victim: &'static str) -> (Clock, Arc<AtomicBool>) {
    let is_broken = Arc::new(AtomicBool::new(false));
    let flag = is_broken.clone();
    let real_clock = fleet.skewed_clock(0);
    let clock = Clock::new(move || {
        if is_broken.load(SeqCst) && thread::current().name() == Some(victim) {
            panic!("the clock is broken");
        }
        real_clock.now()
    });
    (clock, flag)
}

#[track_caller]
fn wait_for_hang(reader: &ReclaimHandle, name: &str) {
    wait_until(
        "the hang is reported",
        || matches!(reader.fault(), Some(ThreadFault::Hung { thread, .. }) if thread == name),
    );
}

#[test]
fn a_panic_in_any_thread_is_reported_and_fails_finish() {
    thread::scope(|scope| {
        for victim in ["reclaim", "flush", "ship", "collect", "usage"] {
            scope.spawn(move || assert_panic_is_reported(victim));
        }
    });
}

fn assert_panic_is_reported(victim: &'static str) {
    let fleet = Fleet::default();
    let (clock, is_broken) = breakable_clock(&fleet, victim);
    let flush = fleet
        .flush_with_sink(Box::new(MemoryStore::with_clock(clock.clone())))
        .clock(clock)
        .collect(flushed("depth"), |samples| samples.set((), 1.0))
        .usage(LedgerConfig::new().reconcile(SHORT_INTERVAL, MINUTE));
    let host = Host::new(MB);
    let reader = reclaim(&host).flush(flush).spawn().unwrap();
    assert!(reader.flushing().unwrap().flush_now(MINUTE));
    assert_eq!(reader.fault(), None);

    is_broken.store(true, SeqCst);
    let fault = wait_for("the panic is reported", || reader.fault());
    assert_eq!(fault.to_string(), format!("the {victim} thread has panicked: the clock is broken"));
    assert_eq!(reader.flushing().unwrap().fault(), Some(fault.clone()));
    assert!(matches!(reader.finish(), Err(Error::Thread(returned)) if returned == fault));
}

#[test]
fn the_memory_store_is_handed_over_after_the_reclaim_thread_has_panicked() {
    let fleet = Fleet::default();
    let handover_file = tempfile::tempfile().unwrap();
    let flush = || {
        fleet.flush_without_sink(fleet.memory_store()).hand_over_through(handover_file.try_clone().unwrap())
    };
    let (clock, is_broken) = breakable_clock(&fleet, "reclaim");
    let mut host = Host::start(flush().clock(clock));
    host.metrics.counter(flushed("c")).unwrap().inc(());
    host.flush();

    is_broken.store(true, SeqCst);
    assert!(matches!(host.take_reader().hand_over(), Err(Error::Thread(_))));
    host.start_reader(flush());
    assert_eq!(serde_json::json!(host.handle().query(&Query::new("c")).unwrap())[0]["value"], 1);
}

#[test]
fn a_hang_in_the_reclaim_thread_is_reported_and_does_not_block_finish() {
    let host = Host::new(MB);
    // Nothing is sent on this channel, so the callback hangs until the test ends and drops the sender.
    let (_release_sender, release) = mpsc::channel::<()>();
    let hanging = reclaim(&host).hang_timeout(HANG_TIMEOUT).on_removed(move |_| {
        let _ = release.recv();
    });
    let reader = hanging.spawn().unwrap();
    host.metrics.counter(Spec::new("c").labels(["l"]).expire(SHORT_INTERVAL)).unwrap().inc(["x"]);

    wait_for_hang(&reader, "reclaim");
    assert!(matches!(reader.finish(), Err(Error::Thread(ThreadFault::Hung { .. }))));
}

#[test]
fn a_hang_in_a_callback_is_reported_until_it_is_over() {
    let host = Host::new(MB);
    let (collect_release, collect_gate) = mpsc::channel::<()>();
    let (measure_release, measure_gate) = mpsc::channel::<()>();
    let measure_gate = parking_lot::Mutex::new(measure_gate);
    let ledger = LedgerConfig::new().measure(["bytes"], move |_, _| {
        let _ = measure_gate.lock().recv();
        Ok(Some(vec![1]))
    });
    let flush = Flush::new(Box::new(MemoryStore::new()))
        .interval(SHORT_INTERVAL)
        .recover_after(HANG_TIMEOUT)
        .usage(ledger)
        .collect(Spec::new("depth").flush(HANG_TIMEOUT), move |_| {
            let _ = collect_gate.recv();
        });
    let reader = reclaim(&host).hang_timeout(HANG_TIMEOUT).flush(flush).spawn().unwrap();

    wait_for_hang(&reader, "collect");
    drop(collect_release);
    wait_until("the fault has cleared", || reader.fault().is_none());

    host.metrics.marks().unwrap().resource("acme", "photos");
    wait_for_hang(&reader, "usage");
    drop(measure_release);
    let beats = reader.beats();
    wait_until("the heartbeats go on", || reader.beats() > beats);
}

#[test]
fn waiting_for_the_sink_or_for_redis_is_not_a_hang() {
    // This is long enough that a busy machine does not make a healthy thread look as if it had hung.
    let hang_timeout = Duration::from_secs(2);
    let fleet = Fleet::default();
    let redis = Redis::start("");
    let (report_call, sink_calls) = mpsc::channel();
    let (_release_sender, release) = mpsc::channel::<()>();
    let hanging_sink = move |_: &[Row]| -> Result<(), SinkError> {
        report_call.send(())?;
        Ok(release.recv()?)
    };
    let store = RedisOptions::new(redis.url()).timeout(MINUTE).open().unwrap();
    let flush = fleet
        .flush_without_sink(Box::new(store))
        .sink(hanging_sink, SHORT_INTERVAL)
        .collect(Spec::new("depth").flush(SHORT_INTERVAL), |_| {})
        .usage(LedgerConfig::new().reconcile(SHORT_INTERVAL, MINUTE));
    let host = Host::new(MB);
    let reader = reclaim(&host).hang_timeout(hang_timeout).flush(flush).spawn().unwrap();
    host.metrics.counter(flushed("c")).unwrap().inc(());
    assert!(reader.flushing().unwrap().flush_now(MINUTE));
    fleet.set_time(60);
    sink_calls.recv().unwrap();

    redis.execute("CLIENT PAUSE 60000 WRITE");
    let paused_at = Instant::now();
    wait_until("the threads have waited for longer than the timeout", || {
        assert_eq!(reader.fault(), None);
        paused_at.elapsed() > hang_timeout + HANG_TIMEOUT
    });
    redis.execute("CLIENT UNPAUSE");
    reader.finish().unwrap();
}
