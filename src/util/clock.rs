//! Where the time comes from.

use std::fmt;
use std::sync::Arc;
use std::time::SystemTime;

use super::millis::{Millis, duration_to_millis};

/// The time of day. The default is the system's, and a test can supply its own.
#[derive(Clone, Default)]
pub struct Clock(Option<Arc<dyn Fn() -> Millis + Send + Sync>>);

impl Clock {
    /// A clock that asks `now`.
    pub fn new(now: impl Fn() -> Millis + Send + Sync + 'static) -> Clock {
        Clock(Some(Arc::new(now)))
    }

    /// What it reads.
    pub fn now(&self) -> Millis {
        match &self.0 {
            Some(now) => now(),
            None => Millis(duration_to_millis(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default())),
        }
    }
}

impl fmt::Debug for Clock {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Clock").field(&self.now()).finish()
    }
}
