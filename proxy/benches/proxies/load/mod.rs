//! The two ways in which the benchmark sends requests. Both send an exact number of requests, and check every
//! response.
//!
//! - [`Traffic`] runs `h2load` or `ab`, for the kinds of request that a proxy commonly meets.
//! - [`TenantClient`] is a client of our own. It varies the `X-Tenant` header, keeps its connections from one
//!   batch of requests to the next, and can time each request.

mod generator;
mod tenant_client;
mod traffic;

pub use generator::LoadGenerator;
pub use tenant_client::TenantClient;
pub use traffic::{SMALL_GET, TRAFFIC_KINDS, Traffic};
