//! What the reclaim loop needs in order to push metrics.
//!
//! Without this crate's `http` feature there is no push, and `disabled.rs` has stand-ins that do nothing.

#[cfg(not(feature = "http"))]
mod disabled;
#[cfg(feature = "http")]
mod enabled;

#[cfg(not(feature = "http"))]
pub(super) use self::disabled::{PushSettings, Pushers, RemovalRecorder, stop};
#[cfg(feature = "http")]
pub(super) use self::enabled::stop;
#[cfg(feature = "http")]
pub(super) use crate::push::pushers::{PushSettings, Pushers, RemovalRecorder};
