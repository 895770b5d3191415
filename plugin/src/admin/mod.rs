//! The admin server: the HTTP that a reader serves on the `listen` addresses of the `metrics` block.
//!
//! The *zone* is the shared-memory file that holds every metric. *Writers* are the processes that proxy
//! requests and add to the zone. A *reader* is a process that reports on the zone. The *store* (memory
//! or Redis) holds what has been flushed from the zone, including the usage ledger.
//!
//! The admin server answers Prometheus scrapes, health checks, the JSON API under `/api/v1` and the
//! status page. A request goes through these steps:
//!
//! 1. `server` reads the request, and `routes` matches its path.
//! 2. `auth` checks its credentials.
//! 3. A function in `handlers` builds a reply from the shared `state`. JSON bodies are the structs in
//!    `api_types`, from which `openapi` also generates the API's description.
//! 4. `reply` sends the reply.
//!
//! The thread that serves HTTP never does slow work itself. `executor` has `scrape_worker` walk the zone on
//! a dedicated thread, and `store_reader` calls the store on Tokio's blocking threads.
//!
//! Between requests, `monitor` samples the instance. It has `faults` work out what is wrong, and keeps the
//! `history`.

pub mod api_types;
mod auth;
mod body;
mod cache;
mod error;
mod executor;
mod faults;
mod handlers;
mod history;
mod monitor;
mod openapi;
mod openapi_components;
mod page;
mod parameters;
mod ranking;
mod reply;
mod routes;
mod scrape_worker;
mod server;
mod snapshot;
mod state;
mod store_reader;
mod time;
mod usage_csv;
mod workers;

pub use self::error::StartError;
pub use self::history::{HistoryError, HistoryFile};
pub(crate) use self::scrape_worker::ScrapeFaults;
pub use self::server::AdminServer;
pub(crate) use self::store_reader::CurrentFlush;
pub use self::workers::{Fault, Role, WorkerInfo, WorkerList};
