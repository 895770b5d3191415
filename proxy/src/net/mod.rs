//! HTTP, as writers and readers both serve it.

mod connection;
mod http2;
mod server;
pub(crate) mod target;
pub(crate) mod tls;
mod wire;

pub(crate) use self::connection::KeepAlive;
pub(crate) use self::server::{Door, Server, listen};

/// Whether another response is still to follow `response`. None follows a switch of protocols.
pub(crate) fn is_interim(response: &pingora::http::ResponseHeader) -> bool {
    response.status.is_informational() && response.status != http::StatusCode::SWITCHING_PROTOCOLS
}
