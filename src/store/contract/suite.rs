//! Runs every test of the store contract against a store that the caller supplies.
//!
//! The *contract* is the behaviour that every implementation of `Store` must have. Its tests are grouped by
//! topic, in the modules that `check` lists.

use std::panic::{AssertUnwindSafe, catch_unwind};

use super::fixture::Fixture;
use super::test_case::TestCase;
use super::{announcements, claims, levels, reading, turns, writing};
use crate::store::data::Row;
use crate::store::interface::Store;

/// Tells the suite how to create and prepare the kind of store that is under test.
pub trait Subject {
    /// The store under test.
    type Store: Store;

    /// Creates an empty store. Each test calls this once.
    fn fresh(&self) -> Self::Store;

    /// Opens a second handle on the contents of `store`, as another process would.
    ///
    /// This must return a handle if the store's capabilities include `shared`. The default returns `None`.
    fn sibling(&self, store: &Self::Store) -> Option<Self::Store> {
        let _ = store;
        None
    }

    /// Stores `row`, which is one series' value in one window, directly in `store`. This must work even in a
    /// window that shipping has closed to writes.
    ///
    /// No method of [`Store`] can do that, and some tests need it to set up a rare state.
    fn plant(&self, store: &Self::Store, metric: &str, row: &Row);
}

/// Runs every test of the contract, each on a fresh store.
///
/// # Panics
///
/// Panics if any test fails. The message names all the tests that failed.
pub fn check(subject: &impl Subject) {
    let groups =
        [writing::TESTS, levels::TESTS, reading::TESTS, claims::TESTS, turns::TESTS, announcements::TESTS];
    let mut failed = Vec::new();
    for test in groups.concat() {
        if !passes(subject, test) {
            failed.push(test.name);
        }
    }
    assert!(failed.is_empty(), "the store breaks these rules: {failed:#?}");
}

/// Runs one test on a fresh store. The test's panic is caught, so that the remaining tests still run.
fn passes(subject: &impl Subject, test: TestCase) -> bool {
    let store = subject.fresh();
    let sibling = subject.sibling(&store);
    assert!(sibling.is_some() || !store.capabilities().shared, "a shared store needs a sibling");

    let plant_cell = |metric: &str, row: &Row| subject.plant(&store, metric, row);
    let fixture =
        Fixture { store: &store, sibling: sibling.as_ref().unwrap_or(&store), plant_cell: &plant_cell };
    catch_unwind(AssertUnwindSafe(|| (test.run)(&fixture))).is_ok()
}
