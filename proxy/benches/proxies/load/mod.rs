//! The ways in which the benchmark sends requests. Each sends an exact number of requests, and checks every
//! response.
//!
//! - [`Traffic`] runs `h2load` or `ab`, for the kinds of request that a proxy commonly meets.
//! - [`TenantClient`] is a client of our own. It varies the `X-Tenant` header, keeps its connections from one
//!   batch of requests to the next, and can time each request.
//! - [`open_connection`] opens connections that stay open, such as WebSockets.

mod generator;
pub mod open_connection;
mod tenant_client;
mod traffic;

pub use generator::LoadGenerator;
pub use tenant_client::TenantClient;
pub use traffic::{SMALL_GET, TRAFFIC_KINDS, Traffic};
