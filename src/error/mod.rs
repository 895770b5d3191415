//! Why a metric could not be declared, found, read or shipped.

pub(crate) mod store;

use std::io;

use self::store::StoreError;

/// Why a metric could not be declared, found, read or shipped.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each message says what its fields are")]
pub enum Error {
    #[error(transparent)]
    Zone(#[from] shmeter_shm::Error),

    #[error(transparent)]
    Io(#[from] io::Error),

    #[error("metric {metric:?}: {cause}")]
    #[non_exhaustive]
    Invalid { metric: String, cause: String },

    #[error("the zone has no room to declare the metric {metric:?}; raise its size")]
    #[non_exhaustive]
    NoRoom { metric: String },

    #[error("there is no metric {metric:?}")]
    #[non_exhaustive]
    UnknownMetric { metric: String },

    #[error("the metric {metric:?} has no label {label:?}")]
    #[non_exhaustive]
    UnknownLabel { metric: String, label: String },

    #[error(transparent)]
    Store(#[from] StoreError),

    #[error("cannot measure the resource {resource:?} of the tenant {tenant:?}: {cause}")]
    #[non_exhaustive]
    Unmeasured { tenant: String, resource: String, cause: String },

    #[error("the sink is invalid: {cause}")]
    #[non_exhaustive]
    InvalidSink { cause: String },

    #[error("the memory store's last rows are lost: {cause}")]
    #[non_exhaustive]
    Unshipped { cause: String },
}
