//! The variables with fixed names that every conf has. Most mean what they mean in nginx.
//!
//! The modules of `shmeter-proxy` add variables of their own. Variables such as `$http_NAME`, of which only
//! the prefix is fixed, are resolved in `registry.rs`.
//!
//! Each entry of `VARIABLES` has a variable's name, the first stage of a request at which it has a value, and
//! the function that reads it from a `Scope`, which is a view of one request. The stages are:
//!
//! - `Start`, once the request's head has been read;
//! - `Response`, just before the response's head is sent;
//! - `End`, when the request is over.

use std::time::Duration;

use http::Version;
use jiff::Timestamp;
use pingora::protocols::tls::SslDigest;

use super::scope::Scope;
use super::uri_template::uri_template;
use super::variable::Number::{self, Integer, Time};
use super::variable::Stage::{End, Response, Start};
use super::variable::{Text, VariableSpec, append_display};
use crate::request::grpc::{self, Ending};
use crate::request::prepared::Refusal;
use crate::request::target::{self, Target};
use crate::request::{Attempt, head};

pub(super) static VARIABLES: &[VariableSpec] = &[
    // The client and its connection.
    VariableSpec::text("remote_addr", Start, remote_addr),
    VariableSpec::text("remote_user", Start, remote_user),
    VariableSpec::text("scheme", Start, scheme),
    VariableSpec::number("server_port", Start, server_port),
    VariableSpec::text("ssl_protocol", Start, ssl_protocol),
    // The request.
    VariableSpec::text("args", Start, args),
    VariableSpec::number("body_bytes_received", End, body_bytes_received),
    VariableSpec::text("host", Start, host),
    VariableSpec::text("is_args", Start, is_args),
    VariableSpec::text("quota_status", Start, quota_status),
    VariableSpec::text("request", Start, request_line),
    VariableSpec::text("request_id", Start, request_id),
    VariableSpec::number("request_length", End, request_length),
    VariableSpec::text("request_method", Start, request_method),
    VariableSpec::text("request_uri", Start, request_uri),
    VariableSpec::text("server_protocol", Start, server_protocol),
    VariableSpec::text("trace_id", Start, trace_id),
    VariableSpec::text("uri", Start, uri),
    VariableSpec::text("uri_template", Start, uri_template),
    // The names that the proxy gives the request.
    VariableSpec::text("route", Start, route),
    VariableSpec::text("server_name", Start, server_name),
    VariableSpec::text("upstream_name", Start, upstream_name),
    // The response.
    VariableSpec::number("body_bytes_sent", End, body_bytes_sent),
    VariableSpec::number("bytes_sent", End, bytes_sent),
    VariableSpec::text("grpc_status", End, grpc_status),
    VariableSpec::number("proxy_time", Response, proxy_time),
    VariableSpec::text("request_completion", End, request_completion),
    VariableSpec::number("request_time", Response, request_time),
    VariableSpec::number("status", Response, status),
    VariableSpec::text("status_class", Response, status_class),
    // The last attempt at an upstream server.
    VariableSpec::text("upstream_addr", Response, upstream_addr),
    VariableSpec::number("upstream_connect_time", Response, upstream_connect_time),
    VariableSpec::text("upstream_error", Response, upstream_error),
    VariableSpec::number("upstream_header_time", Response, upstream_header_time),
    VariableSpec::number("upstream_response_time", Response, upstream_response_time),
    VariableSpec::number("upstream_status", Response, upstream_status),
    // All of the attempts.
    VariableSpec::text("upstream_addrs", Response, upstream_addrs),
    VariableSpec::text("upstream_response_times", Response, upstream_response_times),
    VariableSpec::text("upstream_statuses", Response, upstream_statuses),
    VariableSpec::number("upstream_tries", Response, upstream_tries),
    // The process and the clock. Times of day are in UTC.
    VariableSpec::text("msec", Start, msec),
    VariableSpec::number("pid", Start, pid),
    VariableSpec::text("time_iso8601", Start, time_iso8601),
    VariableSpec::text("time_local", Start, time_local),
];

fn remote_addr(scope: &Scope<'_>, output: &mut Text) {
    if let Some(address) = scope.client() {
        append_display(address, output);
    } else if scope.session.server_addr().is_some_and(|address| address.as_unix().is_some()) {
        output.extend_from_slice(b"unix:");
    }
}

/// The `NAME` in the `NAME:PASSWORD` of basic authentication. Without a colon the variable is empty, because
/// the whole text might be a password.
fn remote_user(scope: &Scope<'_>, output: &mut Text) {
    if let Some(login) = head::basic_login(scope.request())
        && let Some(colon) = memchr::memchr(b':', &login)
    {
        output.extend_from_slice(&login[..colon]);
    }
}

/// Returns the facts about the client's TLS connection, or `None` for plain HTTP.
fn tls<'a>(scope: &Scope<'a>) -> Option<&'a SslDigest> {
    scope.session.digest()?.ssl_digest.as_deref()
}

fn scheme(scope: &Scope<'_>, output: &mut Text) {
    let scheme = if tls(scope).is_some() { "https" } else { "http" };
    output.extend_from_slice(scheme.as_bytes());
}

fn server_port(scope: &Scope<'_>) -> Option<Number> {
    let address = scope.session.server_addr()?.as_inet()?;
    Some(Integer(address.port().into()))
}

/// rustls spells a version as `TLSv1_3`, and nginx as `TLSv1.3`.
fn ssl_protocol(scope: &Scope<'_>, output: &mut Text) {
    if let Some(tls) = tls(scope) {
        output.extend(tls.version.bytes().map(|byte| if byte == b'_' { b'.' } else { byte }));
    }
}

fn args(scope: &Scope<'_>, output: &mut Text) {
    output.extend_from_slice(scope.target().query.unwrap_or_default());
}

fn body_bytes_received(scope: &Scope<'_>) -> Option<Number> {
    Some(Integer(scope.session.body_bytes_read() as u64))
}

/// A request that names no valid host takes the name of the server that handles it.
fn host(scope: &Scope<'_>, output: &mut Text) {
    let host = match head::host(scope.request()) {
        Some(host) if !host.is_empty() => host,
        _ => scope.info.server_name().as_bytes(),
    };
    output.extend(host.iter().map(u8::to_ascii_lowercase));
}

fn quota_status(scope: &Scope<'_>, output: &mut Text) {
    if let Some(outcome) = scope.info.quota_outcome() {
        output.extend_from_slice(outcome.status.as_str().as_bytes());
    }
}

fn is_args(scope: &Scope<'_>, output: &mut Text) {
    if scope.target().query.is_some_and(|query| !query.is_empty()) {
        output.push(b'?');
    }
}

fn request_line(scope: &Scope<'_>, output: &mut Text) {
    if let Some(Refusal { unparsed_line: Some(line), .. }) = Refusal::of(scope.request()) {
        output.extend_from_slice(line);
        return;
    }
    request_method(scope, output);
    output.push(b' ');
    output.extend_from_slice(target::as_sent(scope.request()));
    output.push(b' ');
    server_protocol(scope, output);
}

fn request_id(scope: &Scope<'_>, output: &mut Text) {
    output.extend_from_slice(scope.info.request_id().as_bytes());
}

fn request_length(scope: &Scope<'_>) -> Option<Number> {
    Some(Integer(scope.request_length()))
}

fn request_method(scope: &Scope<'_>, output: &mut Text) {
    output.extend_from_slice(scope.main_request().method.as_str().as_bytes());
}

fn request_uri(scope: &Scope<'_>, output: &mut Text) {
    output.extend_from_slice(Target::of(scope.request()).whole);
}

fn server_protocol(scope: &Scope<'_>, output: &mut Text) {
    output.extend_from_slice(match scope.request().version {
        Version::HTTP_10 => b"HTTP/1.0",
        Version::HTTP_2 => b"HTTP/2.0",
        _ => b"HTTP/1.1",
    });
}

fn trace_id(scope: &Scope<'_>, output: &mut Text) {
    if let Some(header) = scope.request().headers.get("traceparent")
        && let Some(id) = parse_traceparent(header.as_bytes())
    {
        output.extend_from_slice(id);
    }
}

/// Returns the trace id of a valid W3C `traceparent`, which is `VERSION-TRACE_ID-PARENT_ID-FLAGS` in
/// lower-case hex.
fn parse_traceparent(header: &[u8]) -> Option<&[u8]> {
    let mut fields = header.split(|&byte| byte == b'-');
    let mut next_field = |digits: usize| {
        let field = fields.next()?;
        let is_hex = field.iter().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
        (field.len() == digits && is_hex).then_some(field)
    };
    let version = next_field(2)?;
    let trace_id = next_field(32)?;
    let _parent_id = next_field(16)?;
    let _flags = next_field(2)?;
    // The standard forbids the version `ff`, and a trace id of all zeros.
    let is_valid = version != b"ff" && trace_id.iter().any(|&digit| digit != b'0');
    is_valid.then_some(trace_id)
}

/// The decoded and normalized path. It is empty if the path is invalid, as when it has a broken escape or
/// climbs above the root.
fn uri(scope: &Scope<'_>, output: &mut Text) {
    if let Some(path) = scope.path() {
        output.extend_from_slice(&path);
    }
}

fn route(scope: &Scope<'_>, output: &mut Text) {
    output.extend_from_slice(scope.info.route().as_bytes());
}

fn server_name(scope: &Scope<'_>, output: &mut Text) {
    output.extend_from_slice(scope.info.server_name().as_bytes());
}

fn upstream_name(scope: &Scope<'_>, output: &mut Text) {
    output.extend_from_slice(scope.info.upstream().as_bytes());
}

fn body_bytes_sent(scope: &Scope<'_>) -> Option<Number> {
    Some(Integer(scope.session.body_bytes_sent() as u64))
}

fn bytes_sent(scope: &Scope<'_>) -> Option<Number> {
    Some(Integer(scope.bytes_sent()))
}

/// The `grpc-status` that the client got, or else the status that its gRPC library has made up.
fn grpc_status(scope: &Scope<'_>, output: &mut Text) {
    let response = scope.response.filter(|head| !head.status.is_informational());
    // A response of the proxy's own can have the field too, from `add_header`.
    let sent = scope.info.grpc_status.as_ref().or_else(|| response?.headers.get("grpc-status"));
    if let Some(status) = sent {
        output.extend_from_slice(status.as_bytes());
        return;
    }
    if !grpc::is_call(scope.request()) {
        return;
    }
    let ending = match response.map(|head| head.status.as_u16()) {
        Some(status) if status != 200 || scope.info.is_complete() => Ending::HttpStatus(status),
        _ if scope.info.failure_status.is_some() => Ending::Reset,
        _ => Ending::ClientLeft(scope.now() - scope.info.started),
    };
    append_display(format_args!("{}", grpc::implied_status(scope.request(), ending)), output);
}

/// The time that the request has taken, less the time spent in upstream attempts.
fn proxy_time(scope: &Scope<'_>) -> Option<Number> {
    let now = scope.now();
    let total = now - scope.info.started;
    let upstream = scope.info.attempts.iter().map(|attempt| attempt.duration(now)).sum();
    Some(Time(total.saturating_sub(upstream)))
}

fn request_completion(scope: &Scope<'_>, output: &mut Text) {
    if scope.info.is_complete() {
        output.extend_from_slice(b"OK");
    }
}

fn request_time(scope: &Scope<'_>) -> Option<Number> {
    Some(Time(scope.now() - scope.info.started))
}

fn status(scope: &Scope<'_>) -> Option<Number> {
    Some(Integer(scope.status().into()))
}

/// The status with its last two digits hidden, such as `5xx`.
fn status_class(scope: &Scope<'_>, output: &mut Text) {
    let first_digit = (scope.status() / 100 % 10) as u8;
    output.extend_from_slice(&[b'0' + first_digit, b'x', b'x']);
}

fn upstream_addr(scope: &Scope<'_>, output: &mut Text) {
    if let Some(attempt) = scope.info.attempts.last() {
        append_display(&attempt.server, output);
    }
}

fn upstream_connect_time(scope: &Scope<'_>) -> Option<Number> {
    let attempt = scope.info.attempts.last()?;
    Some(Time(attempt.connected? - attempt.started))
}

fn upstream_error(scope: &Scope<'_>, output: &mut Text) {
    if let Some(cause) = &scope.info.upstream_error {
        output.extend_from_slice(cause.as_bytes());
    }
}

fn upstream_header_time(scope: &Scope<'_>) -> Option<Number> {
    let attempt = scope.info.attempts.last()?;
    Some(Time(attempt.responded? - attempt.started))
}

fn upstream_response_time(scope: &Scope<'_>) -> Option<Number> {
    let attempt = scope.info.attempts.last()?;
    Some(Time(attempt.duration(scope.now())))
}

fn upstream_status(scope: &Scope<'_>) -> Option<Number> {
    let attempt = scope.info.attempts.last()?;
    Some(Integer(attempt.reported_status()?.into()))
}

/// If no server was up, nginx lists one attempt, with the upstream's name, the status 502, and no time.
fn upstream_addrs(scope: &Scope<'_>, output: &mut Text) {
    if scope.info.found_no_server {
        return upstream_name(scope, output);
    }
    list_attempts(scope, output, |attempt, output| append_display(&attempt.server, output));
}

fn upstream_response_times(scope: &Scope<'_>, output: &mut Text) {
    if scope.info.found_no_server {
        return Time(Duration::ZERO).append(output);
    }
    let now = scope.now();
    list_attempts(scope, output, |attempt, output| Time(attempt.duration(now)).append(output));
}

fn upstream_statuses(scope: &Scope<'_>, output: &mut Text) {
    if scope.info.found_no_server {
        return Integer(502).append(output);
    }
    list_attempts(scope, output, |attempt, output| match attempt.reported_status() {
        Some(status) => Integer(status.into()).append(output),
        None => output.push(b'-'),
    });
}

/// Appends an item for each attempt, oldest first, with nginx's separator.
fn list_attempts(scope: &Scope<'_>, output: &mut Text, append_item: impl Fn(&Attempt, &mut Text)) {
    for (index, attempt) in scope.info.attempts.iter().enumerate() {
        if index > 0 {
            output.extend_from_slice(b", ");
        }
        append_item(attempt, output);
    }
}

fn upstream_tries(scope: &Scope<'_>) -> Option<Number> {
    Some(Integer(scope.info.attempts.len() as u64))
}

/// The seconds since 1970, with three decimals.
fn msec(_: &Scope<'_>, output: &mut Text) {
    append_display(Timestamp::now().strftime("%s.%3f"), output);
}

fn pid(_: &Scope<'_>) -> Option<Number> {
    Some(Integer(std::process::id().into()))
}

fn time_iso8601(_: &Scope<'_>, output: &mut Text) {
    append_display(Timestamp::now().strftime("%FT%T+00:00"), output);
}

fn time_local(_: &Scope<'_>, output: &mut Text) {
    append_display(Timestamp::now().strftime("%d/%b/%Y:%T +0000"), output);
}
