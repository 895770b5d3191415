//! The list of an instance's worker processes, which the admin server reports to its clients.
//!
//! The master process sends every reader a new [`WorkerList`] whenever the list changes. A Pingora
//! server that embeds shmeter has no master, and uses a fixed list that names its own process.

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// The job of a worker process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// Proxies requests, and writes their metrics to the zone (the shared-memory file).
    Writer,
    /// Serves scrapes and the API, removes expired series, and flushes the zone to the store.
    Reader,
}

impl Role {
    /// Returns the name that logs, metric labels, the API and the command line use for the role.
    pub fn as_str(self) -> &'static str {
        match self {
            Role::Writer => "writer",
            Role::Reader => "reader",
        }
    }
}

impl fmt::Display for Role {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.as_str())
    }
}

/// What has gone wrong with one of a worker's threads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The thread, or a task on it, has panicked.
    Panic,
    /// The thread has stopped making progress.
    Hang,
}

impl Fault {
    /// Every kind of fault.
    pub const ALL: [Fault; 2] = [Fault::Panic, Fault::Hang];

    /// Returns the value of the `fault` label in the built-in metric that counts faults.
    pub fn as_str(self) -> &'static str {
        match self {
            Fault::Panic => "panic",
            Fault::Hang => "hang",
        }
    }
}

/// One worker process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[schema(as = Worker)]
pub struct WorkerInfo {
    /// The worker's process id.
    pub pid: u32,
    /// The worker's job.
    pub role: Role,
}

/// The worker processes of an instance, and whether the instance should be sent traffic.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct WorkerList {
    /// The answer to `/-/ready`: the instance has started, is not shutting down, and has at least one writer
    /// running.
    pub ready: bool,
    /// Whether the lack of a running writer is all that keeps the instance from being ready.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub lacks_writers: bool,
    /// The workers that have not been told to exit.
    pub workers: Vec<WorkerInfo>,
    /// The workers that have been told to exit, and are finishing their open requests.
    pub draining: Vec<WorkerInfo>,
}
