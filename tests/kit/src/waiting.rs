//! Polling until something has happened, so that a test need not guess how long it takes.

use std::time::{Duration, Instant};

/// How long a test waits for anything before it fails. It is generous because the tests run in
/// parallel, often on small machines, and a test that passes never waits this long.
pub const WAIT_TIMEOUT: Duration = Duration::from_secs(60);

const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// Calls `condition` repeatedly until it returns true, and panics after [`WAIT_TIMEOUT`].
///
/// `description` completes the panic's message, "gave up waiting until ...".
#[track_caller]
pub fn wait_until(description: &str, mut condition: impl FnMut() -> bool) {
    wait_for(description, || condition().then_some(()));
}

/// Like [`wait_until`], but calls `poll` until it returns `Some`, and returns that value.
#[track_caller]
pub fn wait_for<T>(description: &str, mut poll: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(value) = poll() {
            return value;
        }
        assert!(started.elapsed() < WAIT_TIMEOUT, "gave up waiting until {description}");
        std::thread::sleep(POLL_INTERVAL);
    }
}
