//! The sink that posts rows to a URL.
//!
//! | Module | Job |
//! |---|---|
//! | [`sink`] | [`HttpSink`], its settings, and making one request |
//! | [`delivery`] | Dividing rows among requests, and deciding what to do when a request fails |

mod delivery;
mod sink;

pub use sink::HttpSink;
