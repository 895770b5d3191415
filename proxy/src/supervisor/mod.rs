//! The master and its workers.
//!
//! The master binds the sockets, opens the zone and takes the signals. It serves nothing itself.
//! A worker is this same program run again, which is handed the sockets, the zone and the conf.

mod child;
mod control;
mod crew;
mod failure;
mod generation;
pub(crate) mod logger;
pub(crate) mod master;
pub(crate) mod pid_file;
mod proxy_definition;
mod signals;
pub(crate) mod worker;
mod writer;

pub(crate) use self::failure::Failure;
pub(crate) use self::proxy_definition::{CustomProxy, ProxyDefinition};

fn runtime() -> std::io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()
}
