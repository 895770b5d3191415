//! [`MemoryStore`], the window store that lives in the memory of one process.
//!
//! It is the default when no Redis is configured. It is also the reference model against which the tests
//! compare the Redis store, so the two must give bit-identical answers.
//!
//! - `store` implements the `Store` trait, mostly by finding a metric's state and calling one of the others.
//! - `metric` is the state of one metric, with `records` and `writers` for two of its parts.
//! - `draft` applies a group of writes so that it can be undone. `cells` and `levels` work out what each
//!   write changes.
//! - `claims` takes data out for shipping, and puts it back.
//! - `ledger` implements the usage ledger, on top of `ledger_data` and `ledger_tenant`.
//!
//! A *cell* is what one series holds in one window, a *level* is a gauge's value, and a *record* is an event.
//! `writers` recognises a list of writes that is sent a second time.

mod cells;
mod claims;
mod draft;
mod ledger;
mod ledger_data;
mod ledger_tenant;
mod levels;
mod metric;
mod records;
mod store;
mod writers;

pub use self::store::MemoryStore;
