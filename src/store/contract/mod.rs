//! The tests of the [`Store`] contract, for any store to be held to.
//!
//! ```
//! use shmeter::store::contract::{self, Subject};
//! use shmeter::store::{MemoryStore, Row};
//!
//! struct InMemory;
//!
//! impl Subject for InMemory {
//!     type Store = MemoryStore;
//!
//!     fn fresh(&self) -> MemoryStore {
//!         MemoryStore::new()
//!     }
//!
//!     fn plant(&self, store: &MemoryStore, metric: &str, row: &Row) {
//!         store.plant(metric, row);
//!     }
//! }
//!
//! contract::check(&InMemory);
//! ```
//!
//! What a store does when replies are lost depends on how it talks to its server, so that part of
//! W9, W10 and C9 is left to its own tests, as is C11's measure of time.

mod claiming;
mod levels;
mod probe;
mod reading;
mod writing;

use std::panic::{AssertUnwindSafe, catch_unwind};

use self::probe::Probe;
use super::{Row, Store};

/// A kind of store, to be tested.
pub trait Subject {
    /// Its handle.
    type Store: Store;

    /// An empty store.
    fn fresh(&self) -> Self::Store;

    /// Another handle on the same contents, as another process would have. A store that says it is
    /// `shared` must give one.
    fn sibling(&self, store: &Self::Store) -> Option<Self::Store> {
        let _ = store;
        None
    }

    /// Puts a cell in place whatever the watermark, which no call of the contract can do.
    fn plant(&self, store: &Self::Store, metric: &str, row: &Row);
}

/// A test, whose name starts with its rule's.
type Rule = (&'static str, fn(&Probe<'_>));

/// Defines tests, and lists them in `RULES`.
macro_rules! rules {
    ($(fn $name:ident($probe:ident) $body:block)+) => {
        pub(super) const RULES: &[super::Rule] = &[$((stringify!($name), $name)),+];
        $(fn $name($probe: &Probe<'_>) $body)+
    };
}
use rules;

/// Runs the test of every rule, each on a fresh store.
///
/// # Panics
///
/// If any fails, with the names of all that did.
pub fn check(subject: &impl Subject) {
    let passes = |test: fn(&Probe<'_>)| {
        let store = subject.fresh();
        let sibling = subject.sibling(&store);
        assert!(sibling.is_some() || !store.capabilities().shared, "a shared store needs a sibling");
        let plant = |metric: &str, row: &Row| subject.plant(&store, metric, row);
        let probe = Probe { store: &store, other: sibling.as_ref().unwrap_or(&store), plant: &plant };
        catch_unwind(AssertUnwindSafe(|| test(&probe))).is_ok()
    };
    let all = [writing::RULES, levels::RULES, reading::RULES, claiming::RULES].concat();
    let broken: Vec<&str> =
        all.into_iter().filter(|&(_, test)| !passes(test)).map(|(name, _)| name).collect();
    assert!(broken.is_empty(), "the store breaks these rules: {broken:#?}");
}
