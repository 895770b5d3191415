//! Tests of flushing, shipping, queries and the usage ledger, through the library's public API.
//!
//! Most tests run against both the memory store and a real Redis. [`harness`] has what they share.

mod clocks;
mod full_store;
mod harness;
mod isolation;
mod kinds;
mod outages;
mod own_store;
mod queries;
mod quotas;
mod shapes;
mod sinks;
mod threads;
mod usage;
mod usage_harness;
mod usage_months;
mod usage_upgrade;
mod usage_upkeep;
