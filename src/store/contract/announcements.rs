//! Tests of the calls that let a host ship a metric which it has never declared itself. They are part of the
//! *contract*, the tests that every implementation of the store must pass.
//!
//! Hosts announce their metrics in a list that the store keeps. A shipper reads the list, looks for each
//! metric's windows, and withdraws a metric from the list once no host announces it any more and it has no
//! data left.
//!
//! A *claim* hides windows while they are being shipped, and an *ack* then deletes them. `fixture.sibling` is
//! a second handle on the same contents, as another host would have.

use super::fixture::{Fixture, METRIC, address};
use super::test_case::{TestCase, test_cases};
use crate::store::shipping::ClaimRange;
use crate::util::millis::Millis;

pub(super) const TESTS: &[TestCase] = test_cases![
    a_metric_is_listed_until_its_latest_announcement_is_withdrawn,
    handles_on_the_same_contents_have_the_same_identity,
    a_metric_is_empty_only_once_its_claims_are_acked,
];

fn a_metric_is_listed_until_its_latest_announcement_is_withdrawn(fixture: &Fixture<'_>) {
    // The braces, spaces and line break are there to catch a store that fails to escape them.
    // The Redis store reads this list in pages of 250, so 600 names take several pages.
    let names: Vec<String> = (0..600).map(|index| format!("{{m}} {index:03}")).collect();
    let description = "first\n 1";
    let started_at = fixture.store.now().unwrap();
    for name in names.iter().rev() {
        fixture.store.announce(name, description).unwrap();
    }

    let listed = fixture.sibling.announcements().unwrap();
    assert!(listed.iter().map(|announcement| &announcement.metric).eq(&names));
    for announcement in &listed {
        assert_eq!(announcement.description, description);
        assert!(announcement.at >= started_at);
    }

    // The first metric is announced again, so withdrawing its old announcement does nothing.
    fixture.store.announce(&names[0], "second").unwrap();
    let another_handle = fixture.store.handle();
    for announcement in &listed {
        another_handle.withdraw(announcement).unwrap();
    }
    let remaining = fixture.store.announcements().unwrap();
    assert_eq!(remaining.len(), 1);
    assert_eq!(remaining[0].description, "second");
}

/// A store's identity is hashed into the id of each shipped row. A row must get the same id whichever host
/// ships it, so all hosts must agree on the identity.
fn handles_on_the_same_contents_have_the_same_identity(fixture: &Fixture<'_>) {
    assert_eq!(fixture.store.identity(), fixture.sibling.identity());
}

fn a_metric_is_empty_only_once_its_claims_are_acked(fixture: &Fixture<'_>) {
    let store = fixture.store;
    assert!(store.is_empty(METRIC).unwrap());

    // This writes to the windows that start at 10, 20 and 30 ms. The last argument of `list_windows` is the
    // most windows to return, so 2 cuts the list short and 9 does not.
    fixture.increment_each(&[address(10), address(20), address(30)]);
    assert_eq!(store.list_windows(METRIC, Millis::ALL, 2).unwrap(), [Millis(10), Millis(20)]);
    assert_eq!(store.list_windows(METRIC, Millis(20)..Millis(30), 9).unwrap(), [Millis(20)]);

    let claim = store.claim(METRIC, ClaimRange::up_to(Millis::MAX)).unwrap();
    assert_eq!(store.list_windows(METRIC, Millis::ALL, 9).unwrap(), []);
    assert!(!store.is_empty(METRIC).unwrap());

    fixture.ack(&claim);
    assert!(store.is_empty(METRIC).unwrap());
}
