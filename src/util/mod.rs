//! Small tools that know nothing of metrics or stores.

pub(crate) mod clock;
pub(crate) mod crash;
pub(crate) mod float;
pub(crate) mod millis;
pub(crate) mod throttle;
