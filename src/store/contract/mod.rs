//! A test suite that checks whether an implementation of [`Store`](super::Store) behaves as the trait
//! requires. The crate's own two stores pass it, and so should any other.
//!
//! To run it, implement [`Subject`] to tell the suite how to create your store, and call [`check`] from
//! a test. `fresh` returns an empty store. `plant` stores one series' value in one window directly, even if
//! shipping has closed that window to writes, so that a test can set up a rare state.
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
//! The suite leaves out what depends on how a store talks to its server, so test these yourself:
//!
//! - A call whose reply is lost, and which the store sends again, takes effect once and gets its first
//!   answer.
//! - The calls made through one value of your store type stay in order across a reconnect.
//! - No call keeps the server busy for long, however much data is waiting to be shipped.

mod announcements;
mod claims;
mod fixture;
mod levels;
mod reading;
mod suite;
mod test_case;
mod turns;
mod writing;

pub use self::suite::{Subject, check};
