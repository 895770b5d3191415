//! Sinks that fail, panic, hang or are slow, and the file sink's repair of its last line.
//!
//! Times are on the clock of the `Fleet`, which moves only when a test moves it. `set_time` and
//! `set_time_and_flush` take seconds since that clock's start, and `flushed` declares a metric with windows
//! of one minute. `by_minute` lists the shipped rows as pairs of a minute and a value.
//!
//! The `Fleet` is also a sink, which stores the rows that it is given. `host.finish` stops the host's reader
//! as at a shutdown, and `host.hand_over` stops it as at a reload.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{fs, thread};

use serde_json::Value;
use shmeter::ship::{FileSink, Row, Sink, SinkError};
use shmeter_test_kit::{Redis, wait_until};

use crate::harness::{Fleet, Host, MB, MINUTE, SHORT_INTERVAL, flushed, on_both_stores, redis_store};

#[test]
fn rows_that_a_sink_fails_or_panics_on_come_again_the_same() {
    on_both_stores(|fleet, store| {
        let attempts = Arc::new(AtomicU32::new(0));
        let sink_attempts = attempts.clone();
        // The fleet stores the rows of every attempt. `by_minute` then asserts that rows with one id are
        // equal.
        let mut recorder = fleet.clone();
        let unreliable_sink = move |rows: &[Row]| {
            recorder.write(rows)?;
            match sink_attempts.fetch_add(1, Relaxed) {
                0 => Err("the sink is full".into()),
                1 => panic!("the sink is broken"),
                _ => Ok(()),
            }
        };
        let host = Host::start(fleet.flush_without_sink(store).sink(unreliable_sink, SHORT_INTERVAL));
        host.metrics.counter(flushed("c")).unwrap().inc(());
        fleet.set_time_and_flush(60, &host);

        wait_until("the sink accepts the row", || {
            host.scraped("shmeter_shipped_rows_total{metric=\"c\"}") == 1.0
        });
        assert_eq!(attempts.load(Relaxed), 3);
        assert_eq!(fleet.by_minute("c", "value"), [(0, 1.0)]);
        assert_eq!(host.scraped("shmeter_sink_errors_total{metric=\"c\"}"), 2.0);
    });
}

#[test]
fn a_sink_that_hangs_stops_neither_the_flush_nor_the_reader_and_its_rows_go_back() {
    let fleet = Fleet::default();
    // The argument is extra lines for `redis.conf`, of which this Redis needs none.
    let redis = Redis::start("");
    let (report_call, sink_calls) = mpsc::channel();
    // Nothing is sent on this channel, so the sink hangs until the test ends and drops the sender.
    let (_release_sender, release) = mpsc::channel::<()>();
    let hanging_sink = move |_: &[Row]| -> Result<(), SinkError> {
        report_call.send(())?;
        Ok(release.recv()?)
    };
    let mut host =
        Host::start(fleet.flush_without_sink(redis_store(&redis)).sink(hanging_sink, SHORT_INTERVAL));
    let counter = host.metrics.counter(flushed("c")).unwrap();
    counter.inc(());
    fleet.set_time_and_flush(60, &host);
    sink_calls.recv().unwrap();

    counter.inc(());
    fleet.set_time_and_flush(120, &host);
    host.finish();

    // The stopped reader has put the rows of the hung call back in Redis, so the next reader ships both
    // counts.
    host.start_reader(fleet.flush_with_sink(redis_store(&redis)));
    fleet.expect_total("c", "value", 2.0);
}

#[test]
fn a_sink_that_does_not_answer_is_reported_until_it_does() {
    let fleet = Fleet::default();
    let (release, gate) = mpsc::channel::<()>();
    let mut recorder = fleet.clone();
    let hanging_sink = move |rows: &[Row]| {
        let _ = gate.recv();
        recorder.write(rows)
    };
    // A write to the sink is reported once it has taken longer than `recover_after`.
    let flush = fleet.flush_without_sink(fleet.memory_store()).recover_after(10 * SHORT_INTERVAL);
    let host = Host::start(flush.sink(hanging_sink, SHORT_INTERVAL));
    host.metrics.counter(flushed("c")).unwrap().inc(());
    fleet.set_time_and_flush(60, &host);
    wait_until("the silence shows", || {
        host.handle().status().ship_error.is_some_and(|error| error.contains("without answering"))
    });
    assert!(host.scraped("shmeter_sink_errors_total{metric=\"c\"}") >= 1.0);

    drop(release);
    fleet.expect_total("c", "value", 1.0);
    wait_until("the error has cleared", || host.handle().status().ship_error.is_none());
}

/// In a *handover*, a reader that is being replaced passes its memory store to the next one through a file.
#[test]
fn a_slow_sink_gets_all_of_a_memory_store_through_handovers_and_at_the_end() {
    let fleet = Fleet::default();
    let redis = Redis::start("");
    let handover_file = tempfile::tempfile().unwrap();
    let flush_with_slow_sink = |store| {
        let mut recorder = fleet.clone();
        // At this speed, shipping twelve metrics takes 3.6 s, and a handover waits only 0.5 s for the sink.
        let slow_sink = move |rows: &[Row]| {
            thread::sleep(Duration::from_millis(300));
            recorder.write(rows)
        };
        let flush = fleet.flush_without_sink(store).sink(slow_sink, SHORT_INTERVAL);
        flush.hand_over_through(handover_file.try_clone().unwrap())
    };
    let mut host = Host::new(MB);
    let names: Vec<String> = (0..12).map(|index| format!("c{index}")).collect();
    for name in &names {
        host.metrics.counter(flushed(name)).unwrap().inc(());
    }

    // The first reader flushes the counts to its memory store. The two readers after it use Redis, and
    // inherit the rows of that memory store which have not been shipped yet.
    for store in [fleet.memory_store(), redis_store(&redis)] {
        host.start_reader(flush_with_slow_sink(store));
        host.hand_over();
    }
    host.start_reader(flush_with_slow_sink(redis_store(&redis)));
    host.finish();
    assert_eq!(names.iter().map(|name| fleet.total(name, "value")).sum::<f64>(), 12.0);
}

#[test]
fn a_final_shipment_that_fails_is_an_error() {
    let fleet = Fleet::default();
    let broken_sink = FileSink::new("/no/such/folder/rows");
    let mut host = Host::start(fleet.flush_without_sink(fleet.memory_store()).sink(broken_sink, MINUTE));
    host.metrics.counter(flushed("c")).unwrap().inc(());

    let error = host.take_reader().finish().unwrap_err().to_string();
    assert!(error.contains("rows are lost"), "{error}");
    assert!(error.contains("/no/such/folder/rows"), "{error}");
}

#[test]
fn the_file_sink_removes_half_a_row_and_nothing_else() {
    let fleet = Fleet::default();
    let mut host = Host::new(MB);
    let path = host.folder.path().join("rows");
    let counter = host.metrics.counter(flushed("c")).unwrap();
    // Each case is the file's contents, and what must be left of them in front of the new row. Every row
    // starts with `{"id":"`, so an unfinished last line that starts like that is half a row. Any other
    // unfinished line is kept, and gets a line break.
    let cases = [("", ""), ("a\n{\"id\":\"12", "a\n"), ("{\"i", ""), ("a\nnotes", "a\nnotes\n")];
    for (contents, kept) in cases {
        fs::write(&path, contents).unwrap();
        host.start_reader(fleet.flush_without_sink(fleet.memory_store()).sink(FileSink::new(&path), MINUTE));
        counter.inc(());
        host.finish();

        let new_contents = fs::read_to_string(&path).unwrap();
        let new_row: Value = serde_json::from_str(new_contents.strip_prefix(kept).unwrap()).unwrap();
        assert_eq!(new_row["value"], 1);
    }
}
