//! The sink that posts rows to a URL.
//!
//! | Module | Job |
//! |---|---|
//! | [`sink`] | [`HttpSink`], its settings, and making one request |
//! | [`delivery`] | Dividing rows among requests, and deciding what to do when a request fails |
//! | [`failure`] | Why a request failed, and what the receiver's reply says about it |
//! | [`secrets`] | The login in the URL, and keeping secrets out of a reply that is logged |

mod delivery;
mod failure;
mod secrets;
mod sink;

pub use sink::HttpSink;
