//! Tests of an instance's life: starting, reloading, upgrading, shutting down, and replacing failed workers.

mod error_log;
mod installed_program;
mod process_settings;
mod reload;
mod restart;
mod shutdown;
mod signals;
mod supervision;
mod systemd;
mod thread_faults;
mod upgrade;
mod upgrade_failures;
mod worker_faults;
