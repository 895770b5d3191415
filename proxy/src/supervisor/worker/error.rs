//! The errors that end a worker process. The worker sends the error's message to the master, which logs it or
//! gives it as the reason why a start, a reload or a shutdown has failed.
//!
//! The message travels on the control socket. So it does not reach the master if the error comes before that
//! socket is set up, as `NotStartedByMaster` does, or after the socket has closed, as `MasterGone` does.

use std::io;
use std::path::PathBuf;

use shmeter::shm;
use shmeter::store::StoreError;
use shmeter_pingora::ConfError;
use shmeter_pingora::admin::StartError;
use tokio::task::JoinError;

use crate::http::ServiceError;
use crate::supervisor::proxy_definition::UserError;

/// Why a worker exits with a failure.
#[derive(Debug, thiserror::Error)]
pub(crate) enum WorkerError {
    /// Standard input is not a master's control socket, as when a person runs `shmeter worker`.
    #[error("only a master can start a worker: {0}")]
    NotStartedByMaster(io::Error),

    /// The control socket closed before the conf had arrived.
    #[error("the master has gone")]
    MasterGone,

    #[error("the master sent no zone")]
    MissingZone,

    /// The master sent the zone's file descriptor, but not the one that should follow it. That is the
    /// *handover file*, in which an exiting reader saves the in-memory store for the next reader.
    #[error("the master did not send the handover file")]
    MissingHandoverFile,

    #[error(transparent)]
    Conf(#[from] ConfError),

    #[error("cannot change to the working directory {}: {source}", path.display())]
    WorkingDirectory { path: PathBuf, source: io::Error },

    #[error("cannot become the user {name}: {source}")]
    ChangeUser { name: String, source: io::Error },

    /// The worker cannot join the zone, the shared-memory file that holds the metrics.
    #[error(transparent)]
    Zone(#[from] shm::Error),

    /// Declaring the metrics has failed, or a reader's *reclaim loop* (the thread that reclaims and flushes)
    /// has failed to start or to end.
    #[error(transparent)]
    Metrics(#[from] shmeter::Error),

    /// A writer cannot start a feature of the reverse proxy, such as an access log.
    #[error(transparent)]
    Service(#[from] ServiceError),

    /// The function that builds a user's own proxy has failed.
    #[error(transparent)]
    CustomProxy(UserError),

    /// A reader cannot open the store or the sink.
    #[error(transparent)]
    Store(#[from] StoreError),

    /// A reader cannot create the server for `/metrics`, the API and the status page.
    #[error(transparent)]
    AdminServer(#[from] StartError),

    /// The task in which a reader ends its reclaim loop has panicked.
    #[error(transparent)]
    ReclaimTask(#[from] JoinError),

    #[error(transparent)]
    Io(#[from] io::Error),
}
