//! Counting the clients' connections that this process has accepted, for `stub_status`.

use std::sync::OnceLock;

use shmeter::CounterSeries;

/// A worker keeps its conf until it exits, so this is set at most once.
static ACCEPTED: OnceLock<CounterSeries> = OnceLock::new();

/// Has each connection that this process accepts from now on counted in `series`.
pub(crate) fn count_accepted_connections(series: CounterSeries) {
    ACCEPTED.get_or_init(|| series);
}

/// Counts one accepted connection, if they are being counted.
pub(super) fn count_one() {
    if let Some(series) = ACCEPTED.get() {
        series.inc();
    }
}
