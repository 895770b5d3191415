//! The tests of reading in the *contract*, which is the test suite that every store must pass. They read
//! cells by time window, queued records (events), and level series (gauges).
//!
//! - A *cell* is what one series holds in one window: a *total* (a counter's sum), a *fold* (a summary
//!   metric's statistics) or a *level* (a gauge's value).
//! - A *claim* hides windows or records while they are being shipped, until an *ack* deletes them or a
//!   *release* puts them back.
//! - The *watermark* is the time below which claims have closed a metric's windows to writes.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use super::fixture::{
    Fixture, KEY, MAX_SAFE_INTEGER, METRIC, address, address_with_key, row, times_of, total, windows_of,
};
use super::test_case::{TestCase, test_cases};
use crate::store::data::{Cell, Row};
use crate::store::writes::{Address, LevelMode, LevelWrite};
use crate::util::millis::Millis;

pub(super) const TESTS: &[TestCase] = test_cases![
    cells_in_a_range_are_read_by_window_and_then_by_key_bytes,
    a_read_returns_every_cell_however_many_there_are,
    records_are_read_in_queue_order_whatever_their_times,
    a_read_neither_skips_nor_repeats_records_while_others_are_claimed,
    records_count_as_pending_until_they_are_acked,
    level_series_are_read_in_order_of_key,
    a_sum_is_returned_only_if_it_is_exact_in_any_order,
    landing_says_in_which_window_a_write_would_land,
    reads_see_earlier_writes_and_change_nothing,
];

fn cells_in_a_range_are_read_by_window_and_then_by_key_bytes(fixture: &Fixture<'_>) {
    assert_eq!(fixture.rows(), []);
    fixture.increment_each(&[
        address_with_key(100, "a"),
        address_with_key(20, "é"),
        address_with_key(20, "a"),
        address_with_key(20, "Z"),
        address_with_key(20, ""),
        address_with_key(10, "a"),
    ]);
    let read = |from, to, key| fixture.store.read_windows(METRIC, Millis(from)..Millis(to), key).unwrap();

    assert_eq!(read(20, 100, None), ["", "Z", "a", "é"].map(|key| row(20, key, Cell::Total(1.0))));
    assert_eq!(windows_of(&read(0, 101, Some("a"))), [10, 20, 100]);
    // A range that ends before it starts is empty.
    assert_eq!(read(100, 20, None), []);
}

fn a_read_returns_every_cell_however_many_there_are(fixture: &Fixture<'_>) {
    // One window has 3,000 cells, and 1,499 more windows have one each, under `KEY`.
    let keys: Vec<String> = (0..3000).map(|index| format!("{index:04}")).collect();
    let mut addresses: Vec<Address<'_>> = keys.iter().map(|key| address_with_key(0, key)).collect();
    addresses.extend((1..1500).map(|index| address(index * 10)));
    fixture.increment_each(&addresses);

    let expected: Vec<Row> = addresses.iter().map(|at| row(at.window.0, at.key, Cell::Total(1.0))).collect();
    // `assert_eq!` would print thousands of rows on failure.
    assert!(fixture.rows() == expected);
    assert_eq!(fixture.store.read_windows(METRIC, Millis::ALL, Some(KEY)).unwrap().len(), 1499);
    assert_eq!(fixture.store.sum_windows(METRIC, Millis::ALL).unwrap(), Some(4499.0));
}

fn records_are_read_in_queue_order_whatever_their_times(fixture: &Fixture<'_>) {
    fixture.append_records([30, 10, 20, 10, 40]);
    let read = |from, to, limit| fixture.store.read_pending(METRIC, Millis(from)..Millis(to), limit).unwrap();

    assert_eq!(times_of(&read(10, 40, None)), [30, 10, 20, 10]);
    assert_eq!(times_of(&read(0, 30, Some(2))), [10, 20]);
    assert_eq!(read(0, 99, Some(0)), []);
}

fn a_read_neither_skips_nor_repeats_records_while_others_are_claimed(fixture: &Fixture<'_>) {
    fixture.append_records(0..3000);
    // `sibling` is a second handle on the same store.
    let sibling = fixture.sibling;
    let is_done = AtomicBool::new(false);
    let mut reads = Vec::new();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Ordering::Relaxed) {
                let claim = sibling.claim_records(METRIC, Some(300)).unwrap();
                sibling.release(&claim.ticket).unwrap();
            }
        });
        // The results are checked later, because a panic here would leave the other thread running.
        for _ in 0..20 {
            reads.push(fixture.store.read_pending(METRIC, Millis::ALL, None));
        }
        is_done.store(true, Ordering::Relaxed);
    });

    // The other thread only ever claims the first 300 records, so a read may lack those and no others.
    let never_claimed = Vec::from_iter(300..3000);
    for read in reads {
        let times = times_of(&read.unwrap());
        assert!(times.is_sorted_by(|earlier, later| earlier < later));
        assert!(times.ends_with(&never_claimed));
    }
}

fn records_count_as_pending_until_they_are_acked(fixture: &Fixture<'_>) {
    assert_eq!(fixture.count_pending(), 0);
    fixture.append_records(0..5);
    let claim_of_two = fixture.claim_records(Some(2));
    let claim_of_one = fixture.claim_records(Some(1));
    assert_eq!(fixture.count_pending(), 5);

    fixture.ack(&claim_of_two);
    fixture.release(&claim_of_one);
    assert_eq!(fixture.count_pending(), 3);
}

fn level_series_are_read_in_order_of_key(fixture: &Fixture<'_>) {
    // This is more series than the Redis store reads in one page.
    let keys: Vec<String> = (0..1500).map(|index| format!("é{index:04}")).collect();
    let sets_in_reverse: Vec<LevelWrite<'_>> = keys
        .iter()
        .rev()
        .map(|key| LevelWrite::new(address_with_key(10, key), LevelMode::Set, 1.0))
        .collect();
    fixture.store.set_level(&sets_in_reverse, None).unwrap();

    let all_series = fixture.store.read_levels(METRIC).unwrap().series;
    assert!(all_series.iter().map(|series| &series.key).eq(&keys));
    assert_eq!(fixture.store.read_level(METRIC, &keys[7]).unwrap().as_ref(), Some(&all_series[7]));
    assert_eq!(fixture.store.read_level(METRIC, KEY).unwrap(), None);
}

fn a_sum_is_returned_only_if_it_is_exact_in_any_order(fixture: &Fixture<'_>) {
    // The first argument of each write is its window. `MAX_SAFE_INTEGER` is 2^53 − 1. Beyond it an `f64`
    // may round, and a sum could then depend on the order in which the totals were added.
    fixture.increment(10, MAX_SAFE_INTEGER);
    fixture.increment(20, -MAX_SAFE_INTEGER);
    fixture.increment(30, 1.0);
    fixture.increment(40, 0.5);
    fixture.observe(50, 1.0);
    fixture.set(60, 1.0);
    let sum = |from, to| fixture.store.sum_windows(METRIC, Millis(from)..Millis(to)).unwrap();

    assert_eq!(sum(0, 10), Some(0.0));
    assert_eq!(sum(10, 30), Some(0.0));
    assert_eq!(sum(20, 40), Some(1.0 - MAX_SAFE_INTEGER));
    assert_eq!(sum(10, 40), None, "the positive totals alone are too large");
    assert_eq!(sum(40, 50), None, "the total is not an integer");
    assert_eq!(sum(50, 60), None, "the cell is a fold");
    assert_eq!(sum(60, 70), None, "the cell is a level");
}

fn landing_says_in_which_window_a_write_would_land(fixture: &Fixture<'_>) {
    let landing = |window, resolution| {
        fixture.store.landing(METRIC, Millis(window), Duration::from_millis(resolution)).unwrap()
    };
    // The arguments are the window at which a write is aimed, and the length of a window. The times are
    // negative to catch a store that rounds towards zero.
    assert_eq!(landing(-10, 10), Millis(-10));

    // A write to a closed window moves to the first multiple of the length at or after the watermark. A write
    // to an open window stays there, even if its start, like -12, is not such a multiple.
    fixture.raise_watermark_to(-15);
    assert_eq!(landing(-20, 10), Millis(-10));
    assert_eq!(landing(-20, 5), Millis(-15));
    assert_eq!(landing(-12, 10), Millis(-12));
}

fn reads_see_earlier_writes_and_change_nothing(fixture: &Fixture<'_>) {
    fixture.increment(10, 1.0);
    fixture.append_records([1]);
    for _ in 0..2 {
        fixture.assert_cells(&[total(10, 1.0)]);
        assert_eq!(fixture.queued_times(), [1]);
        // The fixture reports 0 while no window from 0 on is closed to writes.
        assert_eq!(fixture.watermark(), 0);
    }
}
