//! HTTP/1.1 clients and servers for tests.
//!
//! They work on plain sockets, because a test of a proxy has to control each byte and each
//! connection. An HTTP library would tidy malformed requests, retry, and pool connections.

mod client;
mod load;
mod message;
mod upstream;

pub use client::{Client, Headers};
pub use load::{Load, LoadTotals};
pub use message::{Response, read_head};
pub use upstream::{MOCK_LLM_TOKENS, MockUpstream};
