//! HTTP, as writers and readers both serve it.

mod connection;
mod http2;
mod server;
pub(crate) mod target;
pub(crate) mod tls;
mod wire;

use pingora::protocols::http::ServerSession;

pub(crate) use self::connection::KeepAlive;
pub(crate) use self::server::{Door, Server, listen};

/// Parses the head that has arrived, or else refuses it.
pub(crate) async fn read_request(session: &mut ServerSession) -> Option<()> {
    if session.read_request().await.unwrap_or(false) {
        return Some(());
    }
    let _ = Box::pin(session.respond_error(400)).await;
    session.shutdown().await;
    None
}

/// Whether another response is still to follow `response`. None follows a switch of protocols.
pub(crate) fn is_interim(response: &pingora::http::ResponseHeader) -> bool {
    response.status.is_informational() && response.status != http::StatusCode::SWITCHING_PROTOCOLS
}
