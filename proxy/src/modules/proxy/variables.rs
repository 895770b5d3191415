//! The variables of the proxy module.

use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use shmeter_pingora::vars::{Scope, Stage, Text, VariableSpec, append_display, append_header_values};

use crate::upstream::{BodyFile, UpstreamConf};

pub(super) const VARIABLES: &[VariableSpec] = &[
    VariableSpec::text("proxy_host", Stage::Start, proxy_host),
    VariableSpec::text("proxy_port", Stage::Start, proxy_port),
    VariableSpec::text("proxy_add_x_forwarded_for", Stage::Start, proxy_add_x_forwarded_for),
    VariableSpec::text("request_body", Stage::Start, request_body),
    VariableSpec::text("request_body_file", Stage::Start, request_body_file),
];

/// The port in a location's `proxy_pass`, if that has no variables.
#[derive(Clone)]
pub(super) struct ProxyPort(pub(super) u16);

/// What a `proxy_pass` with variables has come to for one request.
#[derive(Clone)]
pub(super) struct ChosenHost {
    /// The host, with its port unless that is the scheme's default.
    pub(super) name: Arc<str>,
    pub(super) port: u16,
}

/// `$proxy_host` is the upstream's name, as `proxy_pass` gives it.
fn proxy_host(scope: &Scope<'_>, output: &mut Text) {
    let chosen = scope.info.state().get::<ChosenHost>();
    let name = chosen.map_or(UpstreamConf::host_for(scope.info.upstream()), |host| &host.name);
    output.extend_from_slice(name.as_bytes());
}

/// `$proxy_port` is the port that `proxy_pass` gives, or else the default port of its scheme.
fn proxy_port(scope: &Scope<'_>, output: &mut Text) {
    if let Some(host) = scope.info.state().get::<ChosenHost>() {
        append_display(host.port, output);
    } else if let Some(ProxyPort(port)) = scope.info.location_setting() {
        append_display(port, output);
    }
}

/// `$proxy_add_x_forwarded_for` is the request's `X-Forwarded-For`, with `$remote_addr` added to the end.
fn proxy_add_x_forwarded_for(scope: &Scope<'_>, output: &mut Text) {
    let start = output.len();
    append_header_values(scope.request().headers.get_all("x-forwarded-for"), output);
    if output.len() > start {
        output.extend_from_slice(b", ");
    }
    match scope.client() {
        Some(client) => append_display(client, output),
        None => output.extend_from_slice(b"unix:"),
    }
}

/// `$request_body` is the request's body, if that has been read into memory.
fn request_body(scope: &Scope<'_>, output: &mut Text) {
    output.extend_from_slice(scope.info.request_body());
}

/// `$request_body_file` is the file that `client_body_in_file_only` has put the request's body in.
fn request_body_file(scope: &Scope<'_>, output: &mut Text) {
    if let Some(path) = scope.info.state().get::<Arc<BodyFile>>().and_then(|file| file.path()) {
        output.extend_from_slice(path.as_os_str().as_bytes());
    }
}
