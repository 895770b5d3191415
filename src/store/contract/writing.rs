//! The tests that every store must pass for writes, and for batches that are refused or repeated. The tests
//! of levels (gauges) are in `levels.rs`.
//!
//! - A *cell* is what one series holds in one window: a counter's *total*, a gauge's *level*, or a summary's
//!   *fold*, which is the last, min, max, sum and count of its observations.
//! - A *record* is an event.
//! - A *batch* is the list of operations that one write call takes.
//!
//! The fixture's write methods and the expected cells, such as `total(20, 1.0)`, take the start of a window
//! and then a value. Windows are 10 ms long. `written` is the cell that a write to a gauge leaves.
//! `fixture.sibling` is a second handle on the same data as `fixture.store`.
//!
//! A last argument of `None` gives a write no `BatchId`, and puts no limit on the series or the number of
//! records that a read returns.

use std::collections::BTreeMap;
use std::time::Duration;

use uuid::Uuid;

use super::fixture::{
    Fixture, KEY, MAX_SAFE_INTEGER, METRIC, RESOLUTION, address, address_in_metric, address_with_key,
    assert_same_bits, fold, record_at, refusal_of, row, total, windows_of, written,
};
use super::test_case::{TestCase, test_cases};
use crate::error::store::Refusal;
use crate::store::data::{Cell, Field, Origin, Record, SummaryStats};
use crate::store::writes::{Address, Append, BatchId, Increment, LevelMode, LevelWrite, Observation};
use crate::util::millis::Millis;

pub(super) const TESTS: &[TestCase] = test_cases![
    increments_add_up_separately_for_each_metric_window_and_key,
    concurrent_increments_lose_nothing,
    single_values_and_whole_folds_merge_into_a_fold,
    arithmetic_is_f64_in_batch_order_and_negative_zero_becomes_zero,
    a_result_that_is_not_finite_is_refused,
    an_integer_write_is_refused_unless_every_result_is_an_exact_integer,
    a_window_or_resolution_that_is_out_of_range_is_refused,
    a_cell_never_changes_its_kind,
    a_refusal_undoes_up_to_a_thousand_neighbours_in_the_same_window,
    a_late_write_moves_to_the_first_open_window_of_its_own_resolution,
    records_are_queued_unchanged_and_never_merged,
    a_record_nested_more_than_32_deep_is_refused,
    a_batch_with_an_id_takes_effect_once_and_skips_refused_operations,
    the_calls_of_one_handle_take_effect_in_order,
];

fn increments_add_up_separately_for_each_metric_window_and_key(fixture: &Fixture<'_>) {
    // An empty batch is allowed.
    fixture.store.increment(&[], None).unwrap();

    let mut batch = vec![
        Increment::new(address(10), 2.0),
        Increment::new(address(20), 5.0),
        Increment::new(address_with_key(10, "é"), 1.0),
        Increment::new(address(10), -2.5),
        Increment::new(address(-10), 1.0),
    ];
    // A store that builds its own keys from these names could confuse them with each other.
    let other_metrics = ["", "m}{", "{m}", "%7Bm%7D", "mé"];
    for metric in other_metrics {
        batch.push(Increment::new(address_in_metric(metric, 10), 9.0));
    }
    fixture.store.increment(&batch, None).unwrap();

    // Window 10 has two cells: that of `KEY`, and then that of "é".
    fixture.assert_cells(&[total(-10, 1.0), total(10, -0.5), total(10, 1.0), total(20, 5.0)]);
    for metric in other_metrics {
        let rows = fixture.store.read_windows(metric, Millis::ALL, None).unwrap();
        assert_eq!(rows, [row(10, KEY, Cell::Total(9.0))]);
    }
}

fn concurrent_increments_lose_nothing(fixture: &Fixture<'_>) {
    std::thread::scope(|scope| {
        for store in [fixture.store, fixture.sibling, fixture.store] {
            scope.spawn(move || {
                for _ in 0..100 {
                    store.increment(&[Increment::new(address(10), 1.0)], None).unwrap();
                }
            });
        }
    });
    // Only a store that claims `atomic_merge` promises this.
    if fixture.store.capabilities().atomic_merge {
        fixture.assert_cells(&[total(10, 300.0)]);
    }
}

fn single_values_and_whole_folds_merge_into_a_fold(fixture: &Fixture<'_>) {
    for value in [3.0, -1.0, 2.0] {
        fixture.observe(10, value);
    }
    fixture.assert_cells(&[fold(10, SummaryStats { last: 2.0, min: -1.0, max: 3.0, sum: 4.0, count: 3 })]);

    fixture.observe(10, SummaryStats { last: 0.5, min: 0.5, max: 9.0, sum: 10.0, count: 3 });
    fixture.assert_cells(&[fold(10, SummaryStats { last: 0.5, min: -1.0, max: 9.0, sum: 14.0, count: 6 })]);

    let fold_of_nothing = SummaryStats { count: 0, ..SummaryStats::from(1.0) };
    assert_eq!(refusal_of(fixture.try_observe(10, fold_of_nothing)), Refusal::OutOfRange);
}

fn arithmetic_is_f64_in_batch_order_and_negative_zero_becomes_zero(fixture: &Fixture<'_>) {
    let batch = [
        Increment::new(address(10), 0.1),
        Increment::new(address(10), 0.2),
        // This number is subnormal, and a store that keeps decimal text may round it away.
        Increment::new(address(20), 1e-310),
        Increment::new(address(30), -0.0),
        // In this order, the 1 is lost to rounding.
        Increment::new(address(40), 1e17),
        Increment::new(address(40), 1.0),
        Increment::new(address(40), -1e17),
    ];
    fixture.store.increment(&batch, None).unwrap();
    fixture.observe(50, -0.0);
    fixture.set(60, -0.0);

    fixture.assert_cells(&[
        total(10, 0.30000000000000004),
        total(20, 1e-310),
        total(30, 0.0),
        total(40, 0.0),
        fold(50, SummaryStats::from(0.0)),
        written(60, 0.0),
    ]);
}

fn a_result_that_is_not_finite_is_refused(fixture: &Fixture<'_>) {
    for number in [f64::NAN, f64::INFINITY] {
        assert_eq!(refusal_of(fixture.try_increment(10, number)), Refusal::NotFinite);
        assert_eq!(refusal_of(fixture.try_observe(10, number)), Refusal::NotFinite);
        assert_eq!(refusal_of(fixture.try_write_level(LevelMode::Set, 10, number)), Refusal::NotFinite);
    }

    // Each of these numbers is finite, but their sum is not.
    fixture.increment(10, f64::MAX);
    fixture.observe(20, f64::MAX);
    assert_eq!(refusal_of(fixture.try_increment(10, f64::MAX)), Refusal::NotFinite);
    assert_eq!(refusal_of(fixture.try_observe(20, f64::MAX)), Refusal::NotFinite);
}

fn an_integer_write_is_refused_unless_every_result_is_an_exact_integer(fixture: &Fixture<'_>) {
    let increment_integer =
        |delta| fixture.store.increment(&[Increment::new(address(30), delta).integer(true)], None);
    // The total starts at the lowest integer allowed, -(2^53 - 1). The two refused deltas would take it just
    // out of range, to -2^53 and to 2^53 + 1.
    increment_integer(-MAX_SAFE_INTEGER).unwrap();
    assert_eq!(refusal_of(increment_integer(-1.0)), Refusal::NotWhole);
    assert_eq!(refusal_of(increment_integer(2.0 * MAX_SAFE_INTEGER + 2.0)), Refusal::NotWhole);

    // An add to a gauge also shifts the gauge's later cells, and the one at 50 is not an integer.
    fixture.set(40, 1.0);
    fixture.set(50, 0.5);
    fixture.set(60, 1.0);
    let add = LevelWrite::new(address(40), LevelMode::Add, 1.0).integer(true);
    assert_eq!(refusal_of(fixture.store.set_level(&[add], None)), Refusal::NotWhole);
    fixture.assert_cells(&[
        total(30, -MAX_SAFE_INTEGER),
        written(40, 1.0),
        written(50, 0.5),
        written(60, 1.0),
    ]);
}

fn a_window_or_resolution_that_is_out_of_range_is_refused(fixture: &Fixture<'_>) {
    let far_future = Address::new(METRIC, Millis::MAX, RESOLUTION, KEY);
    let zero_resolution = Address::new(METRIC, Millis(0), Duration::ZERO, KEY);
    for at in [far_future, zero_resolution] {
        let result = fixture.store.increment(&[Increment::new(at, 1.0)], None);
        assert_eq!(refusal_of(result), Refusal::OutOfRange);
    }
}

fn a_cell_never_changes_its_kind(fixture: &Fixture<'_>) {
    let level_window = 10;
    let total_window = 20;
    let fold_window = 30;
    fixture.increment(total_window, 1.0);
    fixture.observe(fold_window, 1.0);
    fixture.set(level_window, 1.0);
    let rows_before = fixture.rows();

    for mode in [LevelMode::Set, LevelMode::Add, LevelMode::Hold] {
        for window in [total_window, fold_window] {
            assert_eq!(refusal_of(fixture.try_write_level(mode, window, 1.0)), Refusal::WrongKind);
        }
    }
    for window in [level_window, fold_window] {
        assert_eq!(refusal_of(fixture.try_increment(window, 1.0)), Refusal::WrongKind);
    }
    for window in [level_window, total_window] {
        assert_eq!(refusal_of(fixture.try_observe(window, 1.0)), Refusal::WrongKind);
    }
    assert_eq!(fixture.rows(), rows_before);
}

fn a_refusal_undoes_up_to_a_thousand_neighbours_in_the_same_window(fixture: &Fixture<'_>) {
    // There are 600 writes to window 10, and then 1,000 to window 20, of which the last is invalid.
    let keys: Vec<String> = (0..1600).map(|index| index.to_string()).collect();
    let mut increments = Vec::new();
    for (index, key) in keys.iter().enumerate() {
        let window = if index < 600 { 10 } else { 20 };
        increments.push(Increment::new(address_with_key(window, key), 1.0));
    }
    increments[1599].delta = f64::NAN;
    assert_eq!(refusal_of(fixture.store.increment(&increments, None)), Refusal::NotFinite);

    let sets: Vec<LevelWrite<'_>> = increments[600..]
        .iter()
        .map(|increment| LevelWrite::new(increment.at, LevelMode::Set, increment.delta))
        .collect();
    assert_eq!(refusal_of(fixture.store.set_level(&sets, None)), Refusal::NotFinite);

    assert!(!windows_of(&fixture.rows()).contains(&20));
    assert!(fixture.store.read_levels(METRIC).unwrap().series.is_empty());
    // This checks that the refused writes left no empty window 20 behind. A claim takes windows for shipping,
    // and raises the watermark, the time below which windows are closed to writes, to at most 1 ms after the
    // start of the newest window. That gives 11 for window 10, and would give 21 for window 20.
    let _claim = fixture.claim_up_to(100);
    assert!(fixture.watermark() <= 11);
}

fn a_late_write_moves_to_the_first_open_window_of_its_own_resolution(fixture: &Fixture<'_>) {
    // This closes the windows that start before 21 to writes, as shipping them would. The first open window
    // is then 30 for windows of 10 ms, and 100 for windows of 100 ms.
    fixture.raise_watermark_to(21);
    let in_long_window = Address::new(METRIC, Millis(0), Duration::from_millis(100), KEY);
    let batch = [
        Observation::new(address(0), 1.0),
        Observation::new(address(30), 2.0),
        Observation::new(address(20), 3.0),
        Observation::new(in_long_window, 4.0),
    ];
    fixture.store.observe(&batch, None).unwrap();

    // `last` is 3, so the moved writes kept their order in the batch.
    fixture.assert_cells(&[
        fold(30, SummaryStats { last: 3.0, min: 1.0, max: 3.0, sum: 6.0, count: 3 }),
        fold(100, SummaryStats::from(4.0)),
    ]);
}

fn records_are_queued_unchanged_and_never_merged(fixture: &Fixture<'_>) {
    let list = vec![
        Field::Null,
        Field::Bool(false),
        Field::Number(1e-310),
        Field::Number(f64::INFINITY),
        Field::List(Vec::new()),
    ];
    // Some names look like type tags, to catch an encoding that mistakes them for such.
    let map = BTreeMap::from([("timestamp".into(), Field::Number(5.0)), ("Text".into(), Field::List(list))]);
    let fields = BTreeMap::from([
        (String::new(), Field::Text("1 \0 é".into())),
        ("timestamp".into(), Field::Timestamp(Millis(-1))),
        ("map".into(), Field::Map(map)),
    ]);
    let with_fields = Record { id: Uuid::now_v7(), ts: Millis(9), fields };
    let without_fields = record_at(3);

    let records = [with_fields.clone(), without_fields.clone(), without_fields, with_fields];
    let batch = records.each_ref().map(|record| Append::new(METRIC, record));
    fixture.store.append(&batch, None).unwrap();
    assert_eq!(fixture.store.read_pending(METRIC, Millis::ALL, None).unwrap(), records);
}

fn a_record_nested_more_than_32_deep_is_refused(fixture: &Fixture<'_>) {
    let mut nested = Field::Null;
    for _ in 0..33 {
        nested = Field::List(vec![nested]);
    }
    let record = Record { fields: BTreeMap::from([("deep".into(), nested)]), ..record_at(0) };
    let result = fixture.store.append(&[Append::new(METRIC, &record)], None);
    assert_eq!(refusal_of(result), Refusal::OutOfRange);
}

fn batch_id(writer: u128, sequence: u64) -> BatchId {
    BatchId { writer: Uuid::from_u128(writer), sequence }
}

fn a_batch_with_an_id_takes_effect_once_and_skips_refused_operations(fixture: &Fixture<'_>) {
    let one = Increment::new(address(10), 1.0);
    // A store applies increments in parts of 1,000, so each of the three parts has one invalid operation.
    let invalid_indexes = [7, 1207, 2407];
    let mut batch = vec![one; 2500];
    for index in invalid_indexes {
        batch[index].delta = f64::NAN;
    }

    // The repeat, through another handle, changes nothing and gets the same receipt.
    for store in [fixture.store, fixture.sibling] {
        let receipt = store.increment(&batch, Some(batch_id(1, 5))).unwrap();
        assert_eq!(receipt.skipped, invalid_indexes.map(|index| (index, Refusal::NotFinite)));
    }
    fixture.assert_cells(&[total(10, 2497.0)]);

    // A `batch_id` is a sender (the `writer`) and a sequence number. Only the second and third of these ids
    // have a higher number than their sender's latest, so only those two batches are applied.
    let ids =
        [batch_id(1, 4), batch_id(2, 4), batch_id(1, u64::MAX), batch_id(1, u64::MAX - 1), batch_id(1, 5)];
    for id in ids {
        fixture.store.increment(&[one], Some(id)).unwrap();
    }
    fixture.assert_cells(&[total(10, 2499.0)]);

    // One metric's share of a batch can be repeated without the other metrics' shares.
    let on_last_metric = Increment::new(address_in_metric("last", 10), 1.0);
    batch.push(on_last_metric);
    fixture.store.increment(&batch, Some(batch_id(3, 0))).unwrap();
    fixture.store.increment(&[on_last_metric], Some(batch_id(3, 0))).unwrap();
    assert_eq!(fixture.store.sum_windows("last", Millis::ALL).unwrap(), Some(1.0));

    // Each metric has its own sequence, so sender 1 can start from 0 on another metric. The other three kinds
    // of write take effect once too.
    let observation = Observation::new(address_in_metric("other", 10), 1.0);
    let add = LevelWrite::new(address_in_metric("other", 20), LevelMode::Add, 1.0);
    for store in [fixture.store, fixture.sibling] {
        store.observe(&[observation], Some(batch_id(1, 0))).unwrap();
        store.set_level(&[add], Some(batch_id(1, 1))).unwrap();
        store.append(&[Append::new("other", &record_at(1))], Some(batch_id(1, 2))).unwrap();
    }
    assert_same_bits(
        fixture.store.read_windows("other", Millis::ALL, None).unwrap(),
        vec![row(10, KEY, Cell::Fold(1.0.into())), row(20, KEY, Cell::Level(1.0, Origin::Written))],
    );
    assert_eq!(fixture.store.count_pending("other").unwrap(), 1);
}

fn the_calls_of_one_handle_take_effect_in_order(fixture: &Fixture<'_>) {
    for number in 1..=50 {
        fixture.observe(10, f64::from(number));
        fixture.append_records([i64::from(number)]);
    }
    fixture
        .assert_cells(&[fold(10, SummaryStats { last: 50.0, min: 1.0, max: 50.0, sum: 1275.0, count: 50 })]);
    assert_eq!(fixture.queued_times(), Vec::from_iter(1..=50));
}
