//! A limit on how often one problem is logged.

use std::time::{Duration, Instant};

/// The least time between two lines about one thing.
const QUIET: Duration = Duration::from_secs(10);

/// Keeps the log from flooding with lines about one thing.
#[derive(Default)]
pub(crate) struct Throttle(Option<Instant>);

impl Throttle {
    /// Whether a line may be written now.
    pub(crate) fn allow(&mut self) -> bool {
        let admitted = self.0.is_none_or(|at| at.elapsed() >= QUIET);
        if admitted {
            self.0 = Some(Instant::now());
        }
        admitted
    }
}
