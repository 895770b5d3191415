//! The processes of a running instance: one master, and the workers that the master supervises.
//!
//! The *master* binds the listening sockets, opens the *zone* (the shared-memory file that holds the
//! metrics), and handles the signals. It serves nothing itself. It starts each *worker* by running this same
//! executable again, and hands the worker the sockets, the zone and the conf. A worker has one of two roles:
//!
//! - A *writer* proxies requests, and writes their metrics to the zone.
//! - A *reader* serves scrapes and the API, reclaims expired series, and flushes the zone to the store.
//!
//! | Module | Job |
//! |---|---|
//! | `master` | The master process: starting, reloading, upgrading and shutting down |
//! | `pool` | The master's decisions about each worker: when to replace it, stop it or kill it |
//! | `worker` | A worker process, in either role |
//! | `control` | The messages between the master and a worker |
//! | `pid_file` | How `shmeter -s` finds the master, and learns the outcome of what it has asked for |

mod control;
pub(crate) mod logger;
pub(crate) mod master;
pub(crate) mod pid_file;
mod pool;
mod proxy_definition;
mod runtime;
mod signals;
pub(crate) mod worker;

pub(crate) use self::proxy_definition::{CustomProxy, ProxyDefinition};
