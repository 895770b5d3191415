//! The tests of turns in the *contract*, which is the test suite that every store must pass.
//!
//! A *turn* is the right to ship one metric now, and a host must take it before it ships that metric. A turn
//! is granted only if the previous one is at least a given gap away in time, so any number of hosts ship at
//! the rate of one. The gap applies both before and after the previous turn, as a clock can step back. The
//! type `Lease` is a granted turn.
//!
//! Each turn has a *stamp*: its time, and a unique token. To *return* a turn is to undo it, so that the turn
//! before it is the latest again. A host does that if it shipped nothing, so that the next attempt need not
//! wait.

use std::time::Duration;

use super::fixture::{Fixture, METRIC};
use super::test_case::{TestCase, test_cases};
use crate::store::interface::Store;
use crate::store::shipping::{Lease, TurnAnswer};
use crate::util::millis::Millis;

pub(super) const TESTS: &[TestCase] = test_cases![
    turns_keep_their_gap_both_forwards_and_backwards_in_time,
    exactly_one_of_two_concurrent_requests_is_granted,
    only_the_latest_turn_can_be_returned,
];

/// Asks for a turn. `now` and `gap` are in milliseconds.
#[track_caller]
fn ask_for_turn(store: &dyn Store, now: i64, gap: u64) -> TurnAnswer {
    store.take_turn(METRIC, Millis(now), Duration::from_millis(gap)).unwrap()
}

#[track_caller]
fn expect_granted(answer: TurnAnswer) -> Lease {
    match answer {
        TurnAnswer::Granted(lease) => lease,
        TurnAnswer::Refused(latest) => panic!("the turn was refused because of the turn at {latest:?}"),
    }
}

fn turns_keep_their_gap_both_forwards_and_backwards_in_time(fixture: &Fixture<'_>) {
    let store = fixture.store;
    expect_granted(ask_for_turn(store, 100, 1000));
    assert_eq!(ask_for_turn(store, 109, 10), TurnAnswer::Refused(Millis(100)));
    assert_eq!(ask_for_turn(store, 91, 10), TurnAnswer::Refused(Millis(100)));
    expect_granted(ask_for_turn(store, 90, 10));
    expect_granted(ask_for_turn(store, 100, 10));
    expect_granted(ask_for_turn(store, 100, 0));
}

fn exactly_one_of_two_concurrent_requests_is_granted(fixture: &Fixture<'_>) {
    let mut previous_stamp = None;
    for round in 0..30 {
        let now = round * 10;
        let answers = std::thread::scope(|scope| {
            // `sibling` is a second handle on the same store.
            let threads = [fixture.store, fixture.sibling]
                .map(|store| scope.spawn(move || ask_for_turn(store, now, 10)));
            threads.map(|thread| thread.join().unwrap())
        });
        match answers {
            [TurnAnswer::Granted(lease), TurnAnswer::Refused(blocking_turn_at)]
            | [TurnAnswer::Refused(blocking_turn_at), TurnAnswer::Granted(lease)] => {
                assert_eq!(lease.replaced, previous_stamp);
                assert_eq!(lease.stamp.at, Millis(now));
                // The token must be a UUID of version 7.
                assert_eq!(lease.stamp.token.get_version_num(), 7);
                assert_eq!(blocking_turn_at, Millis(now));
                previous_stamp = Some(lease.stamp);
            }
            other => panic!("expected one grant and one refusal, and got {other:?}"),
        }
    }
}

fn only_the_latest_turn_can_be_returned(fixture: &Fixture<'_>) {
    let store = fixture.store;
    let first = expect_granted(ask_for_turn(store, 10, 0));
    let second = expect_granted(ask_for_turn(store, 20, 0));
    let third = expect_granted(ask_for_turn(store, 20, 0));
    // Every turn above is within this gap of time 0, so the refusal shows the time of the latest one.
    let ask_with_long_gap = || ask_for_turn(store, 0, 1000);

    // The second turn has the same time as the third but another token, so returning it does nothing yet.
    store.return_turn(&second).unwrap();
    assert_eq!(ask_with_long_gap(), TurnAnswer::Refused(Millis(20)));

    store.return_turn(&third).unwrap();
    assert_eq!(ask_with_long_gap(), TurnAnswer::Refused(Millis(20)));
    store.return_turn(&second).unwrap();
    assert_eq!(ask_with_long_gap(), TurnAnswer::Refused(Millis(10)));
    store.return_turn(&first).unwrap();
    expect_granted(ask_with_long_gap());
}
