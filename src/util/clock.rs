//! The source of wall-clock time. The flush and the stores take a [`Clock`] and do not read the
//! system's time directly, so that a test can move the time forwards or backwards.

use std::fmt;
use std::sync::Arc;
use std::time::SystemTime;

use super::millis::{Millis, duration_to_millis};

/// A wall clock. The default is the system's clock, and a test can supply its own with [`Clock::new`].
#[derive(Clone, Default)]
pub struct Clock {
    /// The function that tells the time, or `None` for the system's clock.
    source: Option<Arc<dyn Fn() -> Millis + Send + Sync>>,
}

impl Clock {
    /// Creates a clock that calls `now` each time it is read.
    pub fn new(now: impl Fn() -> Millis + Send + Sync + 'static) -> Clock {
        Clock { source: Some(Arc::new(now)) }
    }

    /// Returns the current time. A system clock that is set to before 1970 reads as 0.
    pub fn now(&self) -> Millis {
        match &self.source {
            Some(source) => source(),
            None => {
                let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
                Millis(duration_to_millis(since_epoch))
            }
        }
    }
}

impl fmt::Debug for Clock {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Clock").field(&self.now()).finish()
    }
}
