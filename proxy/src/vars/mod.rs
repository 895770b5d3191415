//! Variables: naming them in the conf, and reading them from a request.

mod condition;
mod escape;
mod map;
mod matcher;
mod names;
mod scope;
mod shared;
mod template;

use std::sync::Arc;

use http::HeaderName;

pub(crate) use self::condition::Condition;
pub(crate) use self::escape::Escape;
use self::map::Map;
pub(crate) use self::matcher::Matcher;
pub(crate) use self::names::Names;
pub(crate) use self::scope::{Scope, seconds};
pub(crate) use self::shared::{Rendered, TemplateId, Templates};
pub(crate) use self::template::Template;

/// A buffer for text that is usually short.
pub(crate) type Text = smallvec::SmallVec<[u8; 256]>;

/// How far a request has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Phase {
    /// Its head has been read and its location chosen.
    #[default]
    Start,
    /// Its response's head is about to be sent.
    Response,
    End,
}

#[derive(Clone, PartialEq)]
enum Var {
    Textual(Textual),
    Numeric(Numeric),
    Http(HeaderName),
    SentHttp(HeaderName),
    UpstreamHttp(HeaderName),
    Arg(Box<str>),
    Cookie(Box<str>),
    Map(Arc<Map>),
    /// A group of the regular expression that chose this value of a map.
    MapGroup(usize),
    /// A group of the regular expression of a location or a server name, or a variable of the program's.
    Capture(Box<str>),
}

/// Variables that are text.
#[derive(Clone, Copy, PartialEq)]
enum Textual {
    Args,
    ForwardedFor,
    GrpcStatus,
    Host,
    IsArgs,
    Method,
    Msec,
    PeerAddr,
    Protocol,
    RemoteAddr,
    RemoteUser,
    Request,
    RequestUri,
    Route,
    Scheme,
    ServerName,
    SslProtocol,
    StatusClass,
    TimeIso,
    TimeLocal,
    TraceId,
    UpstreamAddr,
    UpstreamName,
    Uri,
}

/// Variables that a metric can take as its value without going through text.
#[derive(Clone, Copy, PartialEq)]
enum Numeric {
    BodyBytesReceived,
    BodyBytesSent,
    BytesSent,
    Pid,
    ProxyTime,
    RequestLength,
    RequestTime,
    ServerPort,
    Status,
    UpstreamConnectTime,
    UpstreamHeaderTime,
    UpstreamResponseTime,
    UpstreamStatus,
    UpstreamTries,
}

/// The variables with fixed names, and when each is first known.
const FIXED: [(&str, Var, Phase); 39] = {
    use Phase::*;
    [
        ("args", Var::Textual(Textual::Args), Start),
        ("body_bytes_received", Var::Numeric(Numeric::BodyBytesReceived), End),
        ("body_bytes_sent", Var::Numeric(Numeric::BodyBytesSent), End),
        ("bytes_sent", Var::Numeric(Numeric::BytesSent), End),
        ("grpc_status", Var::Textual(Textual::GrpcStatus), End),
        ("host", Var::Textual(Textual::Host), Start),
        ("is_args", Var::Textual(Textual::IsArgs), Start),
        ("msec", Var::Textual(Textual::Msec), Start),
        ("pid", Var::Numeric(Numeric::Pid), Start),
        ("proxy_add_x_forwarded_for", Var::Textual(Textual::ForwardedFor), Start),
        ("proxy_host", Var::Textual(Textual::UpstreamName), Start),
        ("proxy_time", Var::Numeric(Numeric::ProxyTime), Response),
        ("realip_remote_addr", Var::Textual(Textual::PeerAddr), Start),
        ("remote_addr", Var::Textual(Textual::RemoteAddr), Start),
        ("remote_user", Var::Textual(Textual::RemoteUser), Start),
        ("request", Var::Textual(Textual::Request), Start),
        ("request_length", Var::Numeric(Numeric::RequestLength), End),
        ("request_method", Var::Textual(Textual::Method), Start),
        ("request_time", Var::Numeric(Numeric::RequestTime), Response),
        ("request_uri", Var::Textual(Textual::RequestUri), Start),
        ("route", Var::Textual(Textual::Route), Start),
        ("scheme", Var::Textual(Textual::Scheme), Start),
        ("server_name", Var::Textual(Textual::ServerName), Start),
        ("server_port", Var::Numeric(Numeric::ServerPort), Start),
        ("server_protocol", Var::Textual(Textual::Protocol), Start),
        ("ssl_protocol", Var::Textual(Textual::SslProtocol), Start),
        ("status", Var::Numeric(Numeric::Status), Response),
        ("status_class", Var::Textual(Textual::StatusClass), Response),
        ("time_iso8601", Var::Textual(Textual::TimeIso), Start),
        ("time_local", Var::Textual(Textual::TimeLocal), Start),
        ("trace_id", Var::Textual(Textual::TraceId), Start),
        ("upstream_addr", Var::Textual(Textual::UpstreamAddr), Response),
        ("upstream_connect_time", Var::Numeric(Numeric::UpstreamConnectTime), Response),
        ("upstream_header_time", Var::Numeric(Numeric::UpstreamHeaderTime), Response),
        ("upstream_name", Var::Textual(Textual::UpstreamName), Start),
        ("upstream_response_time", Var::Numeric(Numeric::UpstreamResponseTime), Response),
        ("upstream_status", Var::Numeric(Numeric::UpstreamStatus), Response),
        ("upstream_tries", Var::Numeric(Numeric::UpstreamTries), Response),
        ("uri", Var::Textual(Textual::Uri), Start),
    ]
};
