//! HTTP, as writers and readers both serve it.

mod connection;
mod http2;
mod server;
pub(crate) mod tls;
mod wire;

pub(crate) use self::connection::KeepAlive;
pub(crate) use self::server::{Door, Server, listen};
