//! Small tools that know nothing of metrics or stores. This is the crate's lowest layer, so any
//! other module may use it.

pub(crate) mod clock;
pub(crate) mod crash;
pub(crate) mod float;
pub(crate) mod millis;
pub(crate) mod throttle;
pub(crate) mod watchdog;
