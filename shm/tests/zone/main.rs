//! Tests of the shared dictionary through its public API, on real files within one process.
//!
//! Tests that need a second process are in `tests/fork.rs` and `src/crash_tests.rs`.

mod dict;
mod files;
mod idle;
mod reclaim;
mod support;
mod tracking;
