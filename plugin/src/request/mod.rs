//! What is known about one request: the parts of its head, its timings, and why it failed.
//!
//! Variables and metrics are computed from this layer. The proxy and the reader's HTTP server also use the
//! layer to take requests apart.

mod body_bytes;
pub mod failure;
pub mod forwarded;
pub mod grpc;
pub mod head;
pub mod header_names;
mod id;
mod info;
pub mod limits;
pub mod login;
pub mod prepared;
pub mod quota;
pub mod target;
pub mod token;

pub(crate) use self::body_bytes::BodyBytes;
pub use self::info::{Attempt, RequestInfo};
