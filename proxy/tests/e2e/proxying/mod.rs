//! Tests of the reverse proxy: where requests go, and what they and their responses look like.

mod access_log;
mod balancing;
mod blame;
mod client_connections;
mod duplex;
mod grpc;
mod headers;
mod http2;
mod nginx_variables;
mod outcomes;
mod real_ip;
mod request_trace;
mod requests;
mod responses;
mod retries;
mod routing;
mod scripted_upstream;
mod server_health;
mod short_and_streamed;
mod slow_streams;
mod streaming;
mod tls;
mod tls_server;
mod upgrades;
mod upstream_connections;
