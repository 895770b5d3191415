//! [`MemoryStore`], the store that lives in the memory of one process.
//!
//! It is the default when no Redis is configured. It is also the reference model against which the tests
//! compare the Redis store, so the two must give bit-identical answers.
//!
//! A *cell* is what one series holds in one window, a *level* is a gauge's value, and a *record* is an event.
//!
//! - `store` implements the `Store` trait, mostly by finding a metric's state and calling a module below.
//! - `metric` is the state of one metric. It uses `records` to queue the metric's events, and `writers` to
//!   recognise a batch of writes that is sent a second time. A writer there is the source of a batch, such as
//!   a zone, and not a worker process.
//! - `draft` applies a group of writes so that it can be undone. `cells` and `levels` work out what each
//!   write changes.
//! - `claims` takes windows and records out for shipping, and puts them back if shipping fails.
//! - `ledger` implements the usage ledger, on top of `ledger_data`, `ledger_tenant` and `ledger_months`.

mod cells;
mod claims;
mod draft;
mod ledger;
mod ledger_data;
mod ledger_months;
mod ledger_tenant;
mod levels;
mod metric;
mod records;
mod store;
mod writers;

pub use self::store::MemoryStore;
