//! Tests of an instance's life: starting, reloading, shutting down, and replacing workers that fail.

mod error_log;
mod reload;
mod restart;
mod shutdown;
mod supervision;
mod systemd;
mod worker_faults;
