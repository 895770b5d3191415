//! The names of the proxy module's directives, by topic.
//!
//! Listing a `grpc_` name here is all that a `proxy_` directive needs in order to have a gRPC twin. `family.rs`
//! explains how the twins are read.

use shmeter_pingora::syntax::{Context, DirectiveSpec};

const fn inherited(name: &'static str) -> DirectiveSpec {
    DirectiveSpec::new(name, Context::INHERITED)
}

pub(super) const DIRECTIVES: &[DirectiveSpec] = &[
    // Groups of servers.
    DirectiveSpec::new("upstream", &[Context::Http]),
    DirectiveSpec::new("server", &[Context::Upstream]),
    DirectiveSpec::new("hash", &[Context::Upstream]),
    DirectiveSpec::new("ip_hash", &[Context::Upstream]),
    DirectiveSpec::new("least_conn", &[Context::Upstream]),
    DirectiveSpec::new("random", &[Context::Upstream]),
    DirectiveSpec::new("keepalive", &[Context::Upstream]),
    DirectiveSpec::new("keepalive_requests", &[Context::Upstream]),
    DirectiveSpec::new("keepalive_time", &[Context::Upstream]),
    DirectiveSpec::new("keepalive_timeout", &[Context::Upstream]),
    DirectiveSpec::new("health_check", &[Context::Upstream, Context::Location]),
    // Where a request goes.
    DirectiveSpec::new("proxy_pass", &[Context::Location]),
    DirectiveSpec::new("grpc_pass", &[Context::Location]),
    inherited("resolver"),
    inherited("resolver_timeout"),
    // Retries.
    inherited("proxy_next_upstream"),
    inherited("grpc_next_upstream"),
    inherited("proxy_next_upstream_timeout"),
    inherited("grpc_next_upstream_timeout"),
    inherited("proxy_next_upstream_tries"),
    inherited("grpc_next_upstream_tries"),
    // Connections.
    inherited("proxy_http_version"),
    inherited("proxy_connect_timeout"),
    inherited("grpc_connect_timeout"),
    inherited("proxy_read_timeout"),
    inherited("grpc_read_timeout"),
    inherited("proxy_send_timeout"),
    inherited("grpc_send_timeout"),
    inherited("proxy_bind"),
    inherited("grpc_bind"),
    inherited("proxy_socket_keepalive"),
    inherited("grpc_socket_keepalive"),
    inherited("proxy_ignore_client_abort"),
    // TLS.
    inherited("proxy_ssl_name"),
    inherited("grpc_ssl_name"),
    inherited("proxy_ssl_verify"),
    inherited("grpc_ssl_verify"),
    inherited("proxy_ssl_verify_depth"),
    inherited("grpc_ssl_verify_depth"),
    inherited("proxy_ssl_session_reuse"),
    inherited("grpc_ssl_session_reuse"),
    inherited("proxy_ssl_trusted_certificate"),
    inherited("grpc_ssl_trusted_certificate"),
    inherited("proxy_ssl_server_name"),
    inherited("grpc_ssl_server_name"),
    inherited("proxy_ssl_crl"),
    inherited("grpc_ssl_crl"),
    inherited("proxy_ssl_certificate"),
    inherited("grpc_ssl_certificate"),
    inherited("proxy_ssl_certificate_key"),
    inherited("grpc_ssl_certificate_key"),
    inherited("proxy_ssl_password_file"),
    inherited("grpc_ssl_password_file"),
    inherited("proxy_ssl_protocols"),
    inherited("grpc_ssl_protocols"),
    inherited("proxy_ssl_ciphers"),
    inherited("grpc_ssl_ciphers"),
    inherited("proxy_ssl_conf_command"),
    inherited("grpc_ssl_conf_command"),
    // The request.
    inherited("proxy_set_header"),
    inherited("grpc_set_header"),
    inherited("proxy_method"),
    inherited("proxy_pass_request_headers"),
    inherited("proxy_pass_request_body"),
    inherited("proxy_set_body"),
    inherited("proxy_request_buffering"),
    inherited("client_body_in_file_only"),
    inherited("client_body_temp_path"),
    // The response.
    inherited("proxy_hide_header"),
    inherited("grpc_hide_header"),
    inherited("proxy_pass_header"),
    inherited("grpc_pass_header"),
    inherited("proxy_ignore_headers"),
    inherited("grpc_ignore_headers"),
    inherited("proxy_intercept_errors"),
    inherited("grpc_intercept_errors"),
    inherited("proxy_accel_redirect"),
    inherited("proxy_redirect"),
    inherited("proxy_cookie_domain"),
    inherited("proxy_cookie_path"),
    inherited("proxy_cookie_flags"),
];
