//! `limit_req` and `limit_conn`.
//!
//! In the text of a conf, `@` stands for the test's own loopback address, and `(at)` for a real `@`. Most rates
//! are one request a minute, so that nothing depends on how fast a test runs.

mod conf;
mod processes;
mod requests;
mod side_by_side;
