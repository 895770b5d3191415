//! HTTP/1.1 as writers and readers both serve it.

mod connection;
mod server;
pub(crate) mod target;
mod wire;

pub(crate) use self::connection::KeepAlive;
pub(crate) use self::server::{Server, listen};
