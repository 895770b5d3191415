//! The less common of nginx's variables, which every conf has so that an nginx conf loads unchanged.
//!
//! Each entry of `VARIABLES` has a variable's name, the first stage of a request at which it has a value, and
//! the function that reads it from a `Scope`, which is a view of one request.

use std::net::IpAddr;
use std::sync::LazyLock;

use http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use jiff::Timestamp;

use super::scope::Scope;
use super::variable::Stage::{End, Start};
use super::variable::{Number, Text, VariableSpec, append_display, append_header_values};

pub(super) static VARIABLES: &[VariableSpec] = &[
    // The client and its connection.
    VariableSpec::text("binary_remote_addr", Start, binary_remote_addr),
    VariableSpec::text("https", Start, https),
    VariableSpec::text("remote_port", Start, remote_port),
    VariableSpec::text("server_addr", Start, server_addr),
    // The request.
    VariableSpec::text("content_length", Start, content_length),
    VariableSpec::text("content_type", Start, content_type),
    VariableSpec::text("document_uri", Start, document_uri),
    VariableSpec::text("query_string", Start, query_string),
    // The last attempt at an upstream server.
    VariableSpec::number("upstream_bytes_received", End, upstream_bytes_received),
    VariableSpec::number("upstream_bytes_sent", End, upstream_bytes_sent),
    VariableSpec::number("upstream_response_length", End, upstream_response_length),
    // The process and the clock.
    VariableSpec::text("date_gmt", Start, date),
    VariableSpec::text("date_local", Start, date),
    VariableSpec::text("hostname", Start, hostname),
    VariableSpec::text("nginx_version", Start, version),
    // Features that shmeter lacks. These are empty in nginx too while the feature is not in use.
    VariableSpec::text("http3", Start, empty),
    VariableSpec::text("upstream_cache_status", Start, empty),
];

/// The client's address as its 4 or 16 bytes.
fn binary_remote_addr(scope: &Scope<'_>, output: &mut Text) {
    match scope.client() {
        Some(IpAddr::V4(address)) => output.extend_from_slice(&address.octets()),
        Some(IpAddr::V6(address)) => output.extend_from_slice(&address.octets()),
        None => {}
    }
}

fn https(scope: &Scope<'_>, output: &mut Text) {
    if scope.session.digest().is_some_and(|digest| digest.ssl_digest.is_some()) {
        output.extend_from_slice(b"on");
    }
}

/// The port is empty if a load balancer has reported the client's address without one, because the connection's
/// port is then the load balancer's.
fn remote_port(scope: &Scope<'_>, output: &mut Text) {
    let port = match scope.info.client {
        Some(_) => scope.info.client_port,
        None => {
            scope.session.client_addr().and_then(|address| address.as_inet()).map(|address| address.port())
        }
    };
    if let Some(port) = port {
        append_display(port, output);
    }
}

fn server_addr(scope: &Scope<'_>, output: &mut Text) {
    if let Some(address) = scope.session.server_addr().and_then(|address| address.as_inet()) {
        append_display(address.ip().to_canonical(), output);
    }
}

fn content_length(scope: &Scope<'_>, output: &mut Text) {
    append_header_values(scope.main_request().headers.get(CONTENT_LENGTH), output);
}

fn content_type(scope: &Scope<'_>, output: &mut Text) {
    append_header_values(scope.request().headers.get_all(CONTENT_TYPE), output);
}

fn document_uri(scope: &Scope<'_>, output: &mut Text) {
    if let Some(path) = scope.path() {
        output.extend_from_slice(&path);
    }
}

fn query_string(scope: &Scope<'_>, output: &mut Text) {
    output.extend_from_slice(scope.target().query.unwrap_or_default());
}

fn upstream_bytes_received(scope: &Scope<'_>) -> Option<Number> {
    let sizes = &scope.info.upstream_sizes;
    if_proxied(scope, sizes.response_head + sizes.response_body)
}

fn upstream_bytes_sent(scope: &Scope<'_>) -> Option<Number> {
    match scope.info.upstream_sizes.request_head {
        // The attempt has sent nothing, even if the client's body has been read.
        0 => if_proxied(scope, 0),
        head => if_proxied(scope, head + scope.session.body_bytes_read()),
    }
}

fn upstream_response_length(scope: &Scope<'_>) -> Option<Number> {
    if_proxied(scope, scope.info.upstream_sizes.response_body)
}

fn if_proxied(scope: &Scope<'_>, size: usize) -> Option<Number> {
    scope.info.attempts.last().map(|_| Number::Integer(size as u64))
}

fn date(_: &Scope<'_>, output: &mut Text) {
    append_display(Timestamp::now().strftime("%A, %d-%b-%Y %T GMT"), output);
}

fn hostname(_: &Scope<'_>, output: &mut Text) {
    static HOSTNAME: LazyLock<Vec<u8>> =
        LazyLock::new(|| rustix::system::uname().nodename().to_bytes().to_ascii_lowercase());
    output.extend_from_slice(&HOSTNAME);
}

fn version(_: &Scope<'_>, output: &mut Text) {
    output.extend_from_slice(env!("CARGO_PKG_VERSION").as_bytes());
}

fn empty(_: &Scope<'_>, _: &mut Text) {}
