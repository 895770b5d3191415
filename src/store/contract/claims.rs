//! The tests of claims in the store contract, which is the set of tests that every `Store` must pass.
//!
//! A shipper claims time windows or records (events), sends them to a sink, and then settles the claim: an
//! ack deletes the data, and a release puts it back. Claiming windows also raises the metric's watermark,
//! the time below which windows are closed to writes.
//!
//! A *cell* is what one series holds in one window. There are three kinds:
//!
//! - A *total* is a counter's sum, which `fixture.increment` writes.
//! - A *fold* is a summary metric's statistics, which `fixture.observe` writes.
//! - A *level* is a gauge's value, which `fixture.set` writes.
//!
//! Those methods and the expected cells, such as `total(20, 1.0)`, take the start of a window and then a
//! value. Windows are 10 ms long, and records are told apart by their times. `fixture.sibling` is a second
//! handle on the contents of `fixture.store`.

use std::time::{Duration, SystemTime};

use super::fixture::{
    Fixture, KEY, METRIC, address, carried, fold, moved, refusal_of, times_of, total, windows_of,
};
use super::test_case::{TestCase, test_cases};
use crate::error::store::{Refusal, StoreError};
use crate::store::data::{Cell, Origin, SummaryStats};
use crate::store::interface::{RECOVER_AFTER, Store};
use crate::store::shipping::{ClaimRange, Recovery};
use crate::store::writes::Address;
use crate::util::millis::Millis;

pub(super) const TESTS: &[TestCase] = test_cases![
    a_claim_takes_the_windows_before_up_to_and_from_ahead_from_on,
    claimed_data_is_hidden_from_reads_and_from_other_claims,
    the_watermark_rises_with_claims_and_never_falls,
    records_are_claimed_from_the_head_of_the_queue,
    a_claim_has_a_new_uuid_v7_and_the_stores_time,
    an_ack_deletes_only_what_was_claimed,
    a_release_merges_with_cells_that_are_already_there,
    a_release_that_is_refused_keeps_the_rest_claimed,
    released_records_regain_their_places_in_the_queue,
    a_claim_can_be_settled_only_once_even_if_it_is_empty,
    concurrent_recoveries_release_each_old_claim_once,
    a_long_backlog_is_claimed_and_settled_completely,
];

fn a_claim_takes_the_windows_before_up_to_and_from_ahead_from_on(fixture: &Fixture<'_>) {
    assert_eq!(fixture.claim_up_to(100).rows, []);
    for window in [50, 40, 30, 20, 10] {
        fixture.increment(window, 1.0);
    }

    // `up_to` selects the windows that start before 20, and `ahead_from` those that start at 50 or later.
    let both_ends = ClaimRange::up_to(Millis(20)).ahead_from(Millis(50));
    assert_eq!(windows_of(&fixture.store.claim(METRIC, both_ends).unwrap().rows), [10, 50]);

    // A window that is in both parts of the range is taken once.
    let overlapping = ClaimRange::up_to(Millis(40)).ahead_from(Millis(0));
    assert_eq!(windows_of(&fixture.store.claim(METRIC, overlapping).unwrap().rows), [20, 30, 40]);
}

fn claimed_data_is_hidden_from_reads_and_from_other_claims(fixture: &Fixture<'_>) {
    fixture.increment(10, 1.0);
    fixture.append_records([1]);
    let _window_claim = fixture.claim_up_to(20);
    let _record_claim = fixture.claim_records(None);

    assert_eq!(fixture.rows(), []);
    assert!(fixture.queued_times().is_empty());
    assert_eq!(fixture.store.sum_windows(METRIC, Millis::ALL).unwrap(), Some(0.0));
    assert_eq!(fixture.sibling.claim(METRIC, ClaimRange::up_to(Millis::MAX)).unwrap().rows, []);
    assert_eq!(fixture.sibling.claim_records(METRIC, None).unwrap().records, []);
}

fn the_watermark_rises_with_claims_and_never_falls(fixture: &Fixture<'_>) {
    let watermark_after_claim_and_release = |range| {
        let claim = fixture.store.claim(METRIC, range).unwrap();
        fixture.release(&claim);
        fixture.watermark()
    };
    let up_to = |end| ClaimRange::up_to(Millis(end));

    // Without any window, the watermark does not move.
    assert_eq!(watermark_after_claim_and_release(up_to(100)), 0);

    // The watermark rises to the end of the range, but no further than 1 ms past the start of the newest
    // window. A range that ends far in the future therefore leaves the later windows open.
    fixture.increment(30, 1.0);
    assert_eq!(watermark_after_claim_and_release(up_to(20)), 20);
    assert_eq!(watermark_after_claim_and_release(up_to(100)), 31);
    assert_eq!(watermark_after_claim_and_release(up_to(10)), 31);

    // The watermark also passes the windows that `ahead_from` takes.
    fixture.increment(90, 1.0);
    assert_eq!(watermark_after_claim_and_release(up_to(0).ahead_from(Millis(90))), 91);
}

fn records_are_claimed_from_the_head_of_the_queue(fixture: &Fixture<'_>) {
    fixture.append_records([30, 10, 20, 5]);
    // The argument is the most records to claim, and `None` claims them all.
    assert_eq!(fixture.claim_records(Some(0)).records, []);
    assert_eq!(times_of(&fixture.claim_records(Some(1)).records), [30]);
    assert_eq!(times_of(&fixture.claim_records(None).records), [10, 20, 5]);
    assert_eq!(fixture.claim_records(Some(9)).records, []);
}

fn a_claim_has_a_new_uuid_v7_and_the_stores_time(fixture: &Fixture<'_>) {
    // The store's clock may be on another machine, so allow it to differ from ours by an hour.
    const MAX_CLOCK_SKEW_MILLIS: u64 = 3_600_000;

    let window_claim = fixture.claim_up_to(10);
    let record_claim = fixture.claim_records(None);
    assert_ne!(window_claim.ticket, record_claim.ticket);

    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64;
    for claim in [window_claim, record_claim] {
        assert_eq!(claim.ticket.id.get_version_num(), 7);
        assert!(claim.at.0.abs_diff(now) < MAX_CLOCK_SKEW_MILLIS);
    }
}

fn an_ack_deletes_only_what_was_claimed(fixture: &Fixture<'_>) {
    for window in [10, 20, 30] {
        fixture.increment(window, 1.0);
    }
    fixture.append_records([1, 2]);
    let claim_of_window_10 = fixture.claim_up_to(20);
    let claim_of_window_20 = fixture.claim_up_to(30);
    let claim_of_first_record = fixture.claim_records(Some(1));
    // The claims have closed windows 10 and 20, so this write lands in the first open window, 30.
    fixture.increment(10, 5.0);

    fixture.ack(&claim_of_window_10);
    fixture.ack(&claim_of_first_record);
    fixture.release(&claim_of_window_20);
    fixture.assert_cells(&[total(20, 1.0), total(30, 6.0)]);
    assert_eq!(fixture.queued_times(), [2]);
}

fn a_release_merges_with_cells_that_are_already_there(fixture: &Fixture<'_>) {
    fixture.increment(10, 1.0);
    fixture.observe(20, 1.0);
    fixture.set(30, 1.0);
    // A *hold* carries a gauge's level into a window that had no write, here from window 30 into window 40.
    // The 0 is a fallback, which the store ignores because it knows the level.
    fixture.hold(40, 0.0);
    let claim = fixture.claim_up_to(50);

    // The watermark keeps ordinary writes out of claimed windows, so these cells have to be planted:
    // stored directly, through a hook that exists for these tests.
    fixture.plant(10, KEY, Cell::Total(2.0));
    fixture.plant(20, KEY, Cell::Fold(SummaryStats::from(2.0)));
    fixture.plant(30, KEY, Cell::Level(2.0, Origin::Moved));
    fixture.plant(40, "z", Cell::Total(2.0));
    fixture.release(&claim);

    // The planted cell counts as the newer: it supplies the fold's `last`, and its level wins. `moved` is a
    // level whose write was aimed at an earlier, closed window, and `carried` is one that a hold filled in.
    // Window 40 has two cells, because the planted one belongs to another series, `z`.
    fixture.assert_cells(&[
        total(10, 3.0),
        fold(20, SummaryStats { last: 2.0, min: 1.0, max: 2.0, sum: 3.0, count: 2 }),
        moved(30, 2.0),
        carried(40, 1.0),
        total(40, 2.0),
    ]);
}

fn a_release_that_is_refused_keeps_the_rest_claimed(fixture: &Fixture<'_>) {
    for window in [10, 20, 30] {
        fixture.increment(window, 1.0);
    }
    let claim = fixture.claim_up_to(50);
    // `plant` stores a cell directly, even in a closed window. The claimed total cannot merge with this fold.
    fixture.plant(20, KEY, Cell::Fold(SummaryStats::from(2.0)));
    for _ in 0..2 {
        assert_eq!(refusal_of(fixture.store.release(&claim.ticket)), Refusal::WrongKind);
    }

    // Once a total has replaced the fold, the release finishes, and puts nothing back twice.
    fixture.plant(20, KEY, Cell::Total(2.0));
    fixture.release(&claim);
    fixture.assert_cells(&[total(10, 1.0), total(20, 3.0), total(30, 1.0)]);
}

fn released_records_regain_their_places_in_the_queue(fixture: &Fixture<'_>) {
    fixture.append_records(1..=5);
    let claim_of_1 = fixture.claim_records(Some(1));
    let claim_of_2_and_3 = fixture.claim_records(Some(2));
    let claim_of_4 = fixture.claim_records(Some(1));
    fixture.append_records([6]);

    fixture.release(&claim_of_1);
    fixture.release(&claim_of_4);
    let claim_of_1_and_4 = fixture.claim_records(Some(2));
    fixture.release(&claim_of_2_and_3);
    fixture.release(&claim_of_1_and_4);
    assert_eq!(fixture.queued_times(), [1, 2, 3, 4, 5, 6]);
}

fn a_claim_can_be_settled_only_once_even_if_it_is_empty(fixture: &Fixture<'_>) {
    for settle in [Store::ack, Store::release] {
        fixture.increment(10, 1.0);
        let claims = [fixture.claim_up_to(0), fixture.claim_up_to(100), fixture.claim_records(None)];
        for claim in claims {
            settle(fixture.store, &claim.ticket).unwrap();
            let already_settled = Err(StoreError::Settled(claim.ticket.clone()));
            assert_eq!(fixture.store.ack(&claim.ticket), already_settled);
            assert_eq!(fixture.sibling.release(&claim.ticket), already_settled);
        }
    }
}

fn concurrent_recoveries_release_each_old_claim_once(fixture: &Fixture<'_>) {
    fixture.increment(10, 1.0);
    fixture.increment(20, 1.0);
    fixture.append_records(1..=3);
    let oldest_claim = fixture.claim_up_to(30);
    let _record_claim = fixture.claim_records(None);
    // With this many claims, the Redis store needs several steps, so the two recoveries can interleave.
    for _ in 0..300 {
        let _empty_claim = fixture.claim_up_to(30);
    }
    // No claim is old enough yet.
    assert_eq!(fixture.store.recover(METRIC, RECOVER_AFTER).unwrap(), Recovery::default());

    // With a minimum age of zero, every claim is old enough.
    let [first, second] = std::thread::scope(|scope| {
        let threads = [fixture.store, fixture.sibling]
            .map(|store| scope.spawn(move || store.recover(METRIC, Duration::ZERO).unwrap()));
        threads.map(|thread| thread.join().unwrap())
    });

    if !fixture.store.capabilities().durable {
        // Such a store dies with the process that took its claims, so it never has a claim to recover.
        assert_eq!(first, Recovery::default());
        assert_eq!(second, Recovery::default());
        return;
    }
    assert_eq!(first.claims + second.claims, 302);
    assert_eq!(first.windows + second.windows, 2);
    assert_eq!(first.records + second.records, 3);
    let oldest_recovered = [first.oldest, second.oldest].into_iter().flatten().min();
    assert_eq!(oldest_recovered, Some(oldest_claim.at));

    fixture.assert_cells(&[total(10, 1.0), total(20, 1.0)]);
    assert_eq!(fixture.queued_times(), [1, 2, 3]);
    assert_eq!(fixture.count_pending(), 3);
    assert!(matches!(fixture.store.ack(&oldest_claim.ticket), Err(StoreError::Settled(_))));
}

fn a_long_backlog_is_claimed_and_settled_completely(fixture: &Fixture<'_>) {
    // The Redis store moves 250 windows or records per step, so each claim here takes several steps.
    let windows: Vec<i64> = (0..1700).map(|index| index * 10).collect();
    let addresses: Vec<Address<'_>> = windows.iter().map(|&window| address(window)).collect();
    fixture.increment_each(&addresses);
    fixture.append_records(0..1700);

    for settle in [Store::release, Store::ack] {
        let window_claim = fixture.claim_up_to(16_000);
        let record_claim = fixture.claim_records(Some(1600));
        assert_eq!(windows_of(&window_claim.rows), windows[..1600]);
        assert_eq!(times_of(&record_claim.records), Vec::from_iter(0..1600));
        settle(fixture.store, &window_claim.ticket).unwrap();
        settle(fixture.store, &record_claim.ticket).unwrap();
    }
    assert_eq!(fixture.rows().len(), 100);
    assert_eq!(fixture.count_pending(), 100);
}
